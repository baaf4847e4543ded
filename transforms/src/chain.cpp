#include "isobatch/transforms/chain.hpp"

#include <algorithm>
#include <exception>
#include <numeric>

#include "editor.hpp"
#include "isobatch/core/parallel.hpp"
#include "isobatch/core/rounding.hpp"

namespace isobatch::transforms {
namespace {

constexpr std::int64_t kIdleBytes = 64 << 20;
constexpr std::int64_t kBytesMeasuredAtOnce = 256 << 10;

std::vector<std::int64_t> numbers(std::int64_t first, std::int64_t last) {
  std::vector<std::int64_t> values(last - first);
  std::iota(values.begin(), values.end(), first);
  return values;
}

std::int64_t num_bytes(const Graphs& graphs) {
  std::int64_t bytes = 0;
  for (const Attribute& attribute : graphs.attributes) bytes += attribute.column.num_bytes();
  return bytes;
}

}  // namespace

Graphs Graphs::of(Offsets nodes, std::vector<Attribute> attributes, std::string counted_by) {
  const auto edges = std::ranges::find(attributes, "edge_index", &Attribute::key);
  for (const Attribute& attribute : attributes) {
    if (attribute.column.offsets().num_graphs() != nodes.num_graphs()) {
      fail("'", attribute.key, "' covers ", attribute.column.offsets().num_graphs(),
           " graphs, not ", nodes.num_graphs());
    }
  }
  for (Attribute& attribute : attributes) {
    if (attribute.level != Level::Other) continue;
    const Offsets& rows = attribute.column.offsets();
    const bool like_nodes = !rows.first_difference(nodes);
    const bool like_edges =
        edges != attributes.end() && !rows.first_difference(edges->column.offsets());
    if (like_edges && (!like_nodes || attribute.key.find("edge") != std::string::npos)) {
      attribute.level = Level::Edge;
    } else if (like_nodes) {
      attribute.level = Level::Node;
    }
  }
  return {std::move(nodes), std::move(attributes), std::move(counted_by), {}};
}

Graphs Graphs::take(std::span<const std::int64_t> graphs) const {
  check_graph_indices(graphs, size());
  Graphs chosen{nodes.take(graphs), {}, counted_by, {}};
  chosen.attributes.reserve(attributes.size());
  for (const auto& [key, column, level] : attributes) {
    chosen.attributes.push_back({key, column.take(graphs), level});
  }
  chosen.ids.reserve(graphs.size());
  for (const std::int64_t graph : graphs) chosen.ids.push_back(id(graph));
  return chosen;
}

const Column& Graphs::operator[](std::string_view key) const {
  const auto found = std::ranges::find(attributes, key, &Attribute::key);
  if (found == attributes.end()) fail<std::out_of_range>("the graphs have no '", key, "'");
  return found->column;
}

Chain::Chain(std::vector<Transform> steps)
    : steps_(std::move(steps)), pool_(std::make_shared<BufferPool>()) {
  pool_->keep_up_to(kIdleBytes);
}

bool Chain::is_random() const { return std::ranges::any_of(steps_, &Transform::is_random); }

Graphs Chain::apply(Graphs graphs, std::uint64_t seed) const {
  return run(std::move(graphs), seed, steps_.size());
}

Graphs Chain::run(Graphs graphs, std::uint64_t seed, std::size_t computed) const {
  Random seeds(seed);
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    Editor editor(graphs, steps_[step].name, seeds.bits(), step >= computed, *pool_);
    steps_[step].apply(editor);
  }
  return graphs;
}

std::size_t Chain::steps_that_decide_sizes() const {
  std::size_t count = 0;
  bool has_moved = false;
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    has_moved |= steps_[step].is_random;
    if (has_moved && steps_[step].searches) break;
    if (steps_[step].sizes_need_values) count = step + 1;
  }
  return count;
}

Graphs Chain::measure(const Graphs& graphs, bool exact) const {
  Graphs result = run(graphs, 0, 0);
  // Only exact sizes tell whether an attribute that was left behind still lines up.
  exact |= std::ranges::count(result.attributes, Level::Outdated, &Attribute::level) > 0;
  const std::size_t computed = exact ? steps_that_decide_sizes() : 0;
  for (std::size_t step = computed; exact && step < steps_.size(); ++step) {
    if (steps_[step].has_bound) continue;
    fail<UnsupportedError>("after a random transform, the sizes of ", steps_[step].name,
                           " cannot be known ahead");
  }
  const std::int64_t count = graphs.size();
  if (computed == 0 || count == 0) return result;

  const std::int64_t parts = std::min(count, (num_bytes(graphs) / kBytesMeasuredAtOnce) + 1);
  const std::int64_t each = divide_up(count, parts);
  std::vector<std::exception_ptr> errors(divide_up(count, each));
  std::vector sizes(result.attributes.size(), std::vector<Offsets>(errors.size()));
  parallel_for(std::ssize(errors), [&](std::int64_t part) {
    try {
      const auto chosen = numbers(part * each, std::min(count, (part + 1) * each));
      const Graphs some = run(graphs.take(chosen), 0, computed);
      for (std::size_t i = 0; i < sizes.size(); ++i) {
        sizes[i][part] = some.attributes[i].column.offsets();
      }
    } catch (...) {
      errors[part] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    Column& column = result.attributes[i].column;
    column = Editor::without_values(column.type(), Offsets::concat(sizes[i]));
  }
  return result;
}

GraphTable TransformedTable::take(std::span<const std::int64_t> graphs) const {
  Graphs result = chain.apply(stored.take(graphs), seed);
  std::vector<Offsets> sizes;
  sizes.reserve(dimensions.size());
  for (const int source : dimensions) {
    if (source == kOneRow) {
      sizes.push_back(Offsets::uniform(result.size(), 1));
    } else {
      sizes.push_back(source == kNodes ? result.nodes
                                       : result.attributes.at(source).column.offsets());
    }
  }
  std::vector<Column> columns;
  columns.reserve(fields.size());
  for (const int source : fields) columns.push_back(result.attributes.at(source).column);
  return {schema, result.size(), std::move(sizes), std::move(columns), std::move(result.ids)};
}

Batch TransformedTable::collate(const Collator& collator,
                                std::span<const std::int64_t> graphs) const {
  return collator.collate(take(graphs), numbers(0, std::ssize(graphs)));
}

Batch TransformedTable::collate_step(const Collator& collator, const Plan& plan, std::int64_t step,
                                     std::int64_t joined) const {
  if (step < 0 || step >= plan.num_steps(joined)) {
    fail<std::out_of_range>("step ", step, " is out of range for ", plan.num_steps(joined));
  }
  std::vector<std::int64_t> graphs;
  Plan own;
  for (std::int64_t i = step * joined; i < std::min(plan.num_batches(), (step + 1) * joined); ++i) {
    graphs.insert(graphs.end(), plan.batch(i).begin(), plan.batch(i).end());
    own.starts.push_back(std::ssize(graphs));
  }
  own.graphs = numbers(0, std::ssize(graphs));
  return collator.collate_step(take(graphs), own, 0, joined);
}

std::int64_t TransformedTable::default_depth(const Plan& plan, std::int64_t joined) const {
  if (plan.num_steps(joined) < 2) return 0;
  return Prefetcher::default_depth(num_bytes(chain.measure(stored.take(plan.batch(0)), false)) *
                                   joined);
}

}  // namespace isobatch::transforms

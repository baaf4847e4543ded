#include "grouped_edges.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "partition.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// Enough for the edge types of most heterogeneous models.
constexpr std::size_t kMostKept = 16;
constexpr std::int64_t kMostKeptBytes = std::int64_t{32} << 20;

/// A stable counting sort. `for_each(body)` calls `body(key, ...)` for each item, and
/// `place(position, ...)` gets the rest.
template <typename ForEach, typename Place>
void group(std::int32_t* offsets, std::int64_t keys, const ForEach& for_each, const Place& place) {
  std::fill_n(offsets, keys + 2, 0);
  for_each([=](std::int64_t key, auto...) { ++offsets[key + 2]; });
  std::partial_sum(offsets, offsets + keys + 2, offsets);
  for_each([&](std::int64_t key, auto... rest) { place(offsets[key + 1]++, rest...); });
}

}  // namespace

GroupedEdges::Side::Side(std::int64_t nodes, std::int64_t slots, bool has_twins)
    : offsets(nodes + 2), others(slots), edges(slots), twins(has_twins ? slots : 0) {}

GroupedEdges::GroupedEdges(const std::int64_t* source, const std::int64_t* target,
                           std::int64_t count, std::int64_t num_sources, std::int64_t num_targets,
                           bool loops)
    : count_(count),
      num_sources_(num_sources),
      num_targets_(num_targets),
      loops_(loops ? std::min(num_sources, num_targets) : 0),
      by_target_(num_targets, slots(), false) {
  const auto for_each_edge = [&, added = loops_](const auto& body) {
    for (std::int64_t e = 0; e < count; ++e) {
      if (!loops || source[e] != target[e]) body(target[e], source[e], e);
    }
    for (std::int64_t node = 0; node < added; ++node) body(node, node, count + node);
  };
  group(by_target_.offsets.data(), num_targets, for_each_edge,
        [others = by_target_.others.data(), edges = by_target_.edges.data()](
            std::int32_t position, std::int64_t other, std::int64_t edge) {
          others[position] = static_cast<std::int32_t>(other);
          edges[position] = static_cast<std::int32_t>(edge);
        });
}

std::shared_ptr<GroupedEdges> GroupedEdges::of(const Check& check, const Edges& edges,
                                               std::int64_t num_sources, bool loops) {
  check.indices("the edges' source index", edges.source, {kAny});
  const std::int64_t count = edges.source.shape[0];
  const std::int64_t num_targets = edges.num_targets;
  check.indices("the edges' target index", edges.target, {count});
  check.at_least("the number of result rows", num_targets, 0);
  if (std::max(num_sources, num_targets) > std::numeric_limits<std::int32_t>::max() - count) {
    check.fail("the nodes and the edges must together be fewer than 2^31");
  }
  const Input<std::int64_t> source(edges.source);
  const Input<std::int64_t> target(edges.target);

  thread_local std::vector<std::shared_ptr<GroupedEdges>> kept;  // The newest first.
  const auto known = std::ranges::find_if(kept, [&](const auto& other) {
    return other->count_ == count && other->num_sources_ == num_sources &&
           other->num_targets_ == num_targets && (other->loops_ > 0) == loops &&
           std::equal(source.data(), source.data() + count, other->given_.data()) &&
           std::equal(target.data(), target.data() + count, other->given_.data() + count);
  });
  if (known != kept.end()) return *known;

  check_range(check, "the edges' source index", source.data(), count, num_sources);
  check_range(check, "the edges' target index", target.data(), count, num_targets);
  auto grouped = std::make_shared<GroupedEdges>(source.data(), target.data(), count, num_sources,
                                                num_targets, loops);
  std::int64_t bytes = grouped->bytes();
  if (bytes > kMostKeptBytes) return grouped;
  std::size_t older = 0;
  for (; older < std::min(kept.size(), kMostKept - 1); ++older) {
    bytes += kept[older]->bytes();
    if (bytes > kMostKeptBytes) break;
  }
  kept.resize(older);
  grouped->given_ = Scratch<std::int64_t>(2 * count);
  std::copy_n(target.data(), count, std::copy_n(source.data(), count, grouped->given_.data()));
  kept.insert(kept.begin(), grouped);
  return grouped;
}

std::int64_t GroupedEdges::bytes() const {
  return (36 * slots()) + (20 * num_targets_) + (4 * num_sources_);
}

Adjacency GroupedEdges::by_source() {
  if (by_source_.offsets.data() != nullptr) return by_source_.view();
  Side side(num_sources_, slots(), true);
  const Adjacency known = by_target();
  // Each position's target, found without a branch on the degrees.
  const std::int64_t count = positions();
  const Scratch<std::int32_t> targets(count + 1);
  std::fill_n(targets.data(), count + 1, 0);
  for (std::int64_t node = 1; node < num_targets_; ++node) ++targets[known.offsets[node]];
  std::partial_sum(targets.data(), targets.data() + count, targets.data());
  const auto for_each_position = [&](const auto& body) {
    for (std::int32_t twin = 0; twin < count; ++twin) body(known.others[twin], twin);
  };
  group(side.offsets.data(), num_sources_, for_each_position,
        [&](std::int32_t position, std::int32_t twin) {
          side.others[position] = targets[twin];
          side.edges[position] = known.edges[twin];
          side.twins[position] = twin;
        });
  by_source_ = std::move(side);
  return by_source_.view();
}

const double* GroupedEdges::inverse_degrees(bool root) {
  Scratch<double>& values = root ? inverse_roots_ : inverses_;
  if (values.data() != nullptr) return values.data();
  values = Scratch<double>(num_targets_);
  const std::int32_t* const offsets = by_target_.offsets.data();
  for (std::int64_t node = 0; node < num_targets_; ++node) {
    const double degree = offsets[node + 1] - offsets[node];
    const double inverse = 1 / (root ? std::sqrt(degree) : degree);
    values[node] = degree > 0 ? inverse : 0;
  }
  return values.data();
}

std::vector<std::int64_t> cut_nodes(Adjacency adjacency, std::int64_t nodes,
                                    std::int64_t channels) {
  return cut_by_cost(nodes, divide_up(kTaskCost, channels + kRowCost),
                     [&](std::int64_t node) { return adjacency.offsets[node] + node; });
}

}  // namespace isobatch::ops

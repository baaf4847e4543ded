#include "isobatch/loaders/sampling/sample_writer.hpp"

#include <algorithm>
#include <utility>

#include "../outputs.hpp"
#include "isobatch/core/parallel.hpp"
#include "isobatch/loaders/sampling/repeats.hpp"
#include "sample_arrays.hpp"

namespace isobatch {
namespace {

using Kind = Output::Kind;

// Smaller batches are better made side by side by a prefetcher, which shares out the sampling too.
constexpr std::int64_t kParallelSampleBytes = 16 * kParallelBytes;

void check_field(const Field& field, const std::optional<Column>& column, const Sample& sample) {
  if (column) {
    if (column->type() == field.type && column->offsets().num_graphs() == 1 && !field.is_offset()) {
      return;
    }
    fail("'", field.name, "' needs a column of one graph and of ", to_string(field.type),
         ", and cannot be offset");
  }
  const ValueType own{DType::Int64, field.is_offset() ? Shape{2} : Shape{}, {}};
  if (field.type != own) fail("'", field.name, "' needs a column, or the type ", to_string(own));
  if (!field.is_offset()) return;
  const std::int64_t list = field.level - std::ssize(sample.nodes) - std::ssize(sample.edges);
  const auto lacks_ends = [&](const SampledEdges& rows) {
    return rows.sources.size() != rows.ids.size() || rows.source_type != field.target(0) ||
           rows.target_type != field.target(1);
  };
  if (field.level < std::ssize(sample.nodes) ||
      lacks_ends(list < 0 ? sample.edges[field.level - sample.nodes.size()] : sample.lists[list])) {
    fail("the sample lacks the ends that '", field.name, "' holds");
  }
}

int first_list(const Sample& sample) {
  return static_cast<int>(sample.nodes.size() + sample.edges.size());
}

void write_arrays(const SampleArrays& arrays, Batch& batch, std::int64_t bytes) {
  const std::vector<Output>& outputs = *batch.outputs;
  const std::int64_t parts = bytes < kParallelSampleBytes ? 1 : bytes / kBytesPerTask;
  const auto write = [&](std::int64_t task) {
    const Output& output = outputs[task % outputs.size()];
    const std::int64_t part = task / std::ssize(outputs);
    std::byte* out = batch.arrays[task % outputs.size()].data.get();
    if (part == parts) {
      arrays.write_rest(output, out);
    } else if (arrays.is_gathered(output)) {
      arrays.gather(output.index, part, parts, out);
    }
  };
  const std::int64_t tasks = std::ssize(outputs) * (parts + 1);
  if (parts > 1) {
    parallel_for(tasks, write);
  } else {
    for (std::int64_t task = 0; task < tasks; ++task) write(task);
  }
}

}  // namespace

std::vector<std::int64_t> sizes_of(const Sample& sample) {
  std::vector<std::int64_t> sizes(sample.nodes.size() + sample.edges.size() + sample.lists.size());
  for (int d = 0; d < std::ssize(sizes); ++d) sizes[d] = rows_of(sample, d).size();
  return sizes;
}

SampleWriter::SampleWriter(std::shared_ptr<const Schema> schema,
                           const std::optional<Padding>& padding, std::vector<Output> outputs)
    : schema_(std::move(schema)),
      outputs_(std::make_shared<std::vector<Output>>(std::move(outputs))) {
  check_outputs(checked(schema_), *outputs_);
  for (const Output& output : *outputs_) {
    const bool of_nodes = output.kind == Kind::Ptr || output.kind == Kind::Batch;
    if (output.kind == Kind::Increments ||
        (of_nodes && schema_->dimensions()[output.index].kind != DimensionKind::Nodes)) {
      fail("a sample has no increments, and only its nodes have graphs");
    }
  }
  if (!padding) return;
  if (padding->allow_exact_fit) fail("a sample always keeps a node for padding: no exact fit");
  if (padding->options.pairs_spare_nodes) fail("a sample's padding edges cannot pair its nodes");
  budget_.emplace(*schema_, padding->options);
  over_size_ = padding->over_size;
}

Batch SampleWriter::write(Sample sample, const GraphColumns& columns, Filling filling) const {
  check_arguments(sample, columns);
  if (!budget_ || sample.lists.empty()) filling = Filling::None;
  const bool stands_in = filling == Filling::StandIn;
  Batch batch{outputs_, {}, 0, {}, 0};
  fit(sample, repeats_of(sample, filling),
      stands_in ? OverSizeStrategy::TrimNodesAndEdges : over_size_, batch);
  batch.num_real_graphs = sample.num_graphs;
  batch.sample.real_rows = sizes_of(sample);
  for (int d = 0; d < schema_->num_dimensions(); ++d) {
    batch.sample.hop_sizes.push_back(rows_of(sample, d).hop_sizes);
  }
  if (filling != Filling::None) batch.sample.num_repeats = fill_up(sample);
  if (stands_in) {
    batch.num_real_graphs = 0;
    batch.trimmed = {};
    std::ranges::fill(batch.sample.real_rows, 0);
  }
  const SampleArrays arrays(sample, batch, columns, *schema_, budget_ ? &*budget_ : nullptr);
  batch.padding_degree = arrays.padding_degree();
  batch.arrays.reserve(outputs_->size());
  for (const Output& output : *outputs_) batch.arrays.push_back(arrays.describe(output));
  write_arrays(arrays, batch, allocate_arrays(batch, pool_));
  return batch;
}

std::vector<std::int64_t> SampleWriter::repeats_of(const Sample& sample, Filling filling) const {
  std::vector<std::int64_t> rows(schema_->num_dimensions());
  const std::optional<int> type = seed_type(sample);
  if (budget_ && type && filling != Filling::None) {
    const std::int64_t slots = budget_->slots(first_list(sample));
    rows[*type] = std::max<std::int64_t>(slots - sample.nodes[*type].num_seeds, 0);
  }
  return rows;
}

std::int64_t SampleWriter::fill_up(Sample& sample) const {
  if (!budget_) return 0;
  int list = first_list(sample);
  if (!seed_type(sample)) {
    for (SampledEdges& rows : sample.lists) repeat_rows(rows, budget_->slots(list++));
    return 0;
  }
  const std::vector<std::int64_t> none(schema_->num_dimensions());
  const std::int64_t repeats =
      repeat_seeds(sample, budget_->slots(list),
                   capacity_for(sample, none, OverSizeStrategy::TrimNodesAndEdges));
  if (sample.num_graphs >= budget_->num_graphs()) {
    fail_too_many_graphs(sample.num_graphs, budget_->num_graphs() - 1);
  }
  return repeats;
}

void SampleWriter::check_arguments(const Sample& sample, const GraphColumns& columns) const {
  check_sample(sample);
  std::vector kinds(sample.nodes.size(), DimensionKind::Nodes);
  kinds.insert(kinds.end(), sample.edges.size(), DimensionKind::Edges);
  kinds.insert(kinds.end(), sample.lists.size(), DimensionKind::Own);
  if (!std::ranges::equal(kinds, schema_->dimensions(), {}, {}, &Dimension::kind)) {
    fail("the schema's dimensions must be the sample's node types, edge types and lists");
  }
  if (columns.size() != schema_->fields().size()) {
    fail("the schema has ", schema_->num_fields(), " fields, not ", columns.size());
  }
  for (int f = 0; f < schema_->num_fields(); ++f) {
    check_field(schema_->fields()[f], columns[f], sample);
  }
}

/// What the strategy may not trim gets all the room that it needs.
SampleCapacity SampleWriter::capacity_for(const Sample& sample,
                                          std::span<const std::int64_t> reserved,
                                          OverSizeStrategy strategy) const {
  const bool skips = strategy == OverSizeStrategy::Skip;
  SampleCapacity capacity;
  int d = 0;
  const auto room = [&](const SampledRows& rows, bool may_trim) {
    const std::int64_t limit = budget_ ? budget_->capacity(d) - reserved[d] : rows.size();
    ++d;
    return may_trim || skips ? limit : rows.size();
  };
  for (const SampledNodes& nodes : sample.nodes) {
    const std::int64_t seeds = sample.cluster_sizes.empty() ? nodes.num_seeds : 0;
    capacity.nodes.push_back(std::max(seeds, room(nodes, trims_nodes(strategy))));
  }
  for (const SampledEdges& edges : sample.edges) {
    capacity.edges.push_back(room(edges, trims_edges(strategy)));
  }
  return capacity;
}

void SampleWriter::fit(Sample& sample, std::span<const std::int64_t> reserved,
                       OverSizeStrategy strategy, Batch& batch) const {
  if (!budget_) return;
  const Budget& budget = *budget_;
  if (sample.num_graphs >= budget.num_graphs()) {
    fail_too_many_graphs(sample.num_graphs, budget.num_graphs() - 1);
  }
  const auto first_excess = [&]() -> std::optional<int> {
    for (int d = 0; d < schema_->num_dimensions(); ++d) {
      if (rows_of(sample, d).size() + reserved[d] > budget.capacity(d)) return d;
    }
    return std::nullopt;
  };
  if (!first_excess()) return;
  const std::vector<std::int64_t> before = sizes_of(sample);
  if (trims(strategy)) {
    trim_sample(sample, capacity_for(sample, reserved, strategy));
    batch.trimmed = {1, before};
    std::ranges::transform(before, sizes_of(sample), batch.trimmed.rows.begin(), std::minus());
  } else if (strategy == OverSizeStrategy::Skip && !sample.cluster_sizes.empty()) {
    batch.sample.skipped = skip_clusters(sample, capacity_for(sample, reserved, strategy));
  }
  const std::optional<int> excess = first_excess();
  if (!excess) return;
  const int d = *excess;
  fail<OverSizeError>(
      "a sample has ", before[d], " ", schema_->dimensions()[d].name,
      reserved[d] > 0 ? message(" and ", reserved[d], " slots for the seeds that it lacks") : "",
      describe_excess(before[d] + reserved[d], budget.capacity(d), budget.slots(d), strategy),
      strategy == OverSizeStrategy::TrimNodesAndEdges
          ? ""
          : ", or choose OverSizeStrategy.TrimNodesAndEdges");
}

}  // namespace isobatch

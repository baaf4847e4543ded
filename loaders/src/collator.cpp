#include "isobatch/loaders/collator.hpp"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "batch_layout.hpp"
#include "batch_writer.hpp"
#include "isobatch/core/parallel.hpp"
#include "isobatch/loaders/trim.hpp"
#include "outputs.hpp"

namespace isobatch {
namespace {

std::int64_t padding_degree(const Schema& schema, const BatchLayout& layout) {
  std::int64_t degree = 0;
  for (const Field& field : schema.fields()) {
    if (schema.dimensions()[field.level].kind != DimensionKind::Edges) continue;
    for (const int target : field.offset_by) {
      const std::int64_t nodes = layout.spare_rows(target);
      if (nodes > 0)
        degree = std::max(degree, (layout.spare_rows(field.level) + nodes - 1) / nodes);
    }
  }
  return degree;
}

bool write_serially(const BatchWriter& writer, Batch& batch) {
  for (std::size_t i = 0; i < batch.arrays.size(); ++i) {
    std::byte* out = batch.arrays[i].data.get();
    if (!writer.write_graphs((*batch.outputs)[i], 0, batch.num_real_graphs, out)) return false;
    writer.write_rest((*batch.outputs)[i], out);
  }
  return true;
}

// Each array is `parts` tasks of real graphs, and one task for the rest.
bool write_in_parallel(const BatchWriter& writer, Batch& batch, std::int64_t bytes) {
  const std::int64_t graphs = batch.num_real_graphs;
  const std::int64_t parts = std::min(graphs, bytes / kBytesPerTask);
  std::atomic<bool> valid{true};
  parallel_for(std::ssize(batch.arrays) * (parts + 1), [&](std::int64_t task) {
    const std::int64_t i = task % std::ssize(batch.arrays);
    const std::int64_t part = task / std::ssize(batch.arrays);
    const Output& output = (*batch.outputs)[i];
    std::byte* out = batch.arrays[i].data.get();
    if (part == parts) {
      writer.write_rest(output, out);
    } else if (!writer.write_graphs(output, graphs * part / parts, graphs * (part + 1) / parts,
                                    out)) {
      valid = false;
    }
  });
  return valid;
}

}  // namespace

Collator::Collator(const std::shared_ptr<const Schema>& schema,
                   const std::optional<Padding>& padding)
    : Collator(schema, padding, default_outputs(checked(schema))) {}

Collator::Collator(std::shared_ptr<const Schema> schema, const std::optional<Padding>& padding,
                   std::vector<Output> outputs)
    : schema_(std::move(schema)),
      outputs_(std::make_shared<std::vector<Output>>(std::move(outputs))) {
  check_outputs(checked(schema_), *outputs_);
  if (!padding) return;
  budget_.emplace(*schema_, padding->options);
  if (padding->over_size != OverSizeStrategy::Skip) over_size_ = padding->over_size;
  allow_exact_fit_ = padding->allow_exact_fit;
}

Batch Collator::collate(const GraphTable& table, std::span<const std::int64_t> graphs) const {
  check_arguments(table, graphs);
  const std::int64_t slots = budget_ ? budget_->num_graphs() : std::ssize(graphs);
  if (budget_ && std::ssize(graphs) >= slots) fail_too_many_graphs(std::ssize(graphs), slots - 1);
  BatchLayout layout(table, graphs, slots);
  if (!budget_ || fits(layout)) return write(table, graphs, layout);

  TrimResult smaller = trim(table, graphs, *budget_, over_size_);
  std::vector<std::int64_t> all(graphs.size());
  std::iota(all.begin(), all.end(), 0);
  BatchLayout smaller_layout(smaller.table, all, slots);
  Batch batch = write(smaller.table, all, smaller_layout);
  batch.trimmed = std::move(smaller.trimmed);
  return batch;
}

std::int64_t Collator::typical_bytes(const GraphTable& table, std::int64_t num_graphs) const {
  if (!budget_)
    return table.num_bytes() / std::max<std::int64_t>(table.num_graphs(), 1) * num_graphs;
  std::int64_t bytes = 0;
  for (const Field& field : schema_->fields()) {
    bytes += budget_->slots(field.level) * field.type.planes() * field.type.row_bytes();
  }
  return bytes;
}

bool Collator::fits(const GraphTable& table, std::span<const std::int64_t> graphs) const {
  check_arguments(table, graphs);
  if (budget_ && std::ssize(graphs) >= budget_->num_graphs()) return false;
  return fits(BatchLayout(table, graphs, std::ssize(graphs)));
}

void Collator::check_arguments(const GraphTable& table,
                               std::span<const std::int64_t> graphs) const {
  if (table.schema() != schema_) fail("the table and the collator must share one schema");
  check_graph_indices(graphs, table.num_graphs());
}

bool Collator::fits(const BatchLayout& layout) const {
  if (!budget_) return true;
  const auto has_budget = [&](int d) { return schema_->dimensions()[d].has_budget(); };
  for (int d = 0; d < schema_->num_dimensions(); ++d) {
    const std::int64_t limit = allow_exact_fit_ ? budget_->slots(d) : budget_->capacity(d);
    if (has_budget(d) && layout.real_rows(d) > limit) return false;
  }
  if (!allow_exact_fit_) return true;
  const auto is_full = [&](int d) {
    return has_budget(d) && layout.real_rows(d) == budget_->slots(d);
  };
  return std::ranges::all_of(schema_->fields(), [&](const Field& field) {
    return is_full(field.level) || std::ranges::none_of(field.offset_by, is_full);
  });
}

Batch Collator::write(const GraphTable& table, std::span<const std::int64_t> graphs,
                      BatchLayout& layout) const {
  if (budget_) layout.pad(*schema_, *budget_);
  const BatchWriter writer(table, graphs, layout, budget_ ? &*budget_ : nullptr);
  Batch batch{outputs_, {}, layout.num_real(), {}, padding_degree(*schema_, layout)};
  batch.arrays.reserve(outputs_->size());
  for (const Output& output : *outputs_) batch.arrays.push_back(writer.describe(output));
  const std::int64_t bytes = allocate_arrays(batch, pool_);
  const bool valid = bytes < kParallelBytes ? write_serially(writer, batch)
                                            : write_in_parallel(writer, batch, bytes);
  if (!valid) writer.fail_on_invalid_index();
  return batch;
}

}  // namespace isobatch

#include "isobatch/loaders/collator.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <functional>
#include <numeric>
#include <tuple>
#include <utility>

#include "batch_layout.hpp"
#include "batch_writer.hpp"
#include "isobatch/core/machine.hpp"
#include "isobatch/core/parallel.hpp"
#include "isobatch/core/rounding.hpp"
#include "isobatch/loaders/trim.hpp"
#include "outputs.hpp"

namespace isobatch {
namespace {

std::int64_t padding_degree(const Schema& schema, const BatchLayout& layout) {
  std::int64_t degree = 0;
  for (const Field& field : schema.fields()) {
    if (schema.dimensions()[field.level].kind != DimensionKind::Edges) continue;
    for (const int target : field.offset_by) {
      const std::int64_t nodes =
          layout.spare_rows(target) / layout.group(schema.dimensions()[target]);
      if (nodes > 0) degree = std::max(degree, divide_up(layout.spare_rows(field.level), nodes));
    }
  }
  return degree;
}

void check_same_shapes(const BatchWriter& writer, const Batch& batch, std::int64_t joined) {
  for (std::size_t i = 0; i < batch.arrays.size(); ++i) {
    const Output& output = (*batch.outputs)[i];
    if (volume(writer.describe(output).shape) != volume(batch.arrays[i].shape) / joined) {
      fail("the output '", output.name, "' has no budget, so it cannot be joined");
    }
  }
}

/// Without a budget, nothing else keeps a wrong `num_nodes` from asking for all memory.
void check_memory(const GraphTable& table, std::span<const std::int64_t> graphs,
                  const Batch& batch) {
  constexpr double kGigabyte = 1e9;
  double bytes = 0;
  for (const Array& array : batch.arrays) {
    bytes += static_cast<double>(volume(array.shape)) * static_cast<double>(item_size(array.dtype));
  }
  if (bytes < kGigabyte || bytes <= static_cast<double>(memory_bytes())) return;
  std::tuple<std::int64_t, std::int64_t, int> largest{};
  for (int d = 0; d < table.schema()->num_dimensions(); ++d) {
    if (table.schema()->dimensions()[d].kind == DimensionKind::Counter) continue;
    for (const std::int64_t graph : graphs) {
      largest = std::max(largest, {table.sizes(d).size(graph), graph, d});
    }
  }
  const auto [rows, graph, d] = largest;
  fail<OverSizeError>("a batch would take ", std::round(bytes / kGigabyte), " GB, more than the ",
                      std::round(static_cast<double>(memory_bytes()) / kGigabyte),
                      " GB of memory: graph ", table.id(graph), " has ", rows, " ",
                      table.schema()->dimensions()[d].name,
                      ". Correct that if it is wrong, or lower batch_size");
}

/// Where each output of one batch goes.
struct Destination {
  std::span<const Output> outputs;
  std::vector<std::byte*> arrays;
  std::int64_t num_graphs = 0;
  std::int64_t bytes = 0;
};

bool write_serially(const BatchWriter& writer, const Destination& to) {
  for (std::size_t i = 0; i < to.arrays.size(); ++i) {
    if (!writer.write_graphs(to.outputs[i], 0, to.num_graphs, to.arrays[i])) return false;
    writer.write_rest(to.outputs[i], to.arrays[i]);
  }
  return true;
}

// Each array is `parts` tasks of real graphs, and one task for the rest.
bool write_in_parallel(const BatchWriter& writer, const Destination& to) {
  const std::int64_t graphs = to.num_graphs;
  const std::int64_t parts = std::min(graphs, to.bytes / kBytesPerTask);
  std::atomic<bool> valid{true};
  parallel_for(std::ssize(to.arrays) * (parts + 1), [&](std::int64_t task) {
    const std::int64_t i = task % std::ssize(to.arrays);
    const std::int64_t part = task / std::ssize(to.arrays);
    const Output& output = to.outputs[i];
    std::byte* out = to.arrays[i];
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
  over_size_ = padding->over_size;
  allow_exact_fit_ = padding->allow_exact_fit && !budget_->pairs_spare_nodes();
}

Batch Collator::collate(const GraphTable& table, std::span<const std::int64_t> graphs) const {
  Batch batch;
  add(table, graphs, {}, batch);
  return batch;
}

Batch Collator::collate_step(const GraphTable& table, const Plan& plan, std::int64_t step,
                             std::int64_t joined) const {
  if (joined > 1 && !budget_) fail("batches without padding cannot be joined");
  if (step < 0 || step >= plan.num_steps(joined)) {
    fail<std::out_of_range>("step ", step, " is out of range for ", plan.num_steps(joined));
  }
  Batch batch;
  for (std::int64_t part = 0; part < joined; ++part) {
    const std::int64_t index = (step * joined) + part;
    const bool is_real = index < plan.num_batches();
    add(table, is_real ? plan.batch(index) : std::span<const std::int64_t>(), {part, joined},
        batch);
  }
  return batch;
}

void Collator::add(const GraphTable& table, std::span<const std::int64_t> graphs, Part part,
                   Batch& batch) const {
  check_arguments(table, graphs);
  const std::int64_t slots = budget_ ? budget_->num_graphs() : std::ssize(graphs);
  if (!has_graph_slots(table, graphs)) fail_too_many_graphs(std::ssize(graphs), slots - 1);
  BatchLayout layout(table, graphs, slots);
  if (!budget_ || fits(layout)) {
    write(table, graphs, layout, part, batch);
    return;
  }

  const TrimResult smaller = trim(table, graphs, *budget_, over_size_);
  std::vector<std::int64_t> all(graphs.size());
  std::iota(all.begin(), all.end(), 0);
  BatchLayout smaller_layout(smaller.table, all, slots);
  write(smaller.table, all, smaller_layout, part, batch);
  batch.trimmed.graphs += smaller.trimmed.graphs;
  batch.trimmed.rows.resize(std::max(batch.trimmed.rows.size(), smaller.trimmed.rows.size()));
  std::ranges::transform(smaller.trimmed.rows, batch.trimmed.rows, batch.trimmed.rows.begin(),
                         std::plus{});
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
  if (!has_graph_slots(table, graphs)) return false;
  return fits(BatchLayout(table, graphs, std::ssize(graphs)));
}

void Collator::check_arguments(const GraphTable& table,
                               std::span<const std::int64_t> graphs) const {
  if (table.schema() != schema_) fail("the table and the collator must share one schema");
  check_graph_indices(graphs, table.num_graphs());
}

bool Collator::has_graph_slots(const GraphTable& table,
                               std::span<const std::int64_t> graphs) const {
  if (!budget_) return true;
  const std::int64_t count = std::ssize(graphs);
  if (count != budget_->num_graphs() || !allow_exact_fit_) return count < budget_->num_graphs();
  // The last slot is for the padding, unless there is none.
  const BatchLayout layout(table, graphs, count);
  for (int d = 0; d < schema_->num_dimensions(); ++d) {
    if (schema_->dimensions()[d].has_budget() && layout.real_rows(d) != budget_->slots(d))
      return false;
  }
  return true;
}

bool Collator::fits(const BatchLayout& layout) const {
  if (!budget_) return true;
  const auto has_budget = [&](int d) { return schema_->dimensions()[d].has_budget(); };
  for (int d = 0; d < schema_->num_dimensions(); ++d) {
    const std::int64_t limit = allow_exact_fit_ ? budget_->slots(d) : budget_->capacity(d);
    if (has_budget(d) && layout.real_rows(d) > limit) return false;
  }
  // With no slot left for a padding graph, `has_graph_slots` has found every dimension full.
  if (!allow_exact_fit_ || layout.num_real() == budget_->num_graphs()) return true;
  const auto is_full = [&](int d) {
    return has_budget(d) && layout.real_rows(d) == budget_->slots(d);
  };
  return std::ranges::all_of(schema_->fields(), [&](const Field& field) {
    return is_full(field.level) || std::ranges::none_of(field.offset_by, is_full);
  });
}

void Collator::write(const GraphTable& table, std::span<const std::int64_t> graphs,
                     BatchLayout& layout, Part part, Batch& batch) const {
  if (budget_) layout.pad(*schema_, *budget_);
  const BatchWriter writer(table, graphs, layout, budget_ ? &*budget_ : nullptr);
  if (part.index == 0) {
    batch.outputs = outputs_;
    batch.arrays.reserve(outputs_->size());
    for (const Output& output : *outputs_) {
      Shape& shape = batch.arrays.emplace_back(writer.describe(output)).shape;
      shape.front() = volume(std::array{shape.front(), part.count});
    }
    if (!budget_) check_memory(table, graphs, batch);
    allocate_arrays(batch, pool_);
  } else {
    check_same_shapes(writer, batch, part.count);
  }
  batch.num_real_graphs += layout.num_real();
  batch.padding_degree = std::max(batch.padding_degree, padding_degree(*schema_, layout));

  Destination to{*outputs_, {}, layout.num_real()};
  to.arrays.reserve(batch.arrays.size());
  for (const Array& array : batch.arrays) {
    const std::int64_t bytes = volume(array.shape) / part.count * item_size(array.dtype);
    to.arrays.push_back(array.data.get() + (part.index * bytes));
    to.bytes += bytes;
  }
  const bool valid =
      to.bytes < kParallelBytes ? write_serially(writer, to) : write_in_parallel(writer, to);
  if (!valid) writer.fail_on_invalid_index();
}

}  // namespace isobatch

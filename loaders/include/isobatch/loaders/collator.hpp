#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "isobatch/core/buffer.hpp"
#include "isobatch/core/options.hpp"
#include "isobatch/core/table.hpp"
#include "isobatch/loaders/batch.hpp"
#include "isobatch/loaders/over_size.hpp"
#include "isobatch/loaders/plan.hpp"

namespace isobatch {

class BatchLayout;

struct Padding {
  FixedSizeOptions options;
  /// Skipping is the sampler's job: here `Skip` acts as `Error`.
  OverSizeStrategy over_size = OverSizeStrategy::Error;
  /// Lets real graphs take the spare slots too, when no padding has to point at them.
  bool allow_exact_fit = false;
};

/// Joins graphs into a batch in one pass: real rows in the order given, indices offset and
/// checked, then padding. The result does not depend on the number of threads. Thread-safe.
///
/// Spare nodes are split evenly over the spare graph slots, later slots taking the remainder.
/// Padding indices are spread evenly, in ascending order, over the spare rows that they index.
/// With `pairs_spare_nodes`, both hold for pairs of nodes, and an odd one is in the last slot.
class Collator {
 public:
  /// Without `padding`, a batch is as large as its graphs.
  explicit Collator(const std::shared_ptr<const Schema>& schema,
                    const std::optional<Padding>& padding = std::nullopt);
  Collator(std::shared_ptr<const Schema> schema, const std::optional<Padding>& padding,
           std::vector<Output> outputs);

  /// Throws `InvalidGraphError` for an index outside its graph or its dtype, and `OverSizeError`.
  [[nodiscard]] Batch collate(const GraphTable& table, std::span<const std::int64_t> graphs) const;
  /// Batches `step * joined` and onwards of `plan`, `joined` of them, written end to end along each
  /// array's first axis, with no offsets between them. One beyond the plan's end is fully masked.
  /// More than one needs padding.
  [[nodiscard]] Batch collate_step(const GraphTable& table, const Plan& plan, std::int64_t step,
                                   std::int64_t joined) const;

  /// Whether `collate` would take these graphs as they are.
  [[nodiscard]] bool fits(const GraphTable& table, std::span<const std::int64_t> graphs) const;
  /// Roughly the size of a batch of `num_graphs` average graphs.
  [[nodiscard]] std::int64_t typical_bytes(const GraphTable& table, std::int64_t num_graphs) const;

 private:
  /// Which of the joined batches is being written.
  struct Part {
    std::int64_t index = 0;
    std::int64_t count = 1;
  };

  void check_arguments(const GraphTable& table, std::span<const std::int64_t> graphs) const;
  [[nodiscard]] bool has_graph_slots(const GraphTable& table,
                                     std::span<const std::int64_t> graphs) const;
  [[nodiscard]] bool fits(const BatchLayout& layout) const;
  void add(const GraphTable& table, std::span<const std::int64_t> graphs, Part part,
           Batch& batch) const;
  void write(const GraphTable& table, std::span<const std::int64_t> graphs, BatchLayout& layout,
             Part part, Batch& batch) const;

  std::shared_ptr<const Schema> schema_;
  std::shared_ptr<const std::vector<Output>> outputs_;
  std::optional<Budget> budget_;
  OverSizeStrategy over_size_ = OverSizeStrategy::Error;
  bool allow_exact_fit_ = false;
  BufferPool pool_;
};

}  // namespace isobatch

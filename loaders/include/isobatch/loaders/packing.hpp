#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "isobatch/core/options.hpp"
#include "isobatch/core/table.hpp"
#include "isobatch/loaders/over_size.hpp"
#include "isobatch/loaders/plan.hpp"

namespace isobatch {

/// One dimension that a batch must fit in.
struct Constraint {
  std::string name;
  DimensionKind kind = DimensionKind::Nodes;
  Offsets sizes;
  /// What the graphs of a batch may add up to.
  std::int64_t capacity = 0;
  /// The slots held back besides `capacity`. Only messages use it.
  std::int64_t spare = 0;
};

/// All that a packer needs to know: sizes and limits, but no data.
struct PackingProblem {
  std::int64_t dataset_size = 0;
  std::vector<Constraint> constraints;
  /// The most real graphs in a batch.
  std::int64_t max_graphs = 1;
  OverSizeStrategy over_size = OverSizeStrategy::Error;
  /// The numbers by which errors name the graphs; the default is their positions.
  std::vector<std::int64_t> ids{};

  static PackingProblem from_table(const GraphTable& table, const FixedSizeOptions& options,
                                   OverSizeStrategy over_size = OverSizeStrategy::Error);
};

// Under `Error`, the packers throw `OverSizeError` at the first graph or batch that does not fit.
// Under a trimming strategy they leave such a batch for the collator to trim.

/// Keeps the batches of `groups`. `Skip` drops from each the graphs that no longer fit, in order.
[[nodiscard]] Plan pad_to_max(const PackingProblem& problem, const Plan& groups);

/// Adds graphs in the given order, and closes a batch when the next does not fit. A graph that
/// must be trimmed gets a batch to itself.
[[nodiscard]] Plan stream_pack(const PackingProblem& problem, std::span<const std::int64_t> order);

/// Packs the graphs of `order`, repeats included, into as few batches as it can find: never more
/// than `stream_pack`, and usually at or next to the lower bound. Batch-mates and the order of the
/// batches are random, and follow from `order` and `seed`. Time and memory are linear.
[[nodiscard]] Plan tight_pack(const PackingProblem& problem, std::span<const std::int64_t> order,
                              std::uint64_t seed = 0);

}  // namespace isobatch

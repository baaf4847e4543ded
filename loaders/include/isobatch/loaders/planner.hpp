#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "isobatch/core/options.hpp"
#include "isobatch/core/table.hpp"

namespace isobatch {

enum class Packing : std::uint8_t { Stream, Tight };

/// One dimension that needs a budget.
struct Demand {
  std::string name;
  Offsets sizes;
  /// The slots that are held back for padding.
  std::int64_t spare = 0;
  std::int64_t bytes_per_slot = 0;
};

struct BudgetRequest {
  std::int64_t dataset_size = 0;
  std::vector<Demand> demands;
  /// The bytes of a batch are those of its slots, these for each graph slot, and a constant.
  std::int64_t bytes_per_graph = 0;
  std::int64_t bytes_per_batch = 0;
  /// Divides every number of slots, that of the graphs included.
  std::int64_t multiple_of = 1;
  std::optional<std::int64_t> max_bytes{};

  /// Counts the bytes of `default_outputs`.
  static BudgetRequest from_table(const GraphTable& table);
};

/// The budget that wastes least while `tight_pack` averages `graphs_per_batch` real graphs a batch.
///
/// The average is within 5% of that if whole batches and `multiple_of` allow. It is higher if the
/// largest graph needs more room in every dimension, and lower if `max_bytes` requires.
[[nodiscard]] FixedSizeOptions plan_budget(const BudgetRequest& request, double graphs_per_batch);

/// The budget that wastes least under a given number of graph slots. It ignores `multiple_of` and
/// `max_bytes`.
[[nodiscard]] FixedSizeOptions plan_budget_within(const BudgetRequest& request,
                                                  std::int64_t graph_slots, Packing packing);

[[nodiscard]] double batch_bytes(const BudgetRequest& request, const FixedSizeOptions& options);

}  // namespace isobatch

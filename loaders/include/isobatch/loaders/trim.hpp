#pragma once

#include <cstdint>
#include <span>

#include "isobatch/core/options.hpp"
#include "isobatch/core/table.hpp"
#include "isobatch/loaders/batch.hpp"
#include "isobatch/loaders/over_size.hpp"

namespace isobatch {

struct TrimResult {
  /// The graphs that were asked for, in that order.
  GraphTable table;
  Trimmed trimmed;
};

/// Cuts graphs down until together they fit the budget's capacities, or throws `OverSizeError`.
///
/// The largest graphs give way first. A graph loses its last nodes, with the edges and faces that
/// touch them, but keeps one node of each type that it has and any that a graph-level index names.
/// Edges, and own-length fields of indices, are thinned out evenly along their list.
[[nodiscard]] TrimResult trim(const GraphTable& table, std::span<const std::int64_t> graphs,
                              const Budget& budget, OverSizeStrategy strategy);

}  // namespace isobatch

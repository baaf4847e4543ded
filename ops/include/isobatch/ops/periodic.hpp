#pragma once

#include <cstdint>
#include <optional>

#include "isobatch/ops/neighbors.hpp"

namespace isobatch::ops {

/// The most images of one cell that a search looks into.
inline constexpr std::int64_t kMostImages = 1'000'000;

struct Cells {
  /// [graphs, 3, 3]: each graph's three vectors, as rows. That of an open axis is not read.
  ArrayView vectors;
  /// Bool [graphs, 3], true for the axes that repeat.
  ArrayView periodic;
};

struct PeriodicPairs {
  /// [2, pairs] as int64. An empty slot joins the last two atoms.
  Array edge_index;
  /// [pairs, 3] as int32, and 0 in an empty slot.
  Array shifts;
  /// [pairs], true for the slots that hold a pair.
  Array mask;
};

/// Every (i, j, shift) within a graph for which `atoms[j] - atoms[i] + shift * cell`, in float64,
/// is strictly shorter than `radius`, apart from (i, i, 0). The pairs ascend in i, and a graph's
/// order depends on that graph alone. With `slots` the result has that length, or is an error.
///
/// Throws `std::invalid_argument` for an atom that is not finite and not masked out, and for a
/// graph with atoms whose cell is singular or needs over `kMostImages`.
[[nodiscard]] PeriodicPairs periodic_pairs(const Points& atoms, const Cells& cells, double radius,
                                           std::optional<std::int64_t> slots = std::nullopt);

}  // namespace isobatch::ops

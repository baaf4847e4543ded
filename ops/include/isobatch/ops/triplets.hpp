#pragma once

#include <cstdint>
#include <optional>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// Paths k -> j -> i, as int64 arrays of one length. An empty slot holds the last node and the last
/// edge.
struct Triplets {
  Array node_i;
  Array node_j;
  Array node_k;
  Array edge_kj;
  Array edge_ji;
  /// True for the slots that hold a path, which come first.
  Array mask;
};

/// Every path of two edges whose ends differ, ordered by `edge_ji`, by `node_k` and by `edge_kj`.
/// The graph has `edges.num_targets` nodes. `mask` tells which edges count, and `slots` fixes the
/// length of the result.
[[nodiscard]] Triplets triplets(const Edges& edges, const std::optional<ArrayView>& mask = {},
                                std::optional<std::int64_t> slots = {});

}  // namespace isobatch::ops

#pragma once

#include "isobatch/device/segments.hpp"
#include "isobatch/ops/neighbors.hpp"

namespace isobatch::device {

/// A point that is masked out or not finite has no neighbours, and is none.
struct Points {
  /// [points, dimensions].
  poplar::Tensor coordinates;
  /// If given, each point's graph, in ascending order. It cannot be `kNoRow`: use the mask.
  poplar::Tensor batch{};
  /// If given, `BOOL`, and true for the points that count.
  poplar::Tensor mask{};
};

struct NeighborSlots {
  /// [2, queries * k], `INT`.
  poplar::Tensor edge_index;
  /// [queries * k], `BOOL`: true for the slots that hold a neighbour.
  poplar::Tensor mask;
};

/// As `ops::neighbor_slots`, pair for pair: nearest-neighbour or radius search.
[[nodiscard]] NeighborSlots neighbor_slots(poplar::Graph& graph, const Points& points,
                                           const Points& queries, const ops::NeighborSearch& search,
                                           poplar::program::Sequence& prog,
                                           const poplar::DebugContext& name = {});

}  // namespace isobatch::device

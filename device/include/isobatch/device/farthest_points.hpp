#pragma once

#include "isobatch/device/segments.hpp"

namespace isobatch::device {

/// Farthest point sampling: [segments, count], `INT`, with the rows of each segment's first `count`
/// samples, and `kNoRow` once it has run out. A sample is the point that is farthest from all
/// earlier ones, and the lowest row among equals. `x` is [points, dimensions] and finite.
/// `is_first` is [points] and `BOOL`: a segment starts at the row that it marks, or else at its
/// lowest.
[[nodiscard]] poplar::Tensor farthest_points(poplar::Graph& graph, const poplar::Tensor& x,
                                             const Segments& segments,
                                             const poplar::Tensor& is_first, std::size_t count,
                                             poplar::program::Sequence& prog,
                                             const poplar::DebugContext& name = {});

}  // namespace isobatch::device

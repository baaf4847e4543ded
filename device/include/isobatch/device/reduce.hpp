#pragma once

#include "isobatch/device/segments.hpp"
#include "isobatch/ops/reduce.hpp"

namespace isobatch::device {

/// `x[index]`: [rows, channels] to [indices, channels]. `x` may have any type. `kNoRow` gives
/// zeros. Its gradient is a `scatter` with `Sum`, and the reverse.
[[nodiscard]] poplar::Tensor gather(poplar::Graph& graph, const poplar::Tensor& x,
                                    const poplar::Tensor& index, poplar::program::Sequence& prog,
                                    const poplar::DebugContext& name = {});

/// As `ops::segment_reduce`: [rows, channels] to [segments, channels]. By graph or by cluster, it
/// is pooling. `x` may also be `INT` or `UNSIGNED_INT`, except for `Mean`.
[[nodiscard]] poplar::Tensor scatter(poplar::Graph& graph, const poplar::Tensor& x,
                                     const Segments& segments, ops::Reduction reduction,
                                     poplar::program::Sequence& prog,
                                     const poplar::DebugContext& name = {});

/// Reduces `weight[e] * x[source[e]]` by target. `weight` is [edges], or `{}` for none.
[[nodiscard]] poplar::Tensor gather_reduce(poplar::Graph& graph, const poplar::Tensor& x,
                                           const Edges& edges, const poplar::Tensor& weight,
                                           ops::Reduction reduction,
                                           poplar::program::Sequence& prog,
                                           const poplar::DebugContext& name = {});

}  // namespace isobatch::device

#pragma once

#include "isobatch/core/dtype.hpp"
#include "isobatch/device/segments.hpp"

namespace isobatch::device {

struct DenseBatch {
  /// [segments, slots, channels].
  poplar::Tensor values;
  /// [segments, slots], `BOOL`: true where a slot holds a row.
  poplar::Tensor mask;
  /// [segments, slots], `INT`: that row, or `kNoRow`. A `scatter` by it gives the gradient.
  poplar::Tensor rows;
};

/// The `k` rows of each segment with the largest last channel, in descending order, then zeros. NaN
/// is the largest, and ties keep their order.
[[nodiscard]] DenseBatch sort_pool(poplar::Graph& graph, const poplar::Tensor& x,
                                   const Segments& segments, std::size_t k,
                                   poplar::program::Sequence& prog,
                                   const poplar::DebugContext& name = {});

/// The first `slots` rows of each segment, then `fill_value`. `x` may have any type.
[[nodiscard]] DenseBatch dense_batch(poplar::Graph& graph, const poplar::Tensor& x,
                                     const Segments& segments, std::size_t slots,
                                     const Scalar& fill_value, poplar::program::Sequence& prog,
                                     const poplar::DebugContext& name = {});

}  // namespace isobatch::device

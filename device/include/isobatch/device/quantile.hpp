#pragma once

#include "isobatch/device/segments.hpp"
#include "isobatch/ops/quantile.hpp"

namespace isobatch::device {

/// [rows, channels] to [segments, quantiles, channels]; by default the median. One segment may hold
/// all rows, so a tile needs 12 bytes for each row of `x`.
[[nodiscard]] poplar::Tensor quantile(poplar::Graph& graph, const poplar::Tensor& x,
                                      const Segments& segments, const ops::Quantiles& quantiles,
                                      poplar::program::Sequence& prog,
                                      const poplar::DebugContext& name = {});

}  // namespace isobatch::device

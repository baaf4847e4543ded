#pragma once

#include "isobatch/device/segments.hpp"
#include "isobatch/ops/quantile.hpp"

namespace isobatch::device {

/// [rows, channels] to [segments, quantiles, channels]; by default the median.
[[nodiscard]] poplar::Tensor quantile(poplar::Graph& graph, const poplar::Tensor& x,
                                      const Segments& segments, const ops::Quantiles& quantiles,
                                      poplar::program::Sequence& prog,
                                      const poplar::DebugContext& name = {});
/// As `ops::quantile_backward`: [segments, quantiles, channels] to the shape of `x`.
[[nodiscard]] poplar::Tensor quantile_backward(poplar::Graph& graph, const poplar::Tensor& grad,
                                               const poplar::Tensor& x, const Segments& segments,
                                               const ops::Quantiles& quantiles,
                                               poplar::program::Sequence& prog,
                                               const poplar::DebugContext& name = {});

}  // namespace isobatch::device

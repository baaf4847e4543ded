#pragma once

#include "isobatch/device/segments.hpp"
#include "isobatch/ops/spline.hpp"

namespace isobatch::device {

struct SplineBasis {
  /// [edges, (degree + 1)^coordinates].
  poplar::Tensor basis;
  /// The control point of each, as `INT`.
  poplar::Tensor weight_index;
};

/// `pseudo` is [edges, coordinates]. The spline's own arrays are the host's, and are read now.
[[nodiscard]] SplineBasis spline_basis(poplar::Graph& graph, const poplar::Tensor& pseudo,
                                       const ops::Spline& spline, poplar::program::Sequence& prog,
                                       const poplar::DebugContext& name = {});

/// Edge e's matrix is the sum over s of `basis[e, s] * weight[weight_index[e, s]]`.
struct SplineFilter {
  /// [control points, in, out].
  poplar::Tensor weight;
  poplar::Tensor basis;
  poplar::Tensor weight_index;
};

/// Multiplies each row by its edge's matrix: [edges, in] to [edges, out].
[[nodiscard]] poplar::Tensor spline_weighting(poplar::Graph& graph, const poplar::Tensor& x,
                                              const SplineFilter& filter,
                                              poplar::program::Sequence& prog,
                                              const poplar::DebugContext& name = {});
/// The gradient of `spline_weighting` for the weight, whose values are not read. That for `x` is a
/// `spline_weighting` of `grad`, with each matrix transposed.
[[nodiscard]] poplar::Tensor spline_weight_gradient(poplar::Graph& graph,
                                                    const poplar::Tensor& grad,
                                                    const poplar::Tensor& x,
                                                    const SplineFilter& filter,
                                                    poplar::program::Sequence& prog,
                                                    const poplar::DebugContext& name = {});
/// Reduces `x[source[e]]` times edge e's matrix by target: [sources, in] to [targets, out].
[[nodiscard]] poplar::Tensor spline_conv(poplar::Graph& graph, const poplar::Tensor& x,
                                         const Edges& edges, const SplineFilter& filter,
                                         ops::Reduction reduction, poplar::program::Sequence& prog,
                                         const poplar::DebugContext& name = {});

}  // namespace isobatch::device

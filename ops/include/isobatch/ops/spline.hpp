#pragma once

#include <cstdint>
#include <optional>

#include "isobatch/ops/reduce.hpp"

namespace isobatch::ops {

/// A product of uniform B-splines, one for each pseudo-coordinate.
struct Spline {
  /// [coordinates]: the control points along each. An open spline needs more than `degree`.
  ArrayView kernel_size;
  /// [coordinates], bool or integers. An open spline clamps its coordinate to [0, 1]; a closed
  /// one has the period 1.
  ArrayView is_open;
  /// 1, 2 or 3.
  std::int64_t degree = 1;
};

/// The most basis functions an edge can have, `(degree + 1)^coordinates`.
inline constexpr std::int64_t kMaxBasisSize = std::int64_t{1} << 20;

struct SplineBasis {
  /// [edges, (degree + 1)^coordinates]. NaN for an edge with a NaN coordinate.
  Array basis;
  /// The control point of each, as int64. The first coordinate varies fastest.
  Array weight_index;
};

/// `pseudo` is [edges, coordinates].
[[nodiscard]] SplineBasis spline_basis(const ArrayView& pseudo, const Spline& spline);
[[nodiscard]] Array spline_basis_backward(const ArrayView& grad, const ArrayView& pseudo,
                                          const Spline& spline);

/// Edge e's matrix is the sum over s of `basis[e, s] * weight[weight_index[e, s]]`.
struct SplineFilter {
  /// [control points, in, out].
  ArrayView weight;
  ArrayView basis;
  ArrayView weight_index;
};

/// Multiplies each row by its edge's matrix: [edges, in] to [edges, out].
[[nodiscard]] Array spline_weighting(const ArrayView& x, const SplineFilter& filter);
/// The sum or mean, by target, of `x[source[e]]` times edge e's matrix, with none of these
/// messages stored: [sources, in] to [targets, out].
[[nodiscard]] Array spline_conv(const ArrayView& x, const Edges& edges, const SplineFilter& filter,
                                Reduction reduction);

struct SplineWanted {
  bool x = true;
  bool weight = true;
  bool basis = true;
};

struct SplineGradients {
  std::optional<Array> x;
  std::optional<Array> weight;
  std::optional<Array> basis;
};

[[nodiscard]] SplineGradients spline_weighting_backward(const ArrayView& grad, const ArrayView& x,
                                                        const SplineFilter& filter,
                                                        SplineWanted wanted = {});
[[nodiscard]] SplineGradients spline_conv_backward(const ArrayView& grad, const ArrayView& x,
                                                   const Edges& edges, const SplineFilter& filter,
                                                   Reduction reduction, SplineWanted wanted = {});

}  // namespace isobatch::ops

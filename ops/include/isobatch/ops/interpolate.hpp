#pragma once

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// The points that each query takes its value from, as `neighbor_slots` finds them.
struct Stencil {
  /// [points, dimensions].
  ArrayView points;
  /// [queries, dimensions].
  ArrayView queries;
  /// [queries, k]: rows of `points`.
  ArrayView neighbors;
  /// [queries, k], bool: the slots that count.
  ArrayView mask;
};

/// [points, channels] to [queries, channels]: the mean over a query's neighbours, weighted by
/// `1 / max(squared distance, 1e-16)`. A query without neighbours gets 0.
[[nodiscard]] Array interpolate(const ArrayView& x, const Stencil& stencil);
/// The values of `x` are not read. The coordinates have no gradient.
[[nodiscard]] Array interpolate_backward(const ArrayView& grad, const ArrayView& x,
                                         const Stencil& stencil);

}  // namespace isobatch::ops

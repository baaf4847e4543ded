#pragma once

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// The range that a base is clamped to. The bounds may be infinite.
struct Clamp {
  double min = 1e-4;
  double max = 100;
};

/// `clamp(mean(clamp(x)^p))^(1/p)`: [rows, channels] to [segments, channels]. `p` is [1] or
/// [channels], and never 0. The mean of an empty segment is 0.
[[nodiscard]] Array power_mean(const ArrayView& x, const Segments& segments, const ArrayView& p,
                               Clamp clamp = {});

struct PowerMeanGradients {
  Array x;
  Array p;
};

/// A base at or beyond a bound passes no gradient on. Nor does 0, unless its exponent is 1.
[[nodiscard]] PowerMeanGradients power_mean_backward(const ArrayView& grad, const ArrayView& x,
                                                     const Segments& segments, const ArrayView& p,
                                                     Clamp clamp = {});

}  // namespace isobatch::ops

#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// What a quantile between two rows gives, as in NumPy. `Nearest` rounds halves to the even rank.
enum class Interpolation : std::uint8_t { Linear, Lower, Higher, Nearest, Midpoint };

/// "linear", "lower", "higher", "nearest" or "midpoint".
[[nodiscard]] Interpolation interpolation_named(std::string_view name);

struct Quantiles {
  /// Each in [0, 1]. The default is the median.
  std::vector<double> q{0.5};
  Interpolation interpolation = Interpolation::Lower;
  /// The result for an empty segment.
  double fill_value = 0;
};

/// A quantile is `1 - fraction` of the value of rank `low`, plus `fraction` of that of `high`.
struct QuantileRanks {
  std::int64_t low;
  std::int64_t high;
  double fraction;
};

/// `q` must be in [0, 1], and `rows` at least 1.
[[nodiscard]] QuantileRanks quantile_ranks(double q, std::int64_t rows,
                                           Interpolation interpolation);

/// [rows, channels] to [segments, quantiles, channels]. A NaN makes its segment's channel NaN.
[[nodiscard]] Array quantile(const ArrayView& x, const Segments& segments,
                             const Quantiles& quantiles);
/// Equal values rank in the order of their rows. A NaN's gradient goes to the first NaN.
[[nodiscard]] Array quantile_backward(const ArrayView& grad, const ArrayView& x,
                                      const Segments& segments, const Quantiles& quantiles);

}  // namespace isobatch::ops

#pragma once

#include <cstdint>

#include "isobatch/ops/quantile.hpp"
#include "reduce_kernels.hpp"

namespace isobatch::ops {

/// The most channels that the kernel handles at once, in bytes.
inline constexpr std::int64_t kQuantileTileBytes = 128;

/// Some channels of some segments.
template <typename T>
struct QuantileJob {
  const T* x;
  std::int64_t channels;
  std::int64_t first_channel;
  std::int64_t end_channel;
  Runs segments;
  const double* q;
  std::int64_t num_q;
  Interpolation interpolation;
  T fill_value;
  /// Longer segments are not sorted: their ranks are selected, a channel at a time.
  std::int64_t longest_sorted;

  /// Scratch: `num_q` entries.
  QuantileRanks* ranks;
  /// Scratch: two tiles for each quantile.
  T* picked;
  /// Scratch: a tile for each row of a sorted segment, or the job's values of a longer one.
  T* values;
};

template <typename T>
struct QuantileKernels {
  template <Isa>
  static QuantileKernels compiled_for();

  /// `out` and `grad` start at the job's first segment.
  void (*forward)(const QuantileJob<T>& job, T* out);
  void (*backward)(const QuantileJob<T>& job, const T* grad, T* grad_x);
};

/// Moves the values of the given ranks to their sorted positions. None may be NaN.
void select_ranks(float* values, std::int64_t count, const QuantileRanks* ranks, std::int64_t num);
void select_ranks(double* values, std::int64_t count, const QuantileRanks* ranks, std::int64_t num);

}  // namespace isobatch::ops

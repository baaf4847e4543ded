#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"
#include "reduce_kernels.hpp"

namespace isobatch::ops {

/// Some rows, each with the row that its segment has in another array.
template <typename T>
struct SegmentRows {
  std::int64_t count;
  std::int64_t channels;
  /// Each row's segment.
  const std::int64_t* index;
  /// [segments, channels].
  const T* of_segment;
};

template <typename T>
struct SoftmaxKernels {
  template <Isa>
  static SoftmaxKernels compiled_for();

  /// `out = exp(x - of_segment)`, where no difference is above 0.
  void (*exponentiate)(const SegmentRows<T>& rows, const T* x, T* out);
  /// `values /= of_segment`.
  void (*divide)(const SegmentRows<T>& rows, T* values);
  /// `values *= grad - of_segment`.
  void (*scale_by_excess)(const SegmentRows<T>& rows, const T* grad, T* values);
  /// All steps for one run after another, while its rows are in the cache. It writes the gradient,
  /// or the softmax if `grad` is null.
  void (*by_runs)(const T* x, std::int64_t channels, Runs runs, const T* grad, T* out);
};

}  // namespace isobatch::ops

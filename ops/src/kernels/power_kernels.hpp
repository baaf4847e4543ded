#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// The kernels take values in blocks of this many.
inline constexpr int kPowerBlock = 64;

/// `clamp(x[i])^exponents[i % period]`, for i in [0, count).
template <typename T>
struct PowerJob {
  const T* x;
  std::int64_t count;
  /// `period + kPowerBlock` values that repeat with the period.
  const T* exponents;
  std::int64_t period;
  T min;
  T max;
};

template <typename T>
struct PowerKernels {
  template <Isa>
  static PowerKernels compiled_for();
  static constexpr bool kBoundByArithmetic = true;

  void (*forward)(const PowerJob<T>& job, T* out);
  /// Adds to `grad_exponents`, which is laid out as the exponents. `grad_x` may be `grad`.
  void (*backward)(const PowerJob<T>& job, const T* grad, T* grad_x, T* grad_exponents);
};

}  // namespace isobatch::ops

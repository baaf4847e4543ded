#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// Some rows of `x` and of a second array `y`, which may be null. The rest are [channels].
template <typename T>
struct MaskedRows {
  const T* x;
  const T* y;
  const std::uint8_t* mask;
  std::int64_t count;
  std::int64_t channels;
  const T* centre;
};

template <typename T>
struct NormalizeKernels {
  template <Isa>
  static NormalizeKernels compiled_for();

  /// With d for `x - centre`, writes the masked sums of d and d * d, then those of y and y * d.
  void (*sum)(const MaskedRows<T>& rows, T* sums);
  /// Writes `d * by_x + y * by_y + shift`, or 0 for a row that is masked out.
  void (*combine)(const MaskedRows<T>& rows, const T* by_x, const T* by_y, const T* shift, T* out);
};

}  // namespace isobatch::ops

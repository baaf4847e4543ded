#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// Products of row-major matrices.
template <typename T>
struct ProductKernels {
  template <Isa>
  static ProductKernels compiled_for();
  static constexpr bool kBoundByArithmetic = true;

  /// `out = a * b`, where `a` is [rows, depth] and `b` is [depth, columns], or stored as
  /// its transpose.
  void (*multiply)(const T* a, const T* b, bool transposed, std::int64_t rows, std::int64_t depth,
                   std::int64_t columns, T* out);
  /// `out += transpose(a) * b`, where `a` is [depth, rows] and `b` is [depth, columns].
  void (*add_transposed_product)(const T* a, const T* b, std::int64_t rows, std::int64_t depth,
                                 std::int64_t columns, T* out);
};

}  // namespace isobatch::ops

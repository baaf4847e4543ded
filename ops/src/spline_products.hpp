#pragma once

#include <cstdint>

#include "spline_terms.hpp"

namespace isobatch::ops {

/// One [in, out] matrix for each control point.
template <typename T>
struct Matrices {
  const T* values;
  std::int64_t in;
  std::int64_t out;
  /// Each is stored as [out, in].
  bool transposed = false;

  [[nodiscard]] const T* of(std::int64_t point) const { return values + (point * in * out); }
};

/// Writes the sum of each target's terms.
template <typename T>
void convolve(const TermSource<T>& terms, const T* x, const Matrices<T>& weight, T* result);

/// `weight` must not be transposed. Either result may be null.
template <typename T>
void filter_gradients(const TermSource<T>& terms, const T* grad, const T* x,
                      const Matrices<T>& weight, T* grad_weight, T* grad_basis);

}  // namespace isobatch::ops

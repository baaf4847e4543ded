#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// Some rows of `x`, and the mask of those that count.
template <typename T>
struct MaskedRows {
  const T* x;
  /// Null in a forward pass.
  const T* grad;
  /// Null, or the result of a ReLU that `grad` has yet to go back through.
  const T* result;
  const std::uint8_t* mask;
  std::int64_t count;
  std::int64_t channels;
};

/// `(x - centre) * by_x + grad * by_grad + shift`. Each of these is [channels].
template <typename T>
struct Combination {
  const T* centre;
  const T* by_x;
  const T* by_grad;
  const T* shift;
  bool relu;
};

/// The arrays that `sum` writes, each [channels]. Here d is `x - centre`.
enum RowSum : std::uint8_t {
  kCentre,
  kSumOfD,
  kSumOfSquares,
  kSumOfGrad,
  kSumOfProducts,
  kRowSums
};

template <typename T>
struct NormalizeKernels {
  template <Isa>
  static NormalizeKernels compiled_for();

  /// Sums over the `real` rows that count, around their own mean.
  void (*sum)(const MaskedRows<T>& rows, std::int64_t real, T* sums);
  /// A row that is masked out gets 0.
  void (*combine)(const MaskedRows<T>& rows, const Combination<T>& combination, T* out);
};

}  // namespace isobatch::ops

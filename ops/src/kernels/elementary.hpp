#pragma once

#include <limits>
#include <numbers>

#include "simd.hpp"

/// The exponential, the logarithm and the root of vectors.
namespace isobatch::ops::ISOBATCH_ISA {

template <typename T>
constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
template <typename T>
constexpr int kExponentBias = std::numeric_limits<T>::max_exponent - 1;
// Log 2 in two parts. The first has so few bits that its product with an exponent is exact.
// NOLINTBEGIN(modernize-use-std-numbers)
template <typename T>
constexpr T kLogHigh = sizeof(T) == 4 ? T{0x1.62e4p-1} : static_cast<T>(0x1.62e42feep-1);
// NOLINTEND(modernize-use-std-numbers)
template <typename T>
constexpr T kLogLow =
    static_cast<T>(sizeof(T) == 4 ? 1.4286068203094173e-6 : 1.9082149292705877e-10);

/// The Taylor series of exp(r), from its term `Term` on and divided by `r^Term`. For |r| up to
/// log(2) / 2, what it leaves out is below the rounding of `T`.
template <typename T, int Term = 0>
[[gnu::always_inline]] inline Vector<T> series(Vector<T> r, double coefficient = 1) {
  const Vector<T> own = splat(static_cast<T>(coefficient));
  if constexpr (Term == (sizeof(T) == 4 ? 7 : 13)) {
    return own;
  } else {
    return multiply_add<T>(series<T, Term + 1>(r, coefficient / (Term + 1)), r, own);
  }
}

/// As `2^n * exp(x - n log 2)`, which must not overflow. A result that would be subnormal is 0.
template <typename T>
[[gnu::always_inline]] inline Vector<T> exponential(Vector<T> x) {
  constexpr int kBias = kExponentBias<T>;
  // Adding this rounds to an integer, and leaves the exponent of 2^n in the lowest bits.
  constexpr T kRounder = static_cast<T>((std::int64_t{3} << (kFractionBits<T> - 1)) + kBias);
  constexpr T kLeast = (2 - kBias) * kLogHigh<T>;

  const Mask<T> vanishes = x < kLeast;
  x = vanishes ? Vector<T>{} : x;
  const Vector<T> rounded = multiply_add<T>(x, splat(std::numbers::log2e_v<T>), splat(kRounder));
  const Vector<T> n = rounded - kRounder;
  const Vector<T> r =
      multiply_add<T>(n, splat(-kLogLow<T>), multiply_add<T>(n, splat(-kLogHigh<T>), x));
  const Mask<T> exponent = reinterpret_cast<Mask<T>>(rounded) & ((2 * kBias) + 1);
  const Vector<T> result = series<T>(r) * reinterpret_cast<Vector<T>>(exponent << kFractionBits<T>);
  return vanishes ? Vector<T>{} : result;
}

/// For a normal, positive x. With `x = 2^n * m` and `s = (m - 1) / (m + 1)`, log m is the series
/// `2 s + 2 s^3 / 3 + ...`, which ends soon since m is kept within a factor of root 2 of 1.
template <typename T>
[[gnu::always_inline]] inline Vector<T> logarithm(Vector<T> x) {
  using Bits = VectorTypes<T>::Bits;
  const auto bits = [](Vector<T> values) { return reinterpret_cast<Bits>(values); };
  const Bits one = bits(splat(T{1}));
  const Bits exponent =
      (bits(x) + (one - bits(splat(std::numbers::sqrt2_v<T> / 2)))) >> kFractionBits<T>;
  const auto m = reinterpret_cast<Vector<T>>(bits(x) + one - (exponent << kFractionBits<T>));
  // The lowest bits of this number count ones.
  const Vector<T> whole = splat(static_cast<T>(std::int64_t{1} << kFractionBits<T>));
  const Vector<T> n =
      reinterpret_cast<Vector<T>>(exponent | bits(whole)) - (whole + kExponentBias<T>);
  const Vector<T> s = (m - 1) / (m + 1);
  const Vector<T> square = s * s;
  constexpr int kLastTerm = sizeof(T) == 4 ? 9 : 21;
  Vector<T> sum = splat(T{2} / kLastTerm);
#pragma GCC unroll 10
  for (int term = kLastTerm - 2; term > 0; term -= 2) {
    sum = multiply_add<T>(sum, square, splat(T{2} / term));
  }
  return multiply_add<T>(n, splat(kLogHigh<T>), multiply_add<T>(n, splat(kLogLow<T>), sum * s));
}

template <typename T>
Vector<T> square_root(Vector<T> x) {
  T lanes[kLanes<T>];  // NOLINT(*-avoid-c-arrays): the compiler vectorises a loop over an array.
  store(lanes, x);
#pragma GCC unroll 1
  for (T& lane : lanes) lane = sizeof(T) == 4 ? __builtin_sqrtf(lane) : __builtin_sqrt(lane);
  return load(lanes);
}

}  // namespace isobatch::ops::ISOBATCH_ISA

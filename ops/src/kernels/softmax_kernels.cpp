#include "softmax_kernels.hpp"

#include <array>
#include <limits>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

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

/// For x up to 0, as `2^n * exp(x - n log 2)`. A result that would be subnormal is 0.
template <typename T>
[[gnu::always_inline]] inline Vector<T> exponential(Vector<T> x) {
  constexpr int kFractionBits = std::numeric_limits<T>::digits - 1;
  constexpr int kBias = std::numeric_limits<T>::max_exponent - 1;
  // Adding this rounds to an integer, and leaves the exponent of 2^n in the lowest bits.
  constexpr T kRounder = static_cast<T>((std::int64_t{3} << (kFractionBits - 1)) + kBias);
  // Log 2 in two parts. The first has so few bits that its product with n is exact.
  // NOLINTNEXTLINE(modernize-use-std-numbers)
  constexpr T kLogHigh = sizeof(T) == 4 ? T{0x1.62e4p-1} : static_cast<T>(0x1.62e42feep-1);
  constexpr T kLogLow =
      static_cast<T>(sizeof(T) == 4 ? 1.4286068203094173e-6 : 1.9082149292705877e-10);
  constexpr T kLeast = (2 - kBias) * kLogHigh;

  const Mask<T> vanishes = x < kLeast;
  x = vanishes ? Vector<T>{} : x;
  const Vector<T> rounded = multiply_add<T>(x, splat(1 / (kLogHigh + kLogLow)), splat(kRounder));
  const Vector<T> n = rounded - kRounder;
  const Vector<T> r = multiply_add<T>(n, splat(-kLogLow), multiply_add<T>(n, splat(-kLogHigh), x));
  const Mask<T> exponent = reinterpret_cast<Mask<T>>(rounded) & ((2 * kBias) + 1);
  const Vector<T> result = series<T>(r) * reinterpret_cast<Vector<T>>(exponent << kFractionBits);
  return vanishes ? Vector<T>{} : result;
}

/// `out[i] = op(i, own)` for each value, where `own` is that of its segment and channel.
template <typename T, typename Op>
void for_each_value(const SegmentRows<T>& shared, T* out, const Op& op) {
  const SegmentRows<T> rows = shared;  // Stores to `out` cannot alias a local copy.
  const auto run = [&](std::int64_t channels) __attribute__((always_inline)) {
    for (std::int64_t row = 0; row < rows.count; ++row) {
      const T* const own = rows.of_segment + (rows.index[row] * channels);
#ifndef __clang__
#pragma GCC ivdep
#endif
      for (std::int64_t c = 0; c < channels; ++c) {
        out[(row * channels) + c] = op((row * channels) + c, own[c]);
      }
    }
  };
  // The usual numbers of attention heads.
  switch (rows.channels) {
    case 1: run(1); break;
    case 2: run(2); break;
    case 4: run(4); break;
    case 8: run(8); break;
    default: run(rows.channels);
  }
}

template <typename T>
void exponentiate(const SegmentRows<T>& rows, const T* x, T* out) {
  for_each_value(rows, out, [x](std::int64_t i, T largest) { return x[i] - largest; });
  for_each_tile<T, 4>(0, rows.count * rows.channels, [&]<typename Tile>(Tile tile) {
#pragma GCC unroll 4
    for (int v = 0; v < Tile::kCount; ++v) tile.store(out, v, exponential<T>(tile.load(out, v)));
  });
}

template <typename T>
void divide(const SegmentRows<T>& rows, T* values) {
  for_each_value(rows, values, [values](std::int64_t i, T total) { return values[i] / total; });
}

template <typename T>
void scale_by_excess(const SegmentRows<T>& rows, const T* grad, T* values) {
  for_each_value(rows, values,
                 [=](std::int64_t i, T mean) { return values[i] * (grad[i] - mean); });
}

template <typename T, typename Tile>
void in_tile(const T* x, std::int64_t channels, Runs run, Tile tile, const T* grad, T* out) {
  // Calls `body(offset of a row, vector of the tile)`.
  const auto for_each_vector = [&](const auto& body) __attribute__((always_inline)) {
    for (std::int64_t p = run.offsets[0], end = run.offsets[1]; p < end; ++p) {
      const std::int64_t at = (run.order != nullptr ? run.order[p] : p) * channels;
#pragma GCC unroll 4
      for (int v = 0; v < Tile::kCount; ++v) body(at, v);
    }
  };
  std::array<Vector<T>, Tile::kCount> largest;
  std::array<Vector<T>, Tile::kCount> totals{};
  std::array<Vector<T>, Tile::kCount> means{};
  for (auto& values : largest) values = splat(-kInfinity<T>);
  // A NaN need not win here, since it reaches every row through the total.
  for_each_vector([&](auto at, int v) { largest[v] = greater(tile.load(x + at, v), largest[v]); });
  for_each_vector([&](auto at, int v) {
    const Vector<T> power = exponential<T>(tile.load(x + at, v) - largest[v]);
    tile.store(out + at, v, power);
    totals[v] += power;
  });
  for_each_vector([&](auto at, int v) {
    const Vector<T> share = tile.load(out + at, v) / totals[v];
    tile.store(out + at, v, share);
    if (grad != nullptr) means[v] += tile.load(grad + at, v) * share;
  });
  if (grad == nullptr) return;
  for_each_vector([&](auto at, int v) {
    tile.store(out + at, v, tile.load(out + at, v) * (tile.load(grad + at, v) - means[v]));
  });
}

template <typename T>
void by_runs(const T* x, std::int64_t channels, Runs runs, const T* grad, T* out) {
  for (std::int64_t run = 0; run < runs.count; ++run) {
    for_each_tile<T, 4>(0, channels, [&](auto tile) {
      in_tile(x, channels, {runs.offsets + run, 1, runs.order}, tile, grad, out);
    });
  }
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
SoftmaxKernels<T> SoftmaxKernels<T>::compiled_for() {
  namespace own = ISOBATCH_ISA;
  return {own::exponentiate<T>, own::divide<T>, own::scale_by_excess<T>, own::by_runs<T>};
}

template SoftmaxKernels<float> SoftmaxKernels<float>::compiled_for<kIsa>();
template SoftmaxKernels<double> SoftmaxKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

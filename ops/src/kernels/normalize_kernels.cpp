#include "normalize_kernels.hpp"

#include <array>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

// The masked sums of `values` and of `values * d`. Null values stand for d itself.
template <typename T>
void sum_pair(const MaskedRows<T>& rows, const T* values, T* sums) {
  for_each_tile<T, 4>(0, rows.channels, [&]<typename Tile>(Tile tile) {
    std::array<Vector<T>, Tile::kCount> plain{};
    std::array<Vector<T>, Tile::kCount> products{};
    for (std::int64_t row = 0; row < rows.count; ++row) {
      if (rows.mask[row] == 0) continue;
      const std::int64_t at = row * rows.channels;
      for (int v = 0; v < Tile::kCount; ++v) {
        const Vector<T> d = tile.load(rows.x + at, v) - tile.load(rows.centre, v);
        const Vector<T> value = values != nullptr ? tile.load(values + at, v) : d;
        plain[v] += value;
        products[v] += value * d;
      }
    }
#pragma GCC unroll 4
    for (int v = 0; v < Tile::kCount; ++v) {
      tile.store(sums, v, plain[v]);
      tile.store(sums + rows.channels, v, products[v]);
    }
  });
}

template <typename T>
void sum(const MaskedRows<T>& rows, T* sums) {
  sum_pair<T>(rows, nullptr, sums);
  if (rows.y != nullptr) sum_pair(rows, rows.y, sums + (2 * rows.channels));
}

template <typename T>
void combine(const MaskedRows<T>& shared, const T* by_x, const T* by_y, const T* shift, T* out) {
  const MaskedRows<T> rows = shared;
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const std::int64_t at = row * rows.channels;
    if (rows.mask[row] == 0) {
      std::memset(out + at, 0, rows.channels * sizeof(T));
      continue;
    }
    for_each_tile<T, 1>(0, rows.channels, [&](auto tile) {
      const Vector<T> d = tile.load(rows.x + at, 0) - tile.load(rows.centre, 0);
      Vector<T> value = (d * tile.load(by_x, 0)) + tile.load(shift, 0);
      if (rows.y != nullptr) value += tile.load(rows.y + at, 0) * tile.load(by_y, 0);
      tile.store(out + at, 0, value);
    });
  }
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
NormalizeKernels<T> NormalizeKernels<T>::compiled_for() {
  return {ISOBATCH_ISA::sum<T>, ISOBATCH_ISA::combine<T>};
}

template NormalizeKernels<float> NormalizeKernels<float>::compiled_for<kIsa>();
template NormalizeKernels<double> NormalizeKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

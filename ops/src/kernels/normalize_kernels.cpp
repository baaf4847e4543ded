#include "normalize_kernels.hpp"

#include <array>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

template <typename T, typename Tile>
Vector<T> gradient(const MaskedRows<T>& rows, Tile tile, std::int64_t at, int v) {
  const Vector<T> grad = tile.load(rows.grad + at, v);
  return rows.result != nullptr ? before_relu(grad, tile.load(rows.result + at, v)) : grad;
}

template <typename T>
[[gnu::flatten]] void sum(const MaskedRows<T>& shared, std::int64_t real, T* sums) {
  const MaskedRows<T> rows = shared;  // Stores to `sums` cannot alias a local copy.
  for_each_tile<T, 4>(0, rows.channels, [&]<typename Tile>(Tile tile) {
    using Vectors = std::array<Vector<T>, Tile::kCount>;
    const auto for_each_vector = [&](const auto& body) {
      for (std::int64_t row = 0; row < rows.count; ++row) {
        if (rows.mask[row] == 0) continue;
#pragma GCC unroll 4
        for (int v = 0; v < Tile::kCount; ++v) body(row * rows.channels, v);
      }
    };
    const auto write = [&](RowSum which, const Vectors& values) {
#pragma GCC unroll 4
      for (int v = 0; v < Tile::kCount; ++v)
        tile.store(sums + (which * rows.channels), v, values[v]);
    };
    Vectors centre{};
    for_each_vector([&](auto at, int v) { centre[v] += tile.load(rows.x + at, v); });
    for (auto& values : centre) values /= static_cast<T>(real > 0 ? real : 1);
    write(kCentre, centre);
    // The sums of `value(at, v, d)`, and of its product with d.
    const auto sum_pair = [&](RowSum first, RowSum second, const auto& value) {
      Vectors plain{};
      Vectors products{};
      for_each_vector([&](auto at, int v) {
        const Vector<T> d = tile.load(rows.x + at, v) - centre[v];
        const Vector<T> own = value(at, v, d);
        plain[v] += own;
        products[v] = multiply_add<T>(own, d, products[v]);
      });
      write(first, plain);
      write(second, products);
    };
    sum_pair(kSumOfD, kSumOfSquares, [](auto, int, Vector<T> d) { return d; });
    if (rows.grad == nullptr) return;
    sum_pair(kSumOfGrad, kSumOfProducts,
             [&](auto at, int v, Vector<T>) { return gradient(rows, tile, at, v); });
  });
}

template <typename T>
[[gnu::flatten]] void combine(const MaskedRows<T>& shared, const Combination<T>& given, T* out) {
  const MaskedRows<T> rows = shared;
  const Combination<T> how = given;
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const std::int64_t at = row * rows.channels;
    if (rows.mask[row] == 0) {
      std::memset(out + at, 0, rows.channels * sizeof(T));
      continue;
    }
    for_each_tile<T, 4>(0, rows.channels, [&]<typename Tile>(Tile tile) {
#pragma GCC unroll 4
      for (int v = 0; v < Tile::kCount; ++v) {
        const Vector<T> d = tile.load(rows.x + at, v) - tile.load(how.centre, v);
        Vector<T> value = multiply_add<T>(d, tile.load(how.by_x, v), tile.load(how.shift, v));
        if (rows.grad != nullptr) {
          value = multiply_add<T>(gradient(rows, tile, at, v), tile.load(how.by_grad, v), value);
        }
        tile.store(out + at, v, how.relu ? rectified(value) : value);
      }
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

#include "softmax_kernels.hpp"

#include <array>

#include "elementary.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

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

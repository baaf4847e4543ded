#include "linear_kernels.hpp"

#include <array>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

using Int = std::int64_t;

// Six rows of this many sums, a row of the panel and one factor fill the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kPanelVectors = 4;
#else
constexpr int kPanelVectors = 2;
#endif
template <typename T>
constexpr int kPanelWidth = kPanelVectors * kLanes<T>;

template <typename T>
void pack(Strided<T> right, Int depth, Int columns, T* panels) {
  constexpr int kWidth = kPanelWidth<T>;
  for (Int first = 0; first < columns; first += kWidth, panels += depth * kWidth) {
    const Int width = lesser<Int>(kWidth, columns - first);
    const T* const from = right.data + (first * right.column_step);
    if (width < kWidth) std::memset(panels, 0, depth * kWidth * sizeof(T));
    if (right.column_step == 1) {
      for_each_tile<T, kPanelVectors>(0, width, [&]<typename Tile>(Tile tile) {
        for (Int k = 0; k < depth; ++k) {
          for (int v = 0; v < Tile::kCount; ++v) {
            store(panels + (k * kWidth) + tile.first + (v * kLanes<T>),
                  tile.load(from + (k * right.row_step), v));
          }
        }
      });
      continue;
    }
    for (Int c = 0; c < width; ++c) {
      const T* const column = from + (c * right.column_step);
#pragma GCC unroll 4
      for (Int k = 0; k < depth; ++k) panels[(k * kWidth) + c] = column[k * right.row_step];
    }
  }
}

/// Spreads the fetching of a product's upcoming arrays over its blocks.
template <typename T>
class Fetcher {
 public:
  explicit Fetcher(const PanelProduct<T>& product)
      : first_(product.upcoming),
        second_(product.also_upcoming != nullptr ? product.also_upcoming : first_),
        size_(first_ != nullptr ? product.upcoming_size : 0) {
    const Int blocks =
        (product.rows / 6) * ((product.columns + kPanelWidth<T> - 1) / kPanelWidth<T>);
    each_ = (size_ / greater<Int>(blocks, 1)) + 1;
  }

  void fetch_some() {
    for (const Int end = lesser(size_, done_ + each_); done_ < end; done_ += 64 / sizeof(T)) {
      __builtin_prefetch(first_ + done_, 0, 2);
      __builtin_prefetch(second_ + done_, 0, 2);
    }
  }

 private:
  const T* first_;
  const T* second_;
  Int size_;
  Int each_;
  Int done_ = 0;
};

/// The part of a product that lies under one panel. Its last vector may be partial.
template <typename T, int Vectors, bool Partial>
class Strip {
 public:
  Strip(const PanelProduct<T>& product, Int column)
      : product_(product),
        column_(column),
        last_lanes_(static_cast<int>(product.columns % kLanes<T>)) {}

  void run(Fetcher<T>& fetcher) const {
    Int row = 0;
    for (; row + 6 <= product_.rows; row += 6) {
      fetcher.fetch_some();
      block<6>(row);
    }
    if (row + 4 <= product_.rows) {
      block<4>(row);
      row += 4;
    }
    if (row + 2 <= product_.rows) {
      block<2>(row);
      row += 2;
    }
    if (row < product_.rows) block<1>(row);
  }

 private:
  template <int Rows>
  [[gnu::always_inline]] void block(Int row) const {
    Vector<T> sums[Rows][Vectors];  // NOLINT(*-avoid-c-arrays)
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      sums[i / Vectors][i % Vectors] = start(row + (i / Vectors), i % Vectors);
    }
    const Int row_step = product_.left.row_step;
    const Int depth_step = product_.left.column_step;
    const T* left = product_.left.data + (row * row_step);
    const T* panel = product_.panels + (column_ * product_.depth);
#pragma GCC unroll 2
    for (Int k = product_.depth; k > 0; --k, left += depth_step, panel += kPanelWidth<T>) {
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) {
        const Vector<T> factor = splat(left[r * row_step]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) {
          sums[r][v] = multiply_add<T>(factor, load(panel + (v * kLanes<T>)), sums[r][v]);
        }
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) {
      finish(row + (i / Vectors), i % Vectors, sums[i / Vectors][i % Vectors]);
    }
  }

  [[nodiscard, gnu::always_inline]] Vector<T> start(Int row, int v) const {
    if (product_.start == nullptr) return Vector<T>{};
    const T* const at = product_.start + (row * product_.start_step) + column_ + (v * kLanes<T>);
    return Partial && v == Vectors - 1 ? load_first(at, last_lanes_) : load(at);
  }

  [[gnu::always_inline]] void finish(Int row, int v, Vector<T> sum) const {
    T* const at = product_.out + (row * product_.columns) + column_ + (v * kLanes<T>);
    if (product_.relu) sum = rectified(sum);
    if (Partial && v == Vectors - 1) {
      store_first(at, sum, last_lanes_);
    } else {
      store(at, sum);
    }
  }

  PanelProduct<T> product_;
  Int column_;
  int last_lanes_;
};

template <typename T, int Vectors = kPanelVectors>
[[gnu::noinline]] void multiply_strip(const PanelProduct<T>& product, Int column,
                                      Fetcher<T>& fetcher) {
  const Int width = product.columns - column;
  if (width >= Vectors * kLanes<T>) {
    Strip<T, Vectors, false>(product, column).run(fetcher);
  } else if (width > (Vectors - 1) * kLanes<T>) {
    Strip<T, Vectors, true>(product, column).run(fetcher);
  } else if constexpr (Vectors > 1) {
    multiply_strip<T, Vectors - 1>(product, column, fetcher);
  }
}

template <typename T>
void multiply(const PanelProduct<T>& product) {
  Fetcher<T> fetcher(product);
  for (Int column = 0; column < product.columns; column += kPanelWidth<T>) {
    multiply_strip(product, column, fetcher);
  }
}

template <typename T>
void sum_gradient(const T* grad, const T* result, Int rows, Int columns, T* out, Int out_step,
                  T* sums) {
  for_each_tile<T, 8>(0, columns, [=]<typename Tile>(Tile tile) {
    std::array<Vector<T>, Tile::kCount> totals{};
    for (Int row = 0, at = 0; row < rows; ++row, at += columns) {
#pragma GCC unroll 8
      for (int v = 0; v < Tile::kCount; ++v) {
        Vector<T> value = tile.load(grad + at, v);
        if (result != nullptr) value = before_relu(value, tile.load(result + at, v));
        if (out != nullptr) tile.store(out + (row * out_step), v, value);
        totals[v] += value;
      }
    }
#pragma GCC unroll 8
    for (int v = 0; v < Tile::kCount; ++v) tile.store(sums, v, tile.load(sums, v) + totals[v]);
  });
}

template <typename T>
void add_up(const T* arrays, Int count, Int step, Int size, T* out) {
  for_each_tile<T, 8>(0, size, [=]<typename Tile>(Tile tile) {
    std::array<Vector<T>, Tile::kCount> totals{};
    for (Int i = 0; i < count; ++i) {
#pragma GCC unroll 8
      for (int v = 0; v < Tile::kCount; ++v) totals[v] += tile.load(arrays + (i * step), v);
    }
#pragma GCC unroll 8
    for (int v = 0; v < Tile::kCount; ++v) tile.store(out, v, totals[v]);
  });
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
LinearKernels<T> LinearKernels<T>::compiled_for() {
  namespace own = ISOBATCH_ISA;
  return {own::kPanelWidth<T>, own::pack<T>, own::multiply<T>, own::sum_gradient<T>,
          own::add_up<T>};
}

template LinearKernels<float> LinearKernels<float>::compiled_for<kIsa>();
template LinearKernels<double> LinearKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

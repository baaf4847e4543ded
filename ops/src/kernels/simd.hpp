#pragma once

#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <immintrin.h>
#endif

/// The compilers' portable vectors, with intrinsics only where those have no equivalent.
namespace isobatch::ops::ISOBATCH_ISA {

#ifdef __AVX2__
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <typename T>
struct VectorTypes;
template <>
struct VectorTypes<float> {
  using Values = float __attribute__((vector_size(kVectorBytes)));
  using Integer = std::int32_t;
};
template <>
struct VectorTypes<double> {
  using Values = double __attribute__((vector_size(kVectorBytes)));
  using Integer = std::int64_t;
};

template <typename T>
using Vector = VectorTypes<T>::Values;
/// What comparing vectors gives: -1 in a lane where it holds, and 0 elsewhere.
template <typename T>
using Mask = decltype(Vector<T>{} < Vector<T>{});
template <typename T>
constexpr int kLanes = kVectorBytes / sizeof(T);
template <typename T>
constexpr T kInfinity = static_cast<T>(__builtin_inf());
template <typename T>
constexpr T kNan = static_cast<T>(__builtin_nan(""));

template <typename T>
Vector<T> splat(T value) {
  return value - Vector<T>{};
}

template <typename T>
Vector<T> load(const T* values) {
  Vector<T> vector;
  std::memcpy(&vector, values, sizeof(vector));
  return vector;
}

template <typename T>
void store(T* values, Vector<T> vector) {
  std::memcpy(values, &vector, sizeof(vector));
}

/// `b` if either is NaN.
template <typename V>
V lesser(V a, V b) {
  return a < b ? a : b;
}

/// `b` if either is NaN.
template <typename V>
V greater(V a, V b) {
  return a > b ? a : b;
}

template <typename V>
auto is_nan(V values) {
  return values != values;  // NOLINT(misc-redundant-expression)
}

/// Bit i is set if lane i is.
template <typename T>
unsigned bits_of(Mask<T> mask) {
#ifdef __AVX2__
  if constexpr (sizeof(T) == 4) return _mm256_movemask_ps(reinterpret_cast<__m256>(mask));
  return _mm256_movemask_pd(reinterpret_cast<__m256d>(mask));
#elif defined(__SSE2__)
  if constexpr (sizeof(T) == 4) return _mm_movemask_ps(reinterpret_cast<__m128>(mask));
  return _mm_movemask_pd(reinterpret_cast<__m128d>(mask));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) bits |= mask[lane] & (1U << lane);
  return bits;
#endif
}

/// Its rounding depends on the instruction set.
template <typename T>
Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> c) {
#ifdef __AVX2__
  if constexpr (sizeof(T) == 4) {
    return _mm256_fmadd_ps(a, b, c);
  } else {
    return _mm256_fmadd_pd(a, b, c);
  }
#else
  return (a * b) + c;
#endif
}

/// The first `count` lanes, and zeros in the others.
template <typename T>
Vector<T> load_first(const T* values, int count) {
#ifdef __AVX2__
  const auto words = static_cast<std::int32_t>(count * (sizeof(T) / 4));
  const auto mask = reinterpret_cast<__m256i>(Mask<float>{0, 1, 2, 3, 4, 5, 6, 7} < words);
  return reinterpret_cast<Vector<T>>(
      _mm256_maskload_ps(reinterpret_cast<const float*>(values), mask));
#else
  Vector<T> vector{};
  for (int lane = 0; lane < kLanes<T>; ++lane) {
    if (lane < count) vector[lane] = values[lane];
  }
  return vector;
#endif
}

/// Channels [first, first + width) of a row, as `Count` vectors. Only a single one is partial.
template <typename T, int Count, bool Partial = false>
struct Tile {
  static constexpr int kCount = Count;

  std::int64_t first;
  int width;

  [[nodiscard]] Vector<T> load(const T* row, int v) const {
    if constexpr (Partial) return load_first(row + first, width);
    return ISOBATCH_ISA::load(row + first + (v * kLanes<T>));
  }

  void store(T* row, int v, Vector<T> vector) const {
    if constexpr (Partial) {
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        if (lane < width) row[first + lane] = vector[lane];
      }
    } else {
      ISOBATCH_ISA::store(row + first + (v * kLanes<T>), vector);
    }
  }
};

/// Covers channels [first, end) with tiles of `Most` vectors, then with ever narrower ones.
template <typename T, int Most, typename Body>
[[gnu::always_inline]] inline void for_each_tile(std::int64_t first, std::int64_t end,
                                                 const Body& body) {
  constexpr int kWidth = Most * kLanes<T>;
  for (; first + kWidth <= end; first += kWidth) body(Tile<T, Most>{first, kWidth});
  if (first == end) return;
  if constexpr (Most > 1) {
    for_each_tile<T, Most / 2>(first, end, body);
  } else {
    body(Tile<T, 1, true>{first, static_cast<int>(end - first)});
  }
}

}  // namespace isobatch::ops::ISOBATCH_ISA

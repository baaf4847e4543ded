#pragma once

#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "isobatch/core/dispatch.hpp"

/// The compilers' portable vectors, with intrinsics only where those have no equivalent.
namespace isobatch::ops::ISOBATCH_ISA {

template <typename T>
struct VectorTypes;
template <>
struct VectorTypes<float> {
  using Values = float __attribute__((vector_size(kVectorBytes)));
  using Bits = std::uint32_t __attribute__((vector_size(kVectorBytes)));
  using Integer = std::int32_t;
};
template <>
struct VectorTypes<double> {
  using Values = double __attribute__((vector_size(kVectorBytes)));
  using Bits = std::uint64_t __attribute__((vector_size(kVectorBytes)));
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

/// Lane i holds i.
template <typename T>
Mask<T> lane_numbers() {
  Mask<T> numbers{};
  for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

/// Lane i holds bit i.
template <typename T>
Mask<T> lane_bits() {
  return (Mask<T>{} + 1) << lane_numbers<T>();
}

/// Bit i is set if lane i is.
template <typename T>
unsigned bits_of(Mask<T> mask) {
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) return _mm512_movepi32_mask(reinterpret_cast<__m512i>(mask));
  return _mm512_movepi64_mask(reinterpret_cast<__m512i>(mask));
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) return _mm256_movemask_ps(reinterpret_cast<__m256>(mask));
  return _mm256_movemask_pd(reinterpret_cast<__m256d>(mask));
#elif defined(__SSE2__)
  if constexpr (sizeof(T) == 4) return _mm_movemask_ps(reinterpret_cast<__m128>(mask));
  return _mm_movemask_pd(reinterpret_cast<__m128d>(mask));
#elif defined(__aarch64__)
  const Mask<T> bits = mask & lane_bits<T>();
  if constexpr (sizeof(T) == 4) return vaddvq_u32(reinterpret_cast<uint32x4_t>(bits));
  return static_cast<unsigned>(vaddvq_u64(reinterpret_cast<uint64x2_t>(bits)));
#else
  unsigned bits = 0;
  for (int lane = 0; lane < kLanes<T>; ++lane) bits |= mask[lane] & (1U << lane);
  return bits;
#endif
}

/// Undoes `bits_of`.
template <typename T>
Mask<T> mask_of(unsigned bits) {
  return (lane_bits<T>() & static_cast<VectorTypes<T>::Integer>(bits)) != 0;
}

/// Its rounding depends on the instruction set.
template <typename T>
Vector<T> multiply_add(Vector<T> a, Vector<T> b, Vector<T> c) {
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) {
    return _mm512_fmadd_ps(a, b, c);
  } else {
    return _mm512_fmadd_pd(a, b, c);
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) {
    return _mm256_fmadd_ps(a, b, c);
  } else {
    return _mm256_fmadd_pd(a, b, c);
  }
#elif defined(__aarch64__)
  if constexpr (sizeof(T) == 4) {
    return vfmaq_f32(c, a, b);
  } else {
    return vfmaq_f64(c, a, b);
  }
#else
  return (a * b) + c;
#endif
}

/// The first `count` lanes, and zeros in the others.
template <typename T>
Vector<T> load_first(const T* values, int count) {
  [[maybe_unused]] const auto words = static_cast<std::int32_t>(count * (sizeof(T) / 4));
#ifdef __AVX512F__
  // NOLINTNEXTLINE(clang-analyzer-core.BitwiseShift): `count` is never negative.
  return reinterpret_cast<Vector<T>>(_mm512_maskz_loadu_ps((1U << words) - 1, values));
#elif defined(__AVX2__)
  const auto mask = reinterpret_cast<__m256i>(lane_numbers<float>() < words);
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

/// Stores the first `count` lanes, which are fewer than all.
template <typename T>
void store_first(T* values, Vector<T> vector, int count) {
#ifdef __AVX512F__
  // NOLINTNEXTLINE(clang-analyzer-core.BitwiseShift): as above.
  _mm512_mask_storeu_ps(values, (1U << (count * (sizeof(T) / 4))) - 1,
                        reinterpret_cast<__m512>(vector));
#else
  // AVX2 has a masked store too, but it is slow on AMD's processors.
  const auto* lanes = reinterpret_cast<const char*>(&vector);
#pragma GCC unroll 4
  for (int piece = kLanes<T> / 2; piece > 0; piece /= 2) {
    if ((count & piece) == 0) continue;
    std::memcpy(values, lanes, piece * sizeof(T));
    values += piece;
    lanes += piece * sizeof(T);
  }
#endif
}

/// Adds the upper half of the lanes to the lower, until one is left.
template <typename T, int Bytes = kVectorBytes, typename V>
T sum_of_lanes(V vector) {
  if constexpr (Bytes == 2 * sizeof(T)) {
    return vector[0] + vector[1];
  } else {
    typedef T Half __attribute__((vector_size(Bytes / 2)));  // NOLINT(modernize-use-using)
    Half low;
    Half high;
    std::memcpy(&low, &vector, sizeof(Half));
    std::memcpy(&high, reinterpret_cast<const char*>(&vector) + sizeof(Half), sizeof(Half));
    return sum_of_lanes<T, Bytes / 2>(low + high);
  }
}

/// As PyTorch's ReLU, it passes a NaN on.
template <typename V>
V rectified(V values) {
  return greater(V{}, values);
}

/// The gradient before a ReLU, from that of its result.
template <typename V>
V before_relu(V grad, V result) {
  return result <= 0 ? V{} : grad;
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
      store_first(row + first, vector, width);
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
  if (first >= end) return;
  if constexpr (Most > 1) {
    for_each_tile<T, Most / 2>(first, end, body);
  } else {
    body(Tile<T, 1, true>{first, static_cast<int>(end - first)});
  }
}

}  // namespace isobatch::ops::ISOBATCH_ISA

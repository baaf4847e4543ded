#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#include "isobatch/core/error.hpp"

namespace isobatch {

enum class DType : std::uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};

[[nodiscard]] std::int64_t item_size(DType dtype);
/// The name that NumPy and PyTorch use, such as "float32".
[[nodiscard]] std::string_view name_of(DType dtype);
[[nodiscard]] DType dtype_named(std::string_view name);

[[nodiscard]] constexpr bool is_integer(DType dtype) {
  return dtype >= DType::Int8 && dtype <= DType::UInt64;
}

[[nodiscard]] constexpr bool is_floating(DType dtype) {
  return dtype >= DType::Float16 && dtype <= DType::Float64;
}

/// Whether a field of this dtype can take per-graph offsets.
[[nodiscard]] constexpr bool can_offset(DType dtype) {
  return (is_integer(dtype) && dtype != DType::UInt64) || dtype == DType::Float32 ||
         dtype == DType::Float64;
}

/// Calls `visitor(T{})` with the C++ type of a dtype for which `can_offset` holds.
template <typename Visitor>
auto visit_offset_type(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::Int8: return visitor(std::int8_t{});
    case DType::Int16: return visitor(std::int16_t{});
    case DType::Int32: return visitor(std::int32_t{});
    case DType::Int64: return visitor(std::int64_t{});
    case DType::UInt8: return visitor(std::uint8_t{});
    case DType::UInt16: return visitor(std::uint16_t{});
    case DType::UInt32: return visitor(std::uint32_t{});
    case DType::Float32: return visitor(float{});
    case DType::Float64: return visitor(double{});
    default: fail(name_of(dtype), " values cannot take offsets");
  }
}

template <typename T>
[[nodiscard]] constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);
  if constexpr (std::is_same_v<T, bool>) {
    return DType::Bool;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DType::Float32 : DType::Float64;
  } else {
    constexpr auto first = static_cast<int>(std::is_signed_v<T> ? DType::Int8 : DType::UInt8);
    return static_cast<DType>(first + std::countr_zero(sizeof(T)));
  }
}

/// A pad value. Integers stay integers, because a double cannot hold every int64.
using Scalar = std::variant<std::int64_t, double>;
/// One element of any dtype, in the leading bytes.
using ElementBytes = std::array<std::byte, 16>;

/// Nothing if `dtype` cannot hold `value`. Floating-point dtypes may round, but not overflow.
[[nodiscard]] std::optional<ElementBytes> encode(const Scalar& value, DType dtype);
/// Repeats `pattern` over `out`. The last repeat may be cut short.
void fill_with(std::span<std::byte> out, std::span<const std::byte> pattern);
/// Repeats the first `size` bytes of `element` over `bytes`, which is a multiple of that.
void fill_with(std::byte* out, std::int64_t bytes, const ElementBytes& element, std::int64_t size);
[[nodiscard]] std::string to_string(const Scalar& value);

}  // namespace isobatch

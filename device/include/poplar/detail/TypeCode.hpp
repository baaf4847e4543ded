#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace poplar {

class half;

namespace detail {

/// The device's types, then those that only host values and plain fields can have.
enum class TypeCode : std::uint8_t {
  Bool,
  Char,
  SignedChar,
  UnsignedChar,
  Short,
  UnsignedShort,
  Int,
  UnsignedInt,
  LongLong,
  UnsignedLongLong,
  Quarter,
  Half,
  Float,
  Double,
  Unsupported,
};

template <TypeCode Code>
using CodeConstant = std::integral_constant<TypeCode, Code>;

/// Relies on the order above: by size, and signed before unsigned.
constexpr TypeCode integerCode(std::size_t bytes, bool isSigned) {
  return static_cast<TypeCode>(static_cast<int>(TypeCode::SignedChar) +
                               (2 * __builtin_ctzll(bytes)) + (isSigned ? 0 : 1));
}

template <typename T, typename = void>
struct CodeOf : CodeConstant<TypeCode::Unsupported> {};
template <typename T>
struct CodeOf<T, typename std::enable_if<std::is_integral<T>::value && sizeof(T) <= 8>::type>
    : CodeConstant<integerCode(sizeof(T), std::is_signed<T>::value)> {};
template <typename T>
struct CodeOf<T, typename std::enable_if<std::is_enum<T>::value>::type>
    : CodeOf<typename std::underlying_type<T>::type> {};
template <>
struct CodeOf<bool> : CodeConstant<TypeCode::Bool> {};
template <>
struct CodeOf<char> : CodeConstant<TypeCode::Char> {};
template <>
struct CodeOf<half> : CodeConstant<TypeCode::Half> {};
template <>
struct CodeOf<float> : CodeConstant<TypeCode::Float> {};
template <>
struct CodeOf<double> : CodeConstant<TypeCode::Double> {};

template <typename T>
constexpr TypeCode codeOf() {
  return CodeOf<typename std::remove_cv<T>::type>::value;
}

template <typename T>
using IfNumber = typename std::enable_if<codeOf<T>() != TypeCode::Unsupported>::type;

/// Borrowed numbers of any host type.
struct HostValues {
  template <typename T, typename = IfNumber<T>>
  HostValues(const T* first, std::size_t size) : code(codeOf<T>()), data(first), count(size) {}
  HostValues(TypeCode type, const void* first, std::size_t size)
      : code(type), data(first), count(size) {}

  TypeCode code;
  const void* data;
  std::size_t count;
};

}  // namespace detail
}  // namespace poplar

#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace poplar {

/// An IEEE 754 binary16 number. Arithmetic is done in float, and storing rounds to the nearest.
class half {
 public:
  half() = default;
  template <typename T, typename = typename std::enable_if<std::is_arithmetic<T>::value>::type>
  half(T value) : bits_(narrow(static_cast<float>(value))) {}

  operator float() const {
    const std::uint32_t sign = static_cast<std::uint32_t>(bits_ & 0x8000U) << 16;
    const std::uint32_t shifted = static_cast<std::uint32_t>(bits_ & 0x7FFFU) << 13;
    if (shifted >= 0x0F800000U) return floatOf(sign | shifted | 0x7F800000U);
    if (shifted >= 0x00800000U) return floatOf(sign | (shifted + kRebias));
    return floatOf(sign | bitsOf(floatOf(kOneHalf | (shifted >> 13)) - 0.5F));
  }

  half& operator+=(float other) { return *this = *this + other; }
  half& operator-=(float other) { return *this = *this - other; }
  half& operator*=(float other) { return *this = *this * other; }
  half& operator/=(float other) { return *this = *this / other; }

 private:
  // The difference of the exponents' biases, in a float's place.
  static constexpr std::uint32_t kRebias = (127U - 15U) << 23;
  // The floats from 0.5 up are spaced as the subnormal halves are.
  static constexpr std::uint32_t kOneHalf = 0x3F000000U;

  static std::uint32_t bitsOf(float value) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
  }
  static float floatOf(std::uint32_t bits) {
    float value = 0;
    std::memcpy(&value, &bits, sizeof value);
    return value;
  }
  static std::uint32_t narrowMagnitude(std::uint32_t bits) {
    if (bits > 0x7F800000U) return 0x7E00U;
    if (bits >= 0x47800000U) return 0x7C00U;
    if (bits < 0x38800000U) return bitsOf(floatOf(bits) + 0.5F) - kOneHalf;
    return (bits - kRebias + 0xFFFU + ((bits >> 13) & 1U)) >> 13;
  }
  static std::uint16_t narrow(float value) {
    const std::uint32_t bits = bitsOf(value);
    return static_cast<std::uint16_t>(((bits >> 16) & 0x8000U) |
                                      narrowMagnitude(bits & 0x7FFFFFFFU));
  }

  std::uint16_t bits_;
};

}  // namespace poplar

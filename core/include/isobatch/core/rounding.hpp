#pragma once

#include <concepts>
#include <type_traits>

namespace isobatch {

/// The number of steps that cover `count`, which is not negative.
template <std::integral T>
[[nodiscard]] constexpr T divide_up(T count, std::type_identity_t<T> step) {
  return (count + step - 1) / step;
}

}  // namespace isobatch

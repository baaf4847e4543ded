#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace isobatch {

inline void write_mask(std::byte* out, std::int64_t real, std::int64_t total) {
  std::memset(out, 1, real);
  std::memset(out + real, 0, total - real);
}

/// out[j * stride] = first + step * (j * width / count), without a division for each j.
template <typename T>
void spread(T* out, std::int64_t stride, std::int64_t count, std::int64_t first, std::int64_t width,
            std::int64_t step = 1) {
  const std::int64_t whole = width / count;
  const std::int64_t fraction = width % count;
  std::int64_t remainder = 0;
  for (std::int64_t j = 0; j < count; ++j) {
    out[j * stride] = static_cast<T>(first);
    remainder += fraction;
    const bool carry = remainder >= count;
    remainder -= carry ? count : 0;
    first += (whole + (carry ? 1 : 0)) * step;
  }
}

/// The share of `spare` rows that a padding graph gets: later ones take the remainder.
inline std::int64_t spare_share(std::int64_t spare, std::int64_t slot, std::int64_t slots) {
  return (spare / slots) + (slot >= slots - (spare % slots) ? 1 : 0);
}

}  // namespace isobatch

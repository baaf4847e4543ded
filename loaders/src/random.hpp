#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

namespace isobatch {

/// SplitMix64. The standard distributions differ between libraries, and plans must not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits() {
    std::uint64_t mixed = state_ += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 30U)) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ (mixed >> 27U)) * 0x94d049bb133111eb;
    return mixed ^ (mixed >> 31U);
  }

  /// In [0, bound), for a bound of at least 1.
  std::int64_t below(std::int64_t bound) {
    return static_cast<std::int64_t>((__uint128_t{bits()} * static_cast<std::uint64_t>(bound)) >>
                                     64U);
  }

  /// In [0, 1).
  double fraction() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }

  /// Shuffles the rows of a row-major table.
  void shuffle(std::span<std::int64_t> table, std::int64_t width = 1) {
    const std::int64_t rows = std::ssize(table) / width;
    std::array<std::int64_t*, 32> partners{};
    for (std::int64_t first = 0; first < rows; first += std::ssize(partners)) {
      const std::int64_t count = std::min(std::ssize(partners), rows - first);
      for (std::int64_t i = 0; i < count; ++i) {
        partners[i] = &table[below(first + i + 1) * width];
        __builtin_prefetch(partners[i]);
        __builtin_prefetch(partners[i] + width - 1);
      }
      for (std::int64_t i = 0; i < count; ++i) {
        std::int64_t* row = &table[(first + i) * width];
        for (std::int64_t k = 0; k < width; ++k) std::swap(row[k], partners[i][k]);
      }
    }
  }

 private:
  std::uint64_t state_;
};

}  // namespace isobatch

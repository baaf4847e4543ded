#pragma once

#include <cstdint>

namespace isobatch::ops::ISOBATCH_ISA {

/// Batcher's merge exchange: ordering each pair `(i, j)` in turn sorts `count` values.
template <typename Exchange>
void for_each_comparator(int count, const Exchange& exchange) {
  int top = 1;
  while (2 * top < count) top *= 2;
  for (int width = top; width > 0; width /= 2) {
    int gap = width;
    int phase = 0;
    for (int span = top; gap > 0; span /= 2) {
      for (int block = phase; block + gap < count; block += 2 * width) {
        const int end = block + width < count - gap ? block + width : count - gap;
        for (int i = block; i < end; ++i) exchange(i, i + gap);
      }
      gap = span - width;
      phase = width;
    }
  }
}

/// The networks for few values as lists, because the loops above then cost more than the work.
class SmallNetworks {
 public:
  static constexpr int kLargest = 64;

  struct Pair {
    std::uint8_t low;
    std::uint8_t high;
  };

  SmallNetworks() {
    Pair* next = pairs_;
    for (int count = 0; count <= kLargest; ++count) {
      starts_[count] = next;
      for_each_comparator(count, [&](int i, int j) {
        *next++ = {static_cast<std::uint8_t>(i), static_cast<std::uint8_t>(j)};
      });
    }
    starts_[kLargest + 1] = next;
  }

  [[nodiscard]] const Pair* begin(int count) const { return starts_[count]; }
  [[nodiscard]] const Pair* end(int count) const { return starts_[count + 1]; }

 private:
  static constexpr int kPairsOfLargest = 543;

  // NOLINTBEGIN(modernize-avoid-c-arrays)
  Pair pairs_[kLargest * kPairsOfLargest];
  const Pair* starts_[kLargest + 2];
  // NOLINTEND(modernize-avoid-c-arrays)
};

}  // namespace isobatch::ops::ISOBATCH_ISA

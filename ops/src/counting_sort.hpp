#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "operands.hpp"

namespace isobatch::ops {

/// Writes `item_at(i)` for i in [0, count) to `out`, ordered by `key_of(item)` and otherwise as
/// they come. Keys lie in [0, limit). Returns where each key's items begin, and then their end.
template <typename Item, typename Source, typename Key>
Scratch<std::int64_t> counting_sort(std::int64_t count, const Source& item_at, std::int64_t limit,
                                    const Key& key_of, Item* out) {
  Scratch<std::int64_t> offsets(limit + 2);
  std::int64_t* const next = offsets.data() + 1;
  std::fill_n(offsets.data(), limit + 2, 0);
  for (std::int64_t i = 0; i < count; ++i) ++next[key_of(item_at(i)) + 1];
  std::partial_sum(next, next + limit + 1, next);
  for (std::int64_t i = 0; i < count; ++i) {
    const Item item = item_at(i);
    out[next[key_of(item)]++] = item;
  }
  return offsets;
}

}  // namespace isobatch::ops

#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "blocks.hpp"

namespace poplar::detail {

inline constexpr std::uint32_t kUnmapped = UINT32_MAX;

/// The tile of each element of one variable, as intervals. Assignments are only logged, and sorted
/// out together when the map is next read: so even reading it is not thread-safe.
class TileMap {
 public:
  /// Up to `end`, from the end of the range before.
  struct Range {
    std::uint32_t end;
    std::uint32_t tile;
  };

  explicit TileMap(std::uint32_t size) {
    if (size > 0) ranges_.push_back({size, kUnmapped});
  }

  void assign(const Block& block, std::uint32_t tile) { log_.push_back({block, tile}); }

  [[nodiscard]] const std::vector<Range>& ranges() const {
    if (!log_.empty()) settle();
    return ranges_;
  }

  /// Calls `visit(tile, count)` for the block's elements, in order. It costs a step for each range
  /// that they enter, however many intervals lie in that range.
  template <typename Visit>
  void walk(const Block& block, const Visit& visit) const {
    const Range* range = ranges().data();
    for (std::size_t i = 0; i < block.count;) {
      std::size_t position = block.start(i);
      const std::size_t end = position + block.length;
      range = find(position, range);
      if (end <= range->end) {
        const std::size_t left = block.count - i;
        const std::size_t within =
            block.stride == 0 ? left : std::min(left, ((range->end - end) / block.stride) + 1);
        visit(range->tile, within * block.length);
        i += within;
        continue;
      }
      for (; range->end < end; position = range++->end) visit(range->tile, range->end - position);
      visit(range->tile, end - position);
      ++i;
    }
  }

 private:
  struct Assignment {
    Block block;
    std::uint32_t tile;
  };

  [[nodiscard]] const Range* find(std::size_t position, const Range* last) const {
    if (position >= last->end && position < last[1].end) return last + 1;
    return &*std::ranges::upper_bound(ranges_, position, {}, &Range::end);
  }
  void settle() const;

  mutable std::vector<Range> ranges_;
  mutable std::vector<Assignment> log_;
};

}  // namespace poplar::detail

#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

namespace poplar::detail {

/// `count` intervals of a variable, each of `length` elements and `stride` after the one before.
/// A column of a matrix is one block, and so is a broadcast row. No block is empty.
struct Block {
  std::uint32_t variable = 0;
  std::uint32_t offset = 0;
  std::uint32_t length = 0;
  std::uint32_t count = 1;
  /// 0 if `count` is 1.
  std::uint32_t stride = 0;

  [[nodiscard]] std::size_t size() const { return std::size_t{length} * count; }
  [[nodiscard]] std::size_t start(std::size_t interval) const {
    return offset + (interval * stride);
  }
  [[nodiscard]] std::size_t end() const { return start(count - 1) + length; }

  // NOLINTNEXTLINE(modernize-use-nullptr): the comparison with 0 is the compiler's.
  auto operator<=>(const Block&) const = default;
};

/// Elements in the order of a flattened tensor.
using Blocks = std::vector<Block>;
using BlockSpan = std::span<const Block>;

[[nodiscard]] std::size_t count_elements(BlockSpan blocks);
[[nodiscard]] inline bool is_contiguous(BlockSpan blocks) {
  return blocks.empty() || (blocks.size() == 1 && blocks[0].count == 1);
}
/// Whether an element appears twice.
[[nodiscard]] bool has_aliases(BlockSpan blocks);

/// A set of elements, at one bit each.
class ElementSet {
 public:
  /// False if one of them was in the set already, or is in the block twice.
  bool insert(const Block& block);
  void erase(const Block& block);
  [[nodiscard]] bool intersects(const Block& block) const;
  [[nodiscard]] bool contains(const Block& block) const;

 private:
  std::unordered_map<std::uint32_t, std::vector<std::uint64_t>> bits_;
};

}  // namespace poplar::detail

#include "blocks.hpp"

#include <algorithm>

#include "isobatch/core/rounding.hpp"

namespace poplar::detail {
namespace {

constexpr std::size_t kWordBits = 64;

/// Calls `visit(word, mask)` for the block's bits. An interval that is repeated is visited once.
template <typename Visit>
void for_each_word(const Block& block, const Visit& visit) {
  const std::size_t intervals = block.stride == 0 ? 1 : block.count;
  for (std::size_t i = 0; i < intervals; ++i) {
    const std::size_t end = block.start(i) + block.length;
    for (std::size_t bit = block.start(i); bit < end;) {
      const std::size_t bits = std::min(kWordBits - (bit % kWordBits), end - bit);
      visit(bit / kWordBits, (~std::uint64_t{0} >> (kWordBits - bits)) << (bit % kWordBits));
      bit += bits;
    }
  }
}

bool overlaps_itself(const Block& block) { return block.count > 1 && block.stride < block.length; }

}  // namespace

std::size_t count_elements(BlockSpan blocks) {
  std::size_t count = 0;
  for (const Block& block : blocks) count += block.size();
  return count;
}

bool has_aliases(BlockSpan blocks) {
  if (blocks.size() == 1) return overlaps_itself(blocks[0]);
  ElementSet seen;
  return !std::ranges::all_of(blocks, [&](const Block& block) { return seen.insert(block); });
}

bool ElementSet::insert(const Block& block) {
  auto& words = bits_[block.variable];
  words.resize(std::max(words.size(), isobatch::divide_up(block.end(), kWordBits)));
  std::uint64_t repeated = 0;
  for_each_word(block, [&](std::size_t word, std::uint64_t mask) {
    repeated |= words[word] & mask;
    words[word] |= mask;
  });
  return repeated == 0 && !overlaps_itself(block);
}

void ElementSet::erase(const Block& block) {
  auto& words = bits_[block.variable];
  for_each_word(block, [&](std::size_t word, std::uint64_t mask) {
    if (word < words.size()) words[word] &= ~mask;
  });
}

bool ElementSet::intersects(const Block& block) const {
  const auto found = bits_.find(block.variable);
  if (found == bits_.end()) return false;
  std::uint64_t shared = 0;
  for_each_word(block, [&](std::size_t word, std::uint64_t mask) {
    if (word < found->second.size()) shared |= found->second[word] & mask;
  });
  return shared != 0;
}

bool ElementSet::contains(const Block& block) const {
  const auto found = bits_.find(block.variable);
  if (found == bits_.end() || block.end() > found->second.size() * kWordBits) return false;
  std::uint64_t missing = 0;
  for_each_word(
      block, [&](std::size_t word, std::uint64_t mask) { missing |= ~found->second[word] & mask; });
  return missing == 0;
}

}  // namespace poplar::detail

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "kernels/rank_kernels.hpp"

namespace isobatch::ops {

/// Picks the smallest of some items, by key and then by a tie-breaker. Reuse one in a loop.
class Smallest {
 public:
  /// Makes room for `count` items, for the caller to fill in. No key may be NaN, and no two items
  /// may be equal in both.
  void reset(std::int64_t count) {
    count_ = count;
    if (count <= std::ssize(keys_)) return;
    keys_.resize(count);
    ties_.resize(count);
    picked_.resize(count);
  }
  [[nodiscard]] double* keys() { return keys_.data(); }
  [[nodiscard]] double* ties() { return ties_.data(); }

  /// The positions of at most `most` items, in ascending order.
  std::span<const std::int64_t> pick(std::int64_t most) {
    most = std::min(most, count_);
    if (count_ <= kMostRanked) {
      rank_(keys_.data(), ties_.data(), static_cast<int>(count_), ranks_.data());
      for (std::int64_t i = 0; i < count_; ++i) picked_[ranks_[i]] = i;
    } else {
      sort_many(most);
    }
    return {picked_.data(), static_cast<std::size_t>(most)};
  }

 private:
  void sort_many(std::int64_t most) {
    using Item = std::pair<double, std::int64_t>;
    const auto precedes = [this](const Item& a, const Item& b) {
      return a.first != b.first ? a.first < b.first : ties_[a.second] < ties_[b.second];
    };
    items_.resize(count_);
    for (std::int64_t i = 0; i < count_; ++i) items_[i] = {keys_[i], i};
    const auto end = items_.begin() + most;
    if (most * kMostRanked < count_) {
      std::partial_sort(items_.begin(), end, items_.end(), precedes);
    } else {
      std::nth_element(items_.begin(), end, items_.end(), precedes);
      std::sort(items_.begin(), end, precedes);
    }
    for (std::int64_t i = 0; i < most; ++i) picked_[i] = items_[i].second;
  }

  decltype(RankKernels::rank) rank_ = kernels<RankKernels>().rank;
  std::int64_t count_ = 0;
  std::vector<double> keys_ = std::vector<double>(kMostRanked);
  std::vector<double> ties_ = std::vector<double>(kMostRanked);
  std::vector<std::int64_t> picked_ = std::vector<std::int64_t>(kMostRanked);
  std::array<std::int64_t, kMostRanked> ranks_{};
  std::vector<std::pair<double, std::int64_t>> items_;
};

}  // namespace isobatch::ops

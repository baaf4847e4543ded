#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/search_kernels.hpp"

namespace isobatch::ops {

/// In fewer dimensions, neighbours are too close for the rounding of dot products.
inline constexpr std::int64_t kLeastForDotProducts = 16;

/// A k-d tree over some rows of an array. Few points make a single leaf: a brute-force search.
template <typename T>
class PointTree {
 public:
  PointTree() = default;
  /// `ids` are the rows, whose coordinates must be finite. Of identical points, only the first
  /// `most_wanted` are sure to be found.
  PointTree(const T* points, std::int64_t dimensions, std::vector<std::int32_t> ids,
            std::int64_t most_wanted);

  /// All the rows, in an order in which neighbours are mostly close in space.
  [[nodiscard]] std::span<const std::int32_t> ids() const { return ids_; }
  [[nodiscard]] std::int64_t size() const { return std::ssize(ids_); }
  [[nodiscard]] TreeView<T> view() const {
    return {blocks_.data(), ids_.data(), nodes_.data(),
            boxes_.data(),  dimensions_, squared_norms_.empty() ? nullptr : squared_norms_.data(),
            centre_.data()};
  }

 private:
  class Builder;

  /// Fills `centre_` and `squared_norms_`, unless the points are too far apart for dot products.
  void find_norms(const T* points);

  std::int64_t dimensions_ = 0;
  std::vector<std::int32_t> ids_;
  std::vector<T> blocks_;
  std::vector<TreeNode> nodes_;
  std::vector<T> boxes_;
  std::vector<T> centre_;
  std::vector<T> squared_norms_;
};

}  // namespace isobatch::ops

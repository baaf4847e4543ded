#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace isobatch {

/// Keeps borrowed memory alive.
using Owner = std::shared_ptr<const void>;

/// The most rows that a table may have in one dimension. Sums of sizes then cannot overflow.
inline constexpr std::int64_t kMaxRows = std::int64_t{1} << 48;

/// Where each graph's rows begin: graph g has rows [begin(g), begin(g + 1)). Cheap to copy.
class Offsets {
 public:
  Offsets() = default;

  static Offsets from_sizes(std::span<const std::int64_t> sizes);
  /// Every graph has `size` rows. Takes no memory.
  static Offsets uniform(std::int64_t num_graphs, std::int64_t size);
  /// Reads `bounds` in place: one entry more than there are graphs, from 0, never decreasing.
  static Offsets view(std::span<const std::int64_t> bounds, Owner owner);
  static Offsets concat(std::span<const Offsets> parts);

  [[nodiscard]] std::int64_t num_graphs() const { return num_graphs_; }
  [[nodiscard]] std::int64_t begin(std::int64_t graph) const {
    return bounds_ != nullptr ? bounds_[graph] - base_ : graph * step_;
  }
  [[nodiscard]] std::int64_t size(std::int64_t graph) const {
    return bounds_ != nullptr ? bounds_[graph + 1] - bounds_[graph] : step_;
  }
  [[nodiscard]] std::int64_t total() const { return begin(num_graphs_); }
  [[nodiscard]] std::int64_t largest() const;

  [[nodiscard]] Offsets take(std::span<const std::int64_t> graphs) const;
  /// The graphs [first, last). Takes no memory.
  [[nodiscard]] Offsets slice(std::int64_t first, std::int64_t last) const;
  /// The first graph whose size differs in `other`, which has as many graphs.
  [[nodiscard]] std::optional<std::int64_t> first_difference(const Offsets& other) const;

 private:
  const std::int64_t* bounds_ = nullptr;
  /// What `bounds_` starts at, in a slice.
  std::int64_t base_ = 0;
  std::int64_t step_ = 0;
  std::int64_t num_graphs_ = 0;
  Owner owner_;
};

/// Throws `std::out_of_range` unless every entry is in [0, num_graphs).
void check_graph_indices(std::span<const std::int64_t> graphs, std::int64_t num_graphs);

}  // namespace isobatch

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "packing_kernels.hpp"

namespace isobatch {

/// The graphs that are still to be packed: a window that can be searched, and a queue behind it.
/// A graph is a row of its index and then its sizes.
class PackingWindow {
 public:
  using Row = const std::int64_t*;

  /// `rows` must outlive the window.
  PackingWindow(std::span<const std::int64_t> rows, int dimensions)
      : dimensions_(dimensions), queue_(rows), sizes_(dimensions * kWindow) {
    for (int slot = 0; slot < kWindow; ++slot) refill(slot);
  }

  [[nodiscard]] const float* sizes() const { return sizes_.data(); }
  /// Null for an empty slot.
  [[nodiscard]] Row at(int slot) const { return slots_[slot]; }

  /// Removes a graph, and moves the next of the queue into its slot.
  Row take(int slot) {
    const Row row = slots_[slot];
    refill(slot);
    return row;
  }

  /// Puts a graph at the front of the queue. It enters the window with the next `take`.
  void give_back(Row row) { returned_.push_back(row); }

  /// Fills any empty slots with graphs that were given back.
  void settle() {
    for (int slot = 0; slot < kWindow && !returned_.empty() && queue_.empty(); ++slot) {
      if (slots_[slot] == nullptr) refill(slot);
    }
  }

  /// The slots in turn, skipping empty ones, so that every graph is offered once a round. -1 if
  /// the window is empty.
  int next_slot() {
    for (int tried = 0; tried < kWindow; ++tried) {
      cursor_ = (cursor_ + 1) % kWindow;
      if (slots_[cursor_] != nullptr) return static_cast<int>(cursor_);
    }
    return -1;
  }

  /// Keeps a slot out of searches, or lets it in again.
  void hide(int slot) { sizes_[slot] = kInfinity; }
  void show(int slot) { sizes_[slot] = static_cast<float>(slots_[slot][1]); }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  void refill(int slot) {
    Row row = nullptr;
    if (!returned_.empty()) {
      row = returned_.back();
      returned_.pop_back();
    } else if (!queue_.empty()) {
      row = queue_.data();
      queue_ = queue_.subspan(1 + dimensions_);
    }
    slots_[slot] = row;
    for (int d = 0; d < dimensions_; ++d) {
      sizes_[(d * kWindow) + slot] = row != nullptr ? static_cast<float>(row[1 + d]) : kInfinity;
    }
  }

  int dimensions_;
  std::span<const std::int64_t> queue_;
  std::vector<Row> returned_;
  std::array<Row, kWindow> slots_{};
  std::vector<float> sizes_;
  unsigned cursor_ = kWindow - 1;
};

}  // namespace isobatch

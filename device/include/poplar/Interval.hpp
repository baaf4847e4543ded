#pragma once

#include <cstddef>

namespace poplar {

/// The positions from `begin` up to, but without, `end`.
class Interval {
 public:
  Interval() = default;
  Interval(std::size_t first, std::size_t last) : begin_(first), end_(last) {}

  std::size_t begin() const { return begin_; }
  std::size_t end() const { return end_; }
  std::size_t size() const { return end_ - begin_; }

  bool operator==(const Interval& other) const {
    return begin_ == other.begin_ && end_ == other.end_;
  }
  bool operator!=(const Interval& other) const { return !(*this == other); }

 private:
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace poplar

#pragma once

#include <bit>

#include "arguments.hpp"

// A stable sort over any number of tiles, on which all operators that order rows are built.
namespace isobatch::device {

enum class Order : std::uint8_t {
  /// NaN comes last.
  Ascending,
  /// NaN comes first.
  Descending,
  /// Ascending, but for NaN.
  NanFirst
};

/// An unsigned number that orders as the float does. No number has 0 or `UINT_MAX`, which are
/// NaN's.
inline unsigned key_of(float value) {
  const auto bits = std::bit_cast<unsigned>(value == 0 ? 0.0F : value);
  return (bits >> 31) != 0 ? ~bits : bits | (1U << 31);
}
inline float value_of(unsigned key) {
  return std::bit_cast<float>((key >> 31) != 0 ? key & ~(1U << 31) : ~key);
}

/// Each is `UNSIGNED_INT` and [lines, length], in sorted order. They are strided views.
struct Sorted {
  Tensor segments;
  /// Of `FLOAT` values that ascend, their `key_of`.
  Tensor keys;
  /// Where each element was.
  Tensor positions;
};

/// Sorts each line of `values`, which is [lines, length] and `FLOAT`, `INT` or `LONGLONG`. If there
/// are `segments`, which is [length] and not for `LONGLONG`, they decide first.
[[nodiscard]] Sorted sort_lines(const Builder& op, const Tensor& values, const Tensor& segments,
                                Order order);

/// A sort by segment, with where each segment lies in the result.
struct SortedSegments : Sorted {
  /// [segments, 2], as `range_of` reads it.
  Tensor ranges;
};

[[nodiscard]] SortedSegments sort_segments(const Builder& op, const Tensor& values,
                                           const Segments& segments, Order order);

/// A row of `ranges` has the end and the inverted beginning, so that one maximum finds both.
inline Interval range_of(const In<unsigned>& row) {
  return row[0] == 0 ? Interval(0, 0) : Interval(~row[1], row[0]);
}

/// A view as a tensor of its own, which later steps read in few pieces.
[[nodiscard]] Tensor compacted(const Builder& op, const Tensor& view);

}  // namespace isobatch::device

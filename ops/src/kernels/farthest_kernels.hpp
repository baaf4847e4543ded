#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// Points and boxes are stored in blocks of this many, as [coordinates, kSampleBlock].
inline constexpr int kSampleBlock = 32;

/// The distance of a point that is taken, and of a position that holds nothing.
inline constexpr int kTaken = -1;

/// One graph's points, in buckets of points that are close together. A bucket is some whole blocks,
/// within which the rows ascend.
template <typename T>
struct Buckets {
  std::int64_t count;
  std::int64_t dimensions;
  /// Bucket b is the positions from `offsets[b]` up to `offsets[b + 1]`.
  const std::int64_t* offsets;
  const T* blocks;
  /// The row at each position.
  const std::int32_t* rows;
  /// Blocks of buckets, with the lowest corner's coordinates before the highest's.
  const T* boxes;
  /// For each position, the squared distance to the nearest sample: at first, infinity.
  T* distances;
  /// The largest of each bucket's distances, up to the end of a block.
  T* largest;
};

template <typename T>
struct FarthestKernels {
  template <Isa>
  static FarthestKernels compiled_for();

  /// Takes the point at position `first`, and then the farthest ones, and writes their rows.
  /// Returns how many: fewer than `count` only if all that are left coincide with a sample.
  std::int64_t (*sample)(const Buckets<T>& buckets, std::int64_t first, std::int64_t count,
                         std::int64_t* out);
};

}  // namespace isobatch::ops

#pragma once

#include <cstdint>
#include <utility>

#include "isobatch/core/array.hpp"

/// Operators on batches of graphs. These rules hold for all of them:
///
/// - Values are float16, bfloat16, float32 or float64. The 16-bit types are computed in float32.
///   Indices are int32 or int64. Inputs may have any strides; results are row-major.
/// - A bad index throws `std::out_of_range` and any other bad argument `std::invalid_argument`.
/// - No result depends on the number of threads, and a segment's on no other segment.
/// - `f_backward(grad, ...)` takes the gradient of `f`'s result, then `f`'s own arguments. Each
///   gradient that it returns has the shape and dtype of its input.
namespace isobatch::ops {

/// Says which segment each row of an array belongs to.
struct Segments {
  /// Row i is in segment `index[i]`. The index need not be sorted.
  static Segments by_index(ArrayView index, std::int64_t count) {
    return {std::move(index), count, false};
  }
  /// Segment s is the rows from `ptr[s]` up to `ptr[s + 1]`. Other rows are in none.
  static Segments by_ptr(ArrayView ptr) {
    const std::int64_t count = ptr.shape.empty() ? 0 : ptr.shape.front() - 1;
    return {std::move(ptr), count, true};
  }

  ArrayView values;
  std::int64_t count = 0;
  bool is_ptr = false;
};

/// Edge e leads from row `source[e]` of the input to row `target[e]` of the result.
struct Edges {
  ArrayView source;
  ArrayView target;
  std::int64_t num_targets = 0;
};

}  // namespace isobatch::ops

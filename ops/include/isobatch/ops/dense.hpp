#pragma once

#include <cstdint>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// The `k` rows of each segment with the largest last channel, in descending order, then zeros:
/// [rows, channels] to [segments, k, channels]. NaN is the largest, and ties keep their order.
[[nodiscard]] Array sort_pool(const ArrayView& x, const Segments& segments, std::int64_t k);
[[nodiscard]] Array sort_pool_backward(const ArrayView& grad, const ArrayView& x,
                                       const Segments& segments, std::int64_t k);

struct DenseBatch {
  /// [segments, slots, channels].
  Array values;
  /// [segments, slots], true where a slot holds a row.
  Array mask;
};

/// The first `slots` rows of each segment, then `fill_value`. `x` may have any dtype.
[[nodiscard]] DenseBatch dense_batch(const ArrayView& x, const Segments& segments,
                                     std::int64_t slots, const Scalar& fill_value = 0.0);
/// The values of `x` are not read.
[[nodiscard]] Array dense_batch_backward(const ArrayView& grad, const ArrayView& x,
                                         const Segments& segments, std::int64_t slots);

}  // namespace isobatch::ops

#pragma once

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// The softmax of [rows, channels] over each segment's rows. A row of no segment gets 0.
[[nodiscard]] Array segment_softmax(const ArrayView& x, const Segments& segments);
[[nodiscard]] Array segment_softmax_backward(const ArrayView& grad, const ArrayView& x,
                                             const Segments& segments);

}  // namespace isobatch::ops

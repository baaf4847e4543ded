#pragma once

#include "isobatch/device/segments.hpp"

namespace isobatch::device {

/// For each row of the matrix `keys`, its columns in sorted order, as `INT`. NaN is the largest,
/// and ties keep their order. Keys may also be `INT` or `LONGLONG`.
[[nodiscard]] poplar::Tensor sort_order(poplar::Graph& graph, const poplar::Tensor& keys,
                                        bool descending, poplar::program::Sequence& prog,
                                        const poplar::DebugContext& name = {});

}  // namespace isobatch::device

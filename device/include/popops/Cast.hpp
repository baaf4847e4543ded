#pragma once

#include "popops/codelets.hpp"

namespace popops {

/// A new tensor. Integers wrap; a float that becomes an integer is truncated and saturates, and NaN
/// becomes 0.
poplar::Tensor cast(poplar::Graph& graph, const poplar::Tensor& src, const poplar::Type& dstType,
                    poplar::program::Sequence& prog, const poplar::DebugContext& debugContext = {});

}  // namespace popops

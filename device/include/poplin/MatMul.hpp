#pragma once

#include "poplin/codelets.hpp"

namespace poplin {

/// Accepted for compatibility: planning is too quick to need a cache.
class PlanningCache {};
namespace matmul {
using poplin::PlanningCache;
}  // namespace matmul

/// [m, k] times [k, n], both `FLOAT` or both `HALF`, summed in float. The options are
/// `availableMemoryProportion`, and `partialsType` and `fullyConnectedPass`, which have no effect.
poplar::Tensor matMul(poplar::Graph& graph, const poplar::Tensor& A, const poplar::Tensor& B,
                      poplar::program::Sequence& prog, const poplar::Type& outputType,
                      const poplar::DebugContext& debugContext = {},
                      const poplar::OptionFlags& options = {}, PlanningCache* cache = nullptr);
poplar::Tensor matMul(poplar::Graph& graph, const poplar::Tensor& A, const poplar::Tensor& B,
                      poplar::program::Sequence& prog,
                      const poplar::DebugContext& debugContext = {},
                      const poplar::OptionFlags& options = {}, PlanningCache* cache = nullptr);
/// [groups, m, k] times [groups, k, n].
poplar::Tensor matMulGrouped(poplar::Graph& graph, const poplar::Tensor& A, const poplar::Tensor& B,
                             poplar::program::Sequence& prog, const poplar::Type& outputType,
                             const poplar::DebugContext& debugContext = {},
                             const poplar::OptionFlags& options = {},
                             PlanningCache* cache = nullptr);

}  // namespace poplin

#pragma once

#include <cstdint>
#include <vector>

#include "popops/codelets.hpp"

namespace popops {

/// `MIN` and `MAX` pass NaN on. `LOG_ADD` is the logarithm of the sum of the exponentials.
enum class Operation : std::uint8_t {
  ADD,
  MUL,
  MIN,
  MAX,
  LOGICAL_AND,
  LOGICAL_OR,
  SQUARE_ADD,
  LOG_ADD,
};

struct ReduceParams {
  ReduceParams(Operation operation = Operation::ADD) : op(operation) {}

  Operation op;
};

/// Removes the dimensions `dims`. Floats and halves are reduced in float, and others in `outType`.
/// Reducing nothing gives the operation's identity. The one option, `accumType.interTile`, has no
/// effect.
poplar::Tensor reduce(poplar::Graph& graph, const poplar::Tensor& in, const poplar::Type& outType,
                      const std::vector<std::size_t>& dims, ReduceParams params,
                      poplar::program::Sequence& prog,
                      const poplar::DebugContext& debugContext = {},
                      const poplar::OptionFlags& options = {});
poplar::Tensor reduce(poplar::Graph& graph, const poplar::Tensor& in,
                      const std::vector<std::size_t>& dims, ReduceParams params,
                      poplar::program::Sequence& prog,
                      const poplar::DebugContext& debugContext = {},
                      const poplar::OptionFlags& options = {});

}  // namespace popops

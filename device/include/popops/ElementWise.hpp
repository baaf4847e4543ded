#pragma once

#include <cstdint>

#include "popops/codelets.hpp"

// Operands have one type: `FLOAT`, `HALF`, `BOOL`, or an integer of 32 or 64 bits. Their shapes
// broadcast as in NumPy. Halves are computed in float, and integers wrap. There are no options.
namespace popops {
namespace expr {

enum class UnaryOpType : std::uint8_t {
  // For all numbers.
  ABSOLUTE,
  NEGATE,
  RELU,
  SIGNUM,
  SQUARE,
  // For floating-point types. `ROUND` takes halves away from zero.
  CEIL,
  COS,
  ERF,
  EXPONENT,
  EXPONENT_MINUS_ONE,
  FLOOR,
  INVERSE,
  LOGARITHM,
  LOGARITHM_ONE_PLUS,
  ROUND,
  RSQRT,
  SIGMOID,
  SIN,
  SQRT,
  TANH,
  // From floating-point types to `BOOL`.
  IS_FINITE,
  IS_INF,
  IS_NAN,
  // For `BOOL`.
  LOGICAL_NOT,
};

enum class BinaryOpType : std::uint8_t {
  // For all numbers. Extremes pass NaN on. Integers divide towards zero; by zero, the run fails.
  ADD,
  DIVIDE,
  MAXIMUM,
  MINIMUM,
  MULTIPLY,
  REMAINDER,
  SUBTRACT,
  // For floating-point types.
  ATAN2,
  POWER,
  // From any type to `BOOL`.
  EQUAL,
  GREATER_THAN,
  GREATER_THAN_EQUAL,
  LESS_THAN,
  LESS_THAN_EQUAL,
  NOT_EQUAL,
  // For `BOOL`.
  LOGICAL_AND,
  LOGICAL_OR,
};

}  // namespace expr

poplar::Tensor map(poplar::Graph& graph, expr::UnaryOpType op, const poplar::Tensor& t,
                   poplar::program::Sequence& prog, const poplar::DebugContext& debugContext = {},
                   const poplar::OptionFlags& options = {});
poplar::Tensor map(poplar::Graph& graph, expr::BinaryOpType op, const poplar::Tensor& a,
                   const poplar::Tensor& b, poplar::program::Sequence& prog,
                   const poplar::DebugContext& debugContext = {},
                   const poplar::OptionFlags& options = {});
/// The result must have the type and shape of `a`, which may overlap `b`.
void mapInPlace(poplar::Graph& graph, expr::BinaryOpType op, const poplar::Tensor& a,
                const poplar::Tensor& b, poplar::program::Sequence& prog,
                const poplar::DebugContext& debugContext = {},
                const poplar::OptionFlags& options = {});
/// `a` where the `BOOL` tensor `condition` is true, and `b` elsewhere. They may have any one type.
poplar::Tensor select(poplar::Graph& graph, const poplar::Tensor& a, const poplar::Tensor& b,
                      const poplar::Tensor& condition, poplar::program::Sequence& prog,
                      const poplar::DebugContext& debugContext = {},
                      const poplar::OptionFlags& options = {});

inline poplar::Tensor add(poplar::Graph& graph, const poplar::Tensor& a, const poplar::Tensor& b,
                          poplar::program::Sequence& prog,
                          const poplar::DebugContext& debugContext = {},
                          const poplar::OptionFlags& options = {}) {
  return map(graph, expr::BinaryOpType::ADD, a, b, prog, debugContext, options);
}
inline void addInPlace(poplar::Graph& graph, const poplar::Tensor& a, const poplar::Tensor& b,
                       poplar::program::Sequence& prog,
                       const poplar::DebugContext& debugContext = {},
                       const poplar::OptionFlags& options = {}) {
  mapInPlace(graph, expr::BinaryOpType::ADD, a, b, prog, debugContext, options);
}

}  // namespace popops

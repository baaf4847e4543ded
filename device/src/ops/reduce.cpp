#include "isobatch/device/reduce.hpp"

#include "arguments.hpp"

namespace isobatch::device {
namespace {

Combine combine_for(ops::Reduction reduction) {
  switch (reduction) {
    case ops::Reduction::Mean: return Combine::Mean;
    case ops::Reduction::Min: return Combine::Min;
    case ops::Reduction::Max: return Combine::Max;
    case ops::Reduction::Product: return Combine::Product;
    default: return Combine::Add;
  }
}

}  // namespace

Tensor gather(Graph& graph, const Tensor& x, const Tensor& index, Sequence& prog,
              const DebugContext& name) {
  const Builder op("gather", graph, prog, name);
  op.check.shape("x", x, {kAny, kAny});
  return gather_rows(graph, x, op.indices("index", index, {kAny}), kStrict, 0, kMemoryProportion,
                     prog, op.name);
}

Tensor scatter(Graph& graph, const Tensor& x, const Segments& segments, ops::Reduction reduction,
               Sequence& prog, const DebugContext& name) {
  const Builder op("scatter", graph, prog, name);
  op.check.shape("x", x, {kAny, kAny});
  op.check.type("x", x.elementType(),
                {poplar::FLOAT, poplar::HALF, poplar::INT, poplar::UNSIGNED_INT});
  if (reduction == ops::Reduction::Mean) op.check.values("x", x, {kAny, kAny});
  const Tensor index = op.indices("index", segments.index, {x.dim(0)}, segments.mask);
  Tensor result = spread(graph, x.elementType(), {segments.count, x.dim(1)}, op.name);
  scatter_rows(graph, result, x, index,
               {.combine = combine_for(reduction), .rules = rules_of(segments)}, prog, op.name);
  return result;
}

Tensor gather_reduce(Graph& graph, const Tensor& x, const Edges& edges, const Tensor& weight,
                     ops::Reduction reduction, Sequence& prog, const DebugContext& name) {
  const Builder op("gather_reduce", graph, prog, name);
  op.check.values("x", x, {kAny, kAny});
  const Tensor source = op.sources_of(edges);
  if (weight.valid()) op.check.values("weight", weight, {source.dim(0)});
  Tensor messages = gather(graph, x, source, prog, op.name);
  if (weight.valid()) {
    messages = op.as(poplar::FLOAT, messages);
    popops::mapInPlace(graph, popops::expr::BinaryOpType::MULTIPLY, messages,
                       op.as(poplar::FLOAT, weight).expand({1}), prog, op.name);
  }
  const Segments targets = op.targets_of(edges, source);
  return op.as(x.elementType(), scatter(graph, messages, targets, reduction, prog, op.name));
}

}  // namespace isobatch::device

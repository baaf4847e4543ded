#include "popops/ElementWise.hpp"

#include "../api/options.hpp"
#include "cycles.hpp"
#include "library.hpp"
#include "popops/Cast.hpp"
#include "popops/Zero.hpp"

namespace popops {
namespace {

using namespace isobatch::tiles;
using expr::BinaryOpType;
using expr::UnaryOpType;
using poplar::BOOL;

struct Operand {
  const char* field;
  Tensor tensor;
};

Check checked(std::string_view function, const poplar::OptionFlags& options) {
  static_cast<void>(poplar::detail::Options(options, function, {}));
  return Check(function);
}

std::vector<std::size_t> common_shape(const Check& check, std::span<const Operand> operands) {
  std::vector<std::size_t> shape;
  for (const auto& [field, tensor] : operands) {
    if (tensor.rank() > shape.size()) shape.insert(shape.begin(), tensor.rank() - shape.size(), 1);
    const std::span aligned = std::span(shape).last(tensor.rank());
    for (unsigned d = 0; d < tensor.rank(); ++d) {
      if (aligned[d] == 1) aligned[d] = tensor.dim(d);
      if (tensor.dim(d) == aligned[d] || tensor.dim(d) == 1) continue;
      check.fail("the shape ", tensor.shapeToString(), " of ", field, " does not broadcast to ",
                 poplar::detail::shape_text(shape));
    }
  }
  return shape;
}

Tensor broadcast_to(Tensor tensor, const std::vector<std::size_t>& shape) {
  tensor = tensor.expand(std::vector<std::size_t>(shape.size() - tensor.rank(), 0));
  for (unsigned d = 0; d < shape.size(); ++d) {
    if (tensor.dim(d) != shape[d]) tensor = tensor.broadcast(shape[d], d);
  }
  return tensor;
}

/// Lies on the tiles of an operand where it can, which then needs no exchange.
Tensor add_result(Graph& graph, const Check& check, Type type, std::span<const Operand> operands,
                  const DebugContext& name) {
  const std::vector<std::size_t> shape = common_shape(check, operands);
  for (const auto& [field, tensor] : operands) {
    if (tensor.shape() == shape && tensor.isContiguous() && !tensor.containsConstant()) {
      return graph.clone(type, tensor, name);
    }
  }
  return spread(graph, type, shape, name);
}

/// One vertex on each tile of `out`, for its elements there.
void add_vertices(Graph& graph, const Stage& stage, std::vector<Operand> operands,
                  const Tensor& out, const std::vector<Graph::ConnectionDesc>& settings,
                  bool is_slow = false) {
  operands.push_back({"out", out});
  double cycles_each = is_slow ? kSlowCycles : 0;
  for (auto& [field, tensor] : operands) {
    tensor = broadcast_to(tensor, out.shape()).flatten();
    cycles_each += streaming_cycles(graph, tensor.elementType(), 1);
  }
  const Graph::TileToTensorMapping mapping = graph.getTileMapping(out);
  std::vector<Tensor> pieces;
  for (unsigned tile = 0; tile < mapping.size(); ++tile) {
    if (mapping[tile].empty()) continue;
    std::vector<Graph::ConnectionDesc> fields = settings;
    std::size_t size = 0;
    for (const auto& [field, tensor] : operands) {
      pieces.clear();
      for (const Interval& interval : mapping[tile]) pieces.push_back(tensor.slice(interval));
      const Tensor own = pieces.size() == 1 ? pieces[0] : concat(pieces);
      size = own.numElements();
      fields.emplace_back(field, own);
    }
    const bool computes = operands.size() > 1 && out.elementType().isFloatingPoint();
    stage.add(tile, fields, vertex_cycles(cycles_each * static_cast<double>(size)),
              computes ? size : 0);
  }
}

void check_domain(const Check& check, Type type, bool needs_real, bool needs_bool,
                  bool needs_number) {
  check.number_type("the operand", type);
  if (needs_real) check.type("this operation's operand", type, {poplar::FLOAT, poplar::HALF});
  if (needs_bool) check.type("this operation's operand", type, {BOOL});
  if (needs_number && type == BOOL) check.fail("bool has no arithmetic: cast it first");
}

Type result_type(const Check& check, BinaryOpType op, const Tensor& a, const Tensor& b) {
  check.type("b, like a,", b.elementType(), {a.elementType()});
  check_domain(check, a.elementType(), op == BinaryOpType::ATAN2 || op == BinaryOpType::POWER,
               op >= BinaryOpType::LOGICAL_AND, op < BinaryOpType::EQUAL);
  return op < BinaryOpType::EQUAL ? a.elementType() : BOOL;
}

void add_binary(Graph& graph, BinaryOpType op, const Tensor& a, const Tensor& b, const Tensor& out,
                Sequence& prog, const DebugContext& name) {
  using enum BinaryOpType;
  const Stage stage(graph, templateVertex("popops::Binary", a.elementType(), out.elementType()),
                    prog, name);
  add_vertices(graph, stage, {{"a", a}, {"b", b}}, out, {{"op", op}},
               op == DIVIDE || op == REMAINDER || op == ATAN2 || op == POWER);
}

void fill_bits(Graph& graph, const Check& check, const Tensor& t, std::uint64_t bits,
               Sequence& prog, const DebugContext& name) {
  check.writable("the tensor", t);
  const Tensor out = as_bits(t);
  add_vertices(graph, {graph, templateVertex("popops::Fill", out.elementType()), prog, name}, {},
               out, {{"value", bits}});
}

}  // namespace

Tensor map(Graph& graph, UnaryOpType op, const Tensor& t, Sequence& prog,
           const DebugContext& debugContext, const poplar::OptionFlags& options) {
  using enum UnaryOpType;
  const Check check = checked("popops::map", options);
  check_domain(check, t.elementType(), op >= CEIL && op < LOGICAL_NOT, op == LOGICAL_NOT,
               op < CEIL);
  const DebugContext name(debugContext, "map");
  const std::vector<Operand> operands{{"a", t}};
  Tensor out = add_result(graph, check, op >= IS_FINITE ? BOOL : t.elementType(), operands, name);
  const Stage stage(graph, templateVertex("popops::Unary", t.elementType(), out.elementType()),
                    prog, name);
  add_vertices(graph, stage, operands, out, {{"op", op}}, op >= CEIL && op < IS_FINITE);
  return out;
}

Tensor map(Graph& graph, BinaryOpType op, const Tensor& a, const Tensor& b, Sequence& prog,
           const DebugContext& debugContext, const poplar::OptionFlags& options) {
  const Check check = checked("popops::map", options);
  const DebugContext name(debugContext, "map");
  const std::vector<Operand> operands{{"a", a}, {"b", b}};
  Tensor out = add_result(graph, check, result_type(check, op, a, b), operands, name);
  add_binary(graph, op, a, b, out, prog, name);
  return out;
}

void mapInPlace(Graph& graph, BinaryOpType op, const Tensor& a, const Tensor& b, Sequence& prog,
                const DebugContext& debugContext, const poplar::OptionFlags& options) {
  const Check check = checked("popops::mapInPlace", options);
  const DebugContext name(debugContext, "mapInPlace");
  check.type("a, like the result,", a.elementType(), {result_type(check, op, a, b)});
  check.shape("a", a, common_shape(check, std::vector<Operand>{{"a", a}, {"b", b}}));
  check.writable("a", a);
  Tensor other = b;
  if (a.intersectsWith(b)) {
    other = graph.clone(b, name);
    prog.add(poplar::program::Copy(b, other, false, name));
  }
  add_binary(graph, op, a, other, a, prog, name);
}

Tensor select(Graph& graph, const Tensor& a, const Tensor& b, const Tensor& condition,
              Sequence& prog, const DebugContext& debugContext,
              const poplar::OptionFlags& options) {
  const Check check = checked("popops::select", options);
  check.type("b, like a,", b.elementType(), {a.elementType()});
  check.type("the condition", condition.elementType(), {BOOL});
  const DebugContext name(debugContext, "select");
  const std::vector<Operand> operands{
      {"a", as_bits(a)}, {"b", as_bits(b)}, {"condition", condition}};
  Tensor out = add_result(graph, check, a.elementType(), operands, name);
  const Stage stage(graph, templateVertex("popops::Select", as_bits(a).elementType()), prog, name);
  add_vertices(graph, stage, operands, as_bits(out), {});
  return out;
}

Tensor cast(Graph& graph, const Tensor& src, const Type& dstType, Sequence& prog,
            const DebugContext& debugContext) {
  const Check check("popops::cast");
  check.number_type("the source", src.elementType());
  check.number_type("the result", dstType);
  const DebugContext name(debugContext, "cast");
  const std::vector<Operand> operands{{"a", src}};
  Tensor out = add_result(graph, check, dstType, operands, name);
  const Stage stage(graph, templateVertex("popops::Cast", src.elementType(), dstType), prog, name);
  add_vertices(graph, stage, operands, out, {});
  return out;
}

void detail::fill(Graph& graph, const Tensor& t, Sequence& prog, poplar::detail::HostValues value,
                  const DebugContext& debugContext) {
  fill_bits(graph, Check("popops::fill"), t, bits_of(value, t.elementType()), prog,
            {debugContext, "fill"});
}

void zero(Graph& graph, const Tensor& t, Sequence& prog, const DebugContext& debugContext) {
  fill_bits(graph, Check("popops::zero"), t, 0, prog, {debugContext, "zero"});
}

}  // namespace popops

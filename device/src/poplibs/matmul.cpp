#include "poplin/MatMul.hpp"

#include "../api/options.hpp"
#include "cycles.hpp"
#include "kernels/half_kernels.hpp"
#include "kernels/product_kernels.hpp"
#include "partial_results.hpp"

namespace poplin {
namespace {

using namespace isobatch::tiles;
namespace ops = isobatch::ops;

/// Which operand is stored as its transpose, as the gradients of a product have it.
enum class Transposed : std::uint8_t { Neither, A, B };

// A tile multiplies halves directly into float sums; the host has to widen them first.
const float* as_floats(const In<float>& values, std::vector<float>&) { return values.data(); }
const float* as_floats(const In<half>& values, std::vector<float>& room) {
  room.resize(values.size());
  isobatch::kernels<ops::HalfKernels>().widen(values.data(), isobatch::DType::Float16,
                                              std::ssize(room), room.data());
  return room.data();
}

/// Rows of `a` times their group's block of `b`. The first group lacks its first `skipped` rows.
template <typename T>
struct Product : poplar::SupervisorVertex {
  In<T> a;
  In<T> b;
  Out<float> out;
  unsigned columns = 1;
  unsigned group_rows = 1;
  unsigned skipped = 0;
  Transposed transposed{};

  void fields(FieldNamer name) const {
    name("a", a), name("b", b), name("out", out), name("columns", columns);
    name("group_rows", group_rows), name("skipped", skipped), name("transposed", transposed);
  }

  void compute() const {
    std::vector<float> room_a;
    std::vector<float> room_b;
    const float* const left = as_floats(a, room_a);
    const float* right = as_floats(b, room_b);
    const std::int64_t rows = out.size() / columns;
    const std::int64_t depth = a.size() / rows;
    const auto products = isobatch::kernels<ops::ProductKernels<float>>();
    if (transposed == Transposed::A || depth == 0) {
      std::ranges::fill(out, 0);
      if (depth > 0) products.add_transposed_product(left, right, rows, depth, columns, out.data());
      return;
    }
    for (std::int64_t row = 0; row < rows; right += depth * columns) {
      const auto count = std::min<std::int64_t>(rows - row, group_rows - (row == 0 ? skipped : 0));
      products.multiply(left + (row * depth), right, transposed == Transposed::B, count, depth,
                        columns, out.data() + (row * columns));
      row += count;
    }
  }
};

void describe_products(CodeletSink& sink) {
  add_codelet<Product<float>>(sink, "poplin::Product<float>");
  add_codelet<Product<half>>(sink, "poplin::Product<half>");
}

bool is_column_major(const Tensor& groups) {
  return groups.dimShuffle({0, 2, 1}).isContiguous() && !groups.isContiguous();
}

Tensor multiply(Graph& graph, const Check& check, const Tensor& a, const Tensor& b, Sequence& prog,
                Type output_type, const DebugContext& name, const poplar::OptionFlags& options) {
  const poplar::detail::Options given(
      options, "poplin::matMul",
      {"availableMemoryProportion", "fullyConnectedPass", "partialsType"});
  const Type type = a.elementType();
  check.type("B, like A,", b.elementType(), {type});
  check.type("the result", output_type, {poplar::FLOAT, poplar::HALF});
  const std::size_t group_rows = a.dim(1);
  const Extents extents{a.dim(0) * group_rows, b.dim(2), a.dim(2)};
  Transposed transposed = is_column_major(b) ? Transposed::B : Transposed::Neither;
  if (a.dim(0) == 1 && is_column_major(a)) transposed = Transposed::A;

  const Tensor result = spread(graph, poplar::FLOAT, {extents.rows, extents.columns}, name);
  const double rate = graph.getTarget().getFlopsPerCycle(type);
  const auto size = static_cast<double>(graph.getTarget().getTypeSize(type));
  // The matrix unit waits for its operands where a block is thin.
  const auto cycles = [&](double flops, double elements) {
    return std::max(flops / rate, streaming_cycles(graph, type, elements));
  };
  const Grid::Limits limits{8, given.proportion("availableMemoryProportion", kMemoryProportion)};
  const Grid grid(graph, result, extents, limits, [&](const Cut& cut) {
    const double groups = std::min(static_cast<double>(a.dim(0)),
                                   std::ceil(cut.rows / static_cast<double>(group_rows)) + 1);
    const double operands = cut.depth * (cut.rows + (groups * cut.columns));
    return Cost{cycles(2 * cut.rows * cut.columns * cut.depth, operands),
                (operands * size) + (4 * ((cut.rows * cut.columns) + cut.partials()))};
  });
  const PartialResults results(graph, grid, result, name);
  const Stage stage(graph, templateVertex("poplin::Product", type), prog, name);
  const Tensor rows = a.reshape({extents.rows, extents.depth});
  for (const Cell& cell : grid.cells()) {
    const Interval groups(cell.rows.begin() / group_rows, ((cell.rows.end() - 1) / group_rows) + 1);
    Tensor left = block_of(rows, cell.rows, cell.depth);
    Tensor right = block_of(b, groups, cell.depth).slice(cell.columns, 2);
    if (transposed == Transposed::A) left = left.transpose();
    if (transposed == Transposed::B) right = right.dimShuffle({0, 2, 1});
    const std::size_t flops = 2 * cell.size() * cell.depth.size();
    stage.add(cell.tile,
              {{"a", left.flatten()},
               {"b", right.flatten()},
               {"out", results.of(cell)},
               {"columns", cell.columns.size()},
               {"group_rows", group_rows},
               {"skipped", cell.rows.begin() % group_rows},
               {"transposed", transposed}},
              vertex_cycles(cycles(flops, left.numElements() + right.numElements())), flops);
  }
  results.finish(graph, popops::Operation::ADD, prog, name);
  return converted(graph, result, output_type, prog, name)
      .reshape({a.dim(0), group_rows, extents.columns});
}

}  // namespace

void addCodelets(Graph& graph) {
  popops::addCodelets(graph);
  graph.addCodelets(describe_products);
}

Tensor matMul(Graph& graph, const Tensor& A, const Tensor& B, Sequence& prog,
              const Type& outputType, const DebugContext& debugContext,
              const poplar::OptionFlags& options, PlanningCache*) {
  const Check check("poplin::matMul");
  check.values("A", A, {Check::kAny, Check::kAny});
  check.values("B", B, {A.dim(1), Check::kAny});
  return multiply(graph, check, A.expand({0}), B.expand({0}), prog, outputType,
                  {debugContext, "matMul"}, options)[0];
}

Tensor matMul(Graph& graph, const Tensor& A, const Tensor& B, Sequence& prog,
              const DebugContext& debugContext, const poplar::OptionFlags& options,
              PlanningCache* cache) {
  return matMul(graph, A, B, prog, A.elementType(), debugContext, options, cache);
}

Tensor matMulGrouped(Graph& graph, const Tensor& A, const Tensor& B, Sequence& prog,
                     const Type& outputType, const DebugContext& debugContext,
                     const poplar::OptionFlags& options, PlanningCache*) {
  const Check check("poplin::matMulGrouped");
  check.values("A", A, {Check::kAny, Check::kAny, Check::kAny});
  check.values("B", B, {A.dim(0), A.dim(2), Check::kAny});
  return multiply(graph, check, A, B, prog, outputType, {debugContext, "matMulGrouped"}, options);
}

}  // namespace poplin

#include <cmath>
#include <numeric>

#include "../api/options.hpp"
#include "cycles.hpp"
#include "partial_results.hpp"

namespace isobatch::tiles {
namespace {

using popops::Operation;

float log_add(float a, float b) {
  const float high = larger_of(a, b);
  return std::isfinite(high) ? high + std::log1p(std::exp(std::min(a, b) - high)) : high;
}

/// [rows, depth, columns] to [rows, columns].
template <typename T>
struct Reduce : poplar::SupervisorVertex {
  using Total = Wide<T>;

  In<T> in;
  Out<Total> out;
  unsigned columns = 1;
  Operation op{};

  void fields(FieldNamer name) const {
    name("in", in), name("out", out), name("columns", columns), name("op", op);
  }

  void apply(Total identity, const auto& f) const {
    const std::size_t width = columns;
    const std::size_t depth = in.size() / out.size();
    const T* next = in.data();
    std::ranges::fill(out, identity);
    for (Total* totals = out.begin(); totals != out.end(); totals += width) {
      if (width == 1) {
        *totals = std::accumulate(next, next + depth, identity, f);
        next += depth;
        continue;
      }
      for (std::size_t d = 0; d < depth; ++d, next += width) {
        std::transform(totals, totals + width, next, totals, f);
      }
    }
  }

  void compute() const {
    using enum Operation;
    switch (op) {
      case LOGICAL_OR:
      case ADD: return apply(Total(0), [](Total a, Total b) { return sum_of(a, b); });
      case LOGICAL_AND:
      case MUL: return apply(Total(1), [](Total a, Total b) { return product_of(a, b); });
      case MIN: return apply(kHighest<Total>, [](Total a, Total b) { return smaller_of(a, b); });
      case MAX: return apply(kLowest<Total>, [](Total a, Total b) { return larger_of(a, b); });
      case SQUARE_ADD:
        return apply(Total(0), [](Total a, Total b) { return sum_of(a, product_of(b, b)); });
      case LOG_ADD:
        if constexpr (std::is_same_v<Total, float>) apply(kLowest<float>, log_add);
    }
  }
};

void add_reduction(const Graph& graph, const Stage& stage, unsigned tile, const Tensor& in,
                   const Tensor& out, std::size_t columns, Operation op) {
  const auto elements = static_cast<double>(in.numElements());
  const double cycles = streaming_cycles(graph, in.elementType(), elements) +
                        (op == Operation::LOG_ADD ? 2 * kSlowCycles * elements : 0);
  stage.add(tile, {{"in", in.flatten()}, {"out", out.flatten()}, {"columns", columns}, {"op", op}},
            vertex_cycles(cycles), in.elementType().isFloatingPoint() ? in.numElements() : 0);
}

/// The tensor as [rows, depth, columns], where the depth is the reduced dimensions.
Tensor around_depth(const Tensor& in, const std::vector<bool>& is_reduced) {
  // Dimensions after the last reduced one stay behind it, so that rows stay contiguous.
  unsigned end = in.rank();
  while (end > 0 && !is_reduced[end - 1]) --end;
  const auto place = [&](unsigned d) { return d >= end ? 2 : static_cast<int>(is_reduced[d]); };
  std::vector<unsigned> order(in.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](unsigned d) { return std::pair(place(d), d); });
  std::array<std::size_t, 3> extents{1, 1, 1};
  for (const unsigned d : order) extents.at(place(d)) *= in.dim(d);
  return in.dimShuffle(order).reshape(extents);
}

}  // namespace

void describe_reduce(CodeletSink& sink) {
  for_each_number_type([&]<typename T>(T) {
    add_codelet<Reduce<T>>(sink, templateVertex("popops::Reduce", kTypeOf<T>));
  });
}

void PartialResults::finish(Graph& graph, Operation op, Sequence& prog,
                            const DebugContext& name) const {
  if (!partials_.valid()) return;
  const Stage stage(graph, templateVertex("popops::Reduce", result_.elementType()), prog,
                    {name, "combine"});
  for (const Cell& cell : grid_->cells()) {
    const Tensor out = block_of(result_, cell.share, cell.columns);
    if (out.numElements() == 0) continue;
    add_reduction(graph, stage, cell.tile, grid_->partials_for(partials_, cell), out,
                  out.numElements(), op);
  }
}

}  // namespace isobatch::tiles

namespace popops {

using namespace isobatch::tiles;

Tensor reduce(Graph& graph, const Tensor& in, const Type& outType,
              const std::vector<std::size_t>& dims, ReduceParams params, Sequence& prog,
              const DebugContext& debugContext, const poplar::OptionFlags& options) {
  using enum Operation;
  const Check check("popops::reduce");
  static_cast<void>(poplar::detail::Options(options, "popops::reduce", {"accumType.interTile"}));
  check.number_type("the input", in.elementType());
  check.number_type("the result", outType);
  const Operation op = params.op;
  if (op == LOG_ADD) check.type("the result of LOG_ADD", outType, {poplar::FLOAT, poplar::HALF});
  if (op == LOGICAL_AND || op == LOGICAL_OR)
    check.type("a logical result", outType, {poplar::BOOL});
  std::vector<bool> is_reduced(in.rank());
  for (const std::size_t d : dims) {
    if (d >= in.rank()) check.fail("the shape ", in.shapeToString(), " has no dimension ", d);
    if (is_reduced[d]) check.fail("dimension ", d, " is given twice");
    is_reduced[d] = true;
  }
  std::vector<std::size_t> shape;
  for (unsigned d = 0; d < in.rank(); ++d) {
    if (!is_reduced[d]) shape.push_back(in.dim(d));
  }

  const DebugContext name(debugContext, "reduce");
  const bool is_float = wide(in.elementType()) == poplar::FLOAT && outType != poplar::BOOL;
  const Type total = is_float ? poplar::FLOAT : wide(outType);
  const Tensor x = around_depth(
      wide(in.elementType()) == total ? in : converted(graph, in, total, prog, name), is_reduced);
  const Tensor result = spread(graph, total, {x.dim(0), x.dim(2)}, name);
  const auto size = static_cast<double>(graph.getTarget().getTypeSize(total));
  const Grid::Limits limits{.column_grain = 16};
  const Grid grid(graph, result, {x.dim(0), x.dim(2), x.dim(1)}, limits, [&](const Cut& cut) {
    const double elements = (cut.rows * cut.columns * (cut.depth + 1)) + cut.partials();
    return Cost{streaming_cycles(graph, total, elements), elements * size};
  });
  const PartialResults results(graph, grid, result, name);
  const Stage stage(graph, templateVertex("popops::Reduce", x.elementType()), prog, name);
  for (const Cell& cell : grid.cells()) {
    add_reduction(graph, stage, cell.tile,
                  block_of(x, cell.rows, cell.depth).slice(cell.columns, 2), results.of(cell),
                  cell.columns.size(), op);
  }
  results.finish(graph, op == SQUARE_ADD ? ADD : op, prog, name);
  return converted(graph, result, outType, prog, name).reshape(shape);
}

Tensor reduce(Graph& graph, const Tensor& in, const std::vector<std::size_t>& dims,
              ReduceParams params, Sequence& prog, const DebugContext& debugContext,
              const poplar::OptionFlags& options) {
  return reduce(graph, in, in.elementType(), dims, params, prog, debugContext, options);
}

}  // namespace popops

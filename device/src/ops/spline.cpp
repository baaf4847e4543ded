#include "isobatch/device/spline.hpp"

#include "../poplibs/partial_results.hpp"
#include "arguments.hpp"
#include "isobatch/device/reduce.hpp"
#include "spline_support.hpp"

namespace isobatch::device {
namespace {

using poplar::FLOAT;

constexpr std::size_t kAxisFigures = 4;
// With degree 1, `ops::kMaxBasisSize` allows this many.
constexpr std::size_t kMostAxes = std::bit_width(std::uint64_t{ops::kMaxBasisSize}) - 1;

struct Basis : poplar::SupervisorVertex {
  In<float> pseudo;
  OutRows<float> basis;
  OutRows<int> weight_index;
  /// The members of an `ops::Axis` for each coordinate.
  poplar::Vector<unsigned> figures;
  unsigned degree = 1;

  void fields(FieldNamer name) const {
    name("pseudo", pseudo), name("basis", basis), name("weight_index", weight_index);
    name("figures", figures), name("degree", degree);
  }

  void compute() const {
    std::array<ops::Axis, kMostAxes> room{};
    const std::span axes = std::span(room).first(figures.size() / kAxisFigures);
    for (std::size_t d = 0; d < axes.size(); ++d) {
      const unsigned* const own = &figures[d * kAxisFigures];
      axes[d] = {own[0], own[1], own[2], own[3] != 0};
    }
    constexpr std::array kByDegree{ops::basis_of_edge<float, 1, int>,
                                   ops::basis_of_edge<float, 2, int>,
                                   ops::basis_of_edge<float, 3, int>};
    for (std::size_t e = 0; e < basis.size(); ++e) {
      kByDegree.at(degree - 1)(pseudo.data() + (e * axes.size()), axes, basis[e].data(),
                               weight_index[e].data());
    }
  }
};

/// Sums the terms whose control points it has, from `first` on.
struct Weighting : poplar::SupervisorVertex {
  InRows<float> x;
  InRows<float> basis;
  InRows<unsigned> weight_index;
  /// [control points * in, columns].
  InRows<float> weight;
  Out<float> out;
  unsigned first = 0;

  void fields(FieldNamer name) const {
    name("x", x), name("basis", basis), name("weight_index", weight_index), name("weight", weight);
    name("out", out), name("first", first);
  }

  void compute() const {
    std::ranges::fill(out, 0);
    if (weight.empty()) return;
    const std::size_t in = x[0].size();
    with_width<float>(weight[0].size(), [&](auto width) {
      for (std::size_t e = 0; e < x.size(); ++e) {
        float* __restrict totals = &out[e * width];
        const float* const features = x[e].data();
        for_each_hit(weight_index[e], first, weight.size() / in,
                     [&](std::size_t s, std::size_t point) {
                       const float share = basis[e][s];
                       const float* row = weight[point * in].data();
                       for (std::size_t i = 0; i < in; ++i) {
                         const float factor = share * features[i];
                         for (std::size_t c = 0; c < width; ++c)
                           totals[c] += factor * row[(i * weight.stride()) + c];
                       }
                     });
      }
    });
  }
};

void describe_splines(CodeletSink& sink) {
  add_codelet<Basis>(sink, "isobatch::SplineBasis");
  add_codelet<Weighting>(sink, "isobatch::SplineWeighting");
}

/// The products, in float.
Tensor weigh(const Builder& op, const Tensor& given, const SplineFilter& filter) {
  op.check.values("weight", filter.weight, {kAny, given.dim(1), kAny});
  op.check.values("basis", filter.basis, {given.dim(0), kAny});
  const Tensor index = op.indices("weight_index", filter.weight_index, filter.basis.shape());
  const Extents extents{given.dim(0), filter.weight.dim(2), filter.weight.dim(0)};
  const std::size_t in = given.dim(1);
  op.graph.addCodelets(describe_splines);
  validate_indices(op.graph, index, extents.depth, kStrict, false, op.prog, op.name);
  const Tensor x = op.as(FLOAT, given);
  const Tensor basis = op.as(FLOAT, filter.basis);
  const Tensor weight = op.as(FLOAT, filter.weight).reshape({extents.depth * in, extents.columns});

  Tensor result = spread(op.graph, FLOAT, {extents.rows, extents.columns}, op.name);
  const auto terms = static_cast<double>(index.dim(1));
  const auto inputs = static_cast<double>(in);
  // Each term has another matrix, so the matrix unit cannot help.
  const auto products = [&](const Cut& cut) {
    return cut.rows * terms / cut.layers * inputs * cut.columns;
  };
  const auto cycles = [&](const Cut& cut) {
    return (cut.rows * terms) + streaming_cycles(op.graph, FLOAT, products(cut));
  };
  const Grid grid(op.graph, result, extents, {.column_grain = 4}, [&](const Cut& cut) {
    const double words = (cut.rows * (inputs + (2 * terms) + cut.columns)) +
                         (cut.depth * inputs * cut.columns) + cut.partials();
    return Cost{cycles(cut), 4 * words};
  });
  const PartialResults results(op.graph, grid, result, op.name);
  const Stage stage(op.graph, "isobatch::SplineWeighting", op.prog, op.name);
  for (const Cell& cell : grid.cells()) {
    const Interval own(cell.depth.begin() * in, cell.depth.end() * in);
    const Cut cut = grid.cut_of(cell);
    stage.add(cell.tile,
              {{"x", x.slice(cell.rows)},
               {"basis", basis.slice(cell.rows)},
               {"weight_index", index.slice(cell.rows)},
               {"weight", block_of(weight, own, cell.columns)},
               {"out", results.of(cell)},
               {"first", cell.depth.begin()}},
              vertex_cycles(cycles(cut)), std::llround(2 * products(cut)));
  }
  results.finish(op.graph, popops::Operation::ADD, op.prog, op.name);
  return result;
}

}  // namespace

SplineBasis spline_basis(Graph& graph, const Tensor& pseudo, const ops::Spline& spline,
                         Sequence& prog, const DebugContext& name) {
  const Builder op("spline_basis", graph, prog, name);
  op.check.values("pseudo", pseudo, {kAny, kAny});
  const ops::Grid knots = Builder::with_host_checks([&] {
    return ops::spline_grid(ops::Check("spline_basis"), spline,
                            static_cast<std::int64_t>(pseudo.dim(1)));
  });
  std::vector<std::int64_t> figures;
  for (const ops::Axis& axis : knots.axes) {
    if (axis.size * axis.stride > INT32_MAX)
      op.check.fail("kernel_size gives more than 2^31 - 1 control points");
    figures.insert(figures.end(), {axis.size, axis.stride, axis.intervals, axis.is_open ? 1 : 0});
  }
  graph.addCodelets(describe_splines);
  const std::array shape{pseudo.dim(0), static_cast<std::size_t>(knots.basis_size)};
  const Tensor coordinates = op.as(FLOAT, pseudo);
  const Tensor basis = spread(graph, FLOAT, shape, {op.name, "basis"});
  const Tensor index = graph.clone(poplar::INT, basis, {op.name, "weight_index"});
  const auto words = static_cast<double>(pseudo.dim(1) + (2 * shape[1]));
  const Grid grid(graph, basis, {shape[0], 1, 1}, {}, [&](const Cut& cut) {
    return Cost{kSlowCycles * cut.rows * words, 4 * cut.rows * words};
  });
  const Stage stage(graph, "isobatch::SplineBasis", prog, op.name);
  for (const Cell& cell : grid.cells()) {
    const poplar::VertexRef vertex =
        stage.add(cell.tile,
                  {{"pseudo", coordinates.slice(cell.rows).flatten()},
                   {"basis", basis.slice(cell.rows)},
                   {"weight_index", index.slice(cell.rows)},
                   {"degree", spline.degree}},
                  vertex_cycles(kSlowCycles * grid.cut_of(cell).rows * words));
    graph.setInitialValue(vertex["figures"], figures);
  }
  return {op.as(pseudo.elementType(), basis), index};
}

Tensor spline_weighting(Graph& graph, const Tensor& x, const SplineFilter& filter, Sequence& prog,
                        const DebugContext& name) {
  const Builder op("spline_weighting", graph, prog, name);
  op.check.values("x", x, {kAny, kAny});
  return op.as(x.elementType(), weigh(op, x, filter));
}

Tensor spline_conv(Graph& graph, const Tensor& x, const Edges& edges, const SplineFilter& filter,
                   ops::Reduction reduction, Sequence& prog, const DebugContext& name) {
  const Builder op("spline_conv", graph, prog, name);
  op.check.values("x", x, {kAny, kAny});
  const Tensor source = op.sources_of(edges);
  const Tensor messages = weigh(op, gather(graph, x, source, prog, op.name), filter);
  const Segments targets{edges.target, edges.num_targets, edges.mask};
  return op.as(x.elementType(), scatter(graph, messages, targets, reduction, prog, op.name));
}

}  // namespace isobatch::device

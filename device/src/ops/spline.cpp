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

/// Sums its edges' terms for some rows of the weight as [control points * in, out], from `first`
/// on.
struct WeightGradient : poplar::SupervisorVertex {
  InRows<float> x;
  InRows<float> basis;
  InRows<unsigned> weight_index;
  InRows<float> grad;
  Out<float> out;
  unsigned first = 0;

  void fields(FieldNamer name) const {
    name("x", x), name("basis", basis), name("weight_index", weight_index), name("grad", grad);
    name("out", out), name("first", first);
  }

  void compute() const {
    std::ranges::fill(out, 0);
    if (x.empty()) return;
    const std::size_t in = x[0].size();
    const std::size_t width = grad[0].size();
    const std::size_t end = first + (out.size() / width);
    const std::size_t first_point = first / in;
    for (std::size_t e = 0; e < x.size(); ++e) {
      const float* const own = grad[e].data();
      const auto add_term = [&](std::size_t s, std::size_t point) {
        const std::size_t start = (first_point + point) * in;
        for (std::size_t row = std::max<std::size_t>(start, first); row < std::min(start + in, end);
             ++row) {
          const float factor = basis[e][s] * x[e][row - start];
          float* __restrict totals = &out[(row - first) * width];
          for (std::size_t c = 0; c < width; ++c) totals[c] += factor * own[c];
        }
      };
      for_each_hit(weight_index[e], first_point, ((end - 1) / in) + 1 - first_point, add_term);
    }
  }
};

void describe_splines(CodeletSink& sink) {
  add_codelet<WeightGradient>(sink, "isobatch::SplineWeightGradient");
  add_codelet<Basis>(sink, "isobatch::SplineBasis");
  add_codelet<Weighting>(sink, "isobatch::SplineWeighting");
}

/// Checks a filter for the rows `x`, and gives its control points.
Tensor checked_points(const Builder& op, const Tensor& x, const SplineFilter& filter) {
  op.check.values("weight", filter.weight, {kAny, x.dim(1), kAny});
  op.check.values("basis", filter.basis, {x.dim(0), kAny});
  Tensor index = op.indices("weight_index", filter.weight_index, filter.basis.shape());
  op.graph.addCodelets(describe_splines);
  validate_indices(op.graph, index, filter.weight.dim(0), kStrict, false, op.prog, op.name);
  return index;
}

/// The products, in float.
Tensor weigh(const Builder& op, const Tensor& given, const SplineFilter& filter) {
  const Tensor index = checked_points(op, given, filter);
  const Extents extents{given.dim(0), filter.weight.dim(2), filter.weight.dim(0)};
  const std::size_t in = given.dim(1);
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
  const ops::SplineGrid knots = Builder::with_host_checks([&] {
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
  const auto fields = [&](Interval rows) {
    return Fields{{"pseudo", coordinates.slice(rows).flatten()},
                  {"basis", basis.slice(rows)},
                  {"weight_index", index.slice(rows)},
                  {"degree", spline.degree}};
  };
  const Cost each{kSlowCycles * words, 4 * words};
  for (const auto vertex : op.by_rows("isobatch::SplineBasis", basis, shape[0], each, fields)) {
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

Tensor spline_weight_gradient(Graph& graph, const Tensor& grad, const Tensor& x,
                              const SplineFilter& filter, Sequence& prog,
                              const DebugContext& name) {
  const Builder op("spline_weight_gradient", graph, prog, name);
  op.check.values("x", x, {kAny, kAny});
  const Tensor index = checked_points(op, x, filter);
  const Extents extents{filter.weight.dim(0) * x.dim(1), filter.weight.dim(2), x.dim(0)};
  op.check.values("grad", grad, {extents.depth, extents.columns});
  const Tensor features = op.as(FLOAT, x);
  const Tensor basis = op.as(FLOAT, filter.basis);
  const Tensor incoming = op.as(FLOAT, grad);

  const Tensor result = spread(graph, FLOAT, {extents.rows, extents.columns}, op.name);
  const auto terms = static_cast<double>(index.dim(1));
  const auto products = [&](const Cut& cut) {
    return cut.depth * terms * cut.rows * cut.columns / static_cast<double>(filter.weight.dim(0));
  };
  const auto cycles = [&](const Cut& cut) {
    return (cut.depth * terms) +
           streaming_cycles(graph, FLOAT, products(cut) + (cut.rows * cut.columns));
  };
  const auto edge_words = static_cast<double>(x.dim(1)) + (2 * terms);
  const Grid grid(graph, result, extents, {.column_grain = 4}, [&](const Cut& cut) {
    const double words = (cut.depth * (edge_words + cut.columns)) + (cut.rows * cut.columns);
    return Cost{cycles(cut), 4 * (words + cut.partials())};
  });
  const PartialResults results(graph, grid, result, op.name);
  const Stage stage(graph, "isobatch::SplineWeightGradient", prog, op.name);
  for (const Cell& cell : grid.cells()) {
    const Cut cut = grid.cut_of(cell);
    stage.add(cell.tile,
              {{"x", features.slice(cell.depth)},
               {"basis", basis.slice(cell.depth)},
               {"weight_index", index.slice(cell.depth)},
               {"grad", block_of(incoming, cell.depth, cell.columns)},
               {"out", results.of(cell)},
               {"first", cell.rows.begin()}},
              vertex_cycles(cycles(cut)), std::llround(2 * products(cut)));
  }
  results.finish(graph, popops::Operation::ADD, prog, op.name);
  return op.as(filter.weight.elementType(), result).reshape(filter.weight.shape());
}

Tensor spline_conv(Graph& graph, const Tensor& x, const Edges& edges, const SplineFilter& filter,
                   ops::Reduction reduction, Sequence& prog, const DebugContext& name) {
  const Builder op("spline_conv", graph, prog, name);
  op.check.values("x", x, {kAny, kAny});
  const Tensor source = op.sources_of(edges);
  const Tensor messages = weigh(op, gather(graph, x, source, prog, op.name), filter);
  const Segments targets = op.targets_of(edges, source);
  return op.as(x.elementType(), scatter(graph, messages, targets, reduction, prog, op.name));
}

}  // namespace isobatch::device

#include "isobatch/ops/spline.hpp"

#include <algorithm>
#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

/// The B-spline on the knots 0 to `degree + 1`, by the Cox-de Boor recursion.
double cardinal(std::int64_t degree, double t) {  // NOLINT(misc-no-recursion)
  if (degree == 0) return t >= 0 && t < 1 ? 1 : 0;
  const auto n = static_cast<double>(degree);
  return ((t * cardinal(degree - 1, t)) + ((n + 1 - t) * cardinal(degree - 1, t - 1))) / n;
}

struct Grid {
  Integers sizes;
  Integers open;
  std::int64_t degree;

  [[nodiscard]] Spline spline() const { return {sizes, open, degree}; }

  /// Basis function `s` of an edge, or its derivative along one axis, and its control point.
  [[nodiscard]] std::pair<double, double> term(const Tensor& pseudo, std::int64_t e, std::int64_t s,
                                               std::int64_t differentiated = -1) const {
    double value = 1;
    std::int64_t point = 0;
    for (std::int64_t d = 0, stride = 1; d < std::ssize(sizes); stride *= sizes[d++]) {
      const double given = pseudo(e, d);
      const double unit = open[d] != 0 ? std::clamp(given, 0.0, 1.0) : given - std::floor(given);
      const auto intervals = static_cast<double>(sizes[d] - (open[d] * degree));
      const double start = std::min(std::floor(unit * intervals), intervals - 1);
      const std::int64_t step = s % (degree + 1);
      const double t = (unit * intervals) - start + static_cast<double>(degree - step);
      const double scale = open[d] != 0 && unit != given ? 0 : intervals;
      value *= d == differentiated ? scale * (cardinal(degree - 1, t) - cardinal(degree - 1, t - 1))
                                   : cardinal(degree, t);
      point += (std::llround(start) + step) % sizes[d] * stride;
      s /= degree + 1;
    }
    return {value, static_cast<double>(point)};
  }
};

void check_basis(std::mt19937_64& random, const Grid& grid, std::int64_t edges) {
  const std::int64_t axes = std::ssize(grid.sizes);
  const std::int64_t size = std::llround(std::pow(grid.degree + 1, axes));
  // Odd multiples of 2^-11 give the same interval in both precisions.
  Tensor pseudo = uniform(random, {edges, axes}, -0.4, 1.4);
  for (double& value : pseudo.values) value = (std::floor(value * 1024) + 0.5) / 1024;
  const Tensor grad = uniform(random, {edges, size});
  Tensor basis(grad.shape);
  Tensor index(grad.shape);
  Tensor grad_pseudo(pseudo.shape);
  for (std::int64_t e = 0; e < edges; ++e) {
    for (std::int64_t s = 0; s < size; ++s) {
      std::tie(basis(e, s), index(e, s)) = grid.term(pseudo, e, s);
      for (std::int64_t d = 0; d < axes; ++d) {
        grad_pseudo(e, d) += grad(e, s) * grid.term(pseudo, e, s, d).first;
      }
    }
  }
  expect_results(
      [&](DType dtype) {
        auto found = spline_basis(pseudo.as(dtype), grid.spline());
        return results(std::move(found.basis), std::move(found.weight_index),
                       spline_basis_backward(grad.as(dtype), pseudo.as(dtype), grid.spline()));
      },
      {basis, index, grad_pseudo}, 0.1);
}

TEST(SplineBasis, MatchesTheRecursion) {
  std::mt19937_64 random(0);
  for (const std::int64_t degree : {1, 2, 3}) {
    SCOPED_TRACE(degree);
    check_basis(random, {{}, {}, degree}, 3);
    check_basis(random, {{5}, {1}, degree}, 0);
    check_basis(random, {{degree + 1}, {1}, degree}, 50);
    check_basis(random, {{1, 2}, {0, 0}, degree}, 50);
    check_basis(random, {{5, 4, 7}, {1, 0, 1}, degree}, 300);
    check_basis(random, {{4, 3, 5, 6}, {1, 0, 0, 1}, degree}, 10);
  }
}

TEST(SplineBasis, ClampsAnOpenSplineAndKeepsNanOnItsEdge) {
  const Tensor pseudo({8, 1}, {-1e-6, 1.2, -0.5, kNan, 0.5, 1, kInf, -kInf});
  const Grid grid{{4}, {1}, 1};
  const Reals weight{10, 20, 30, 40};
  const Tensor ones({8, 1}, Reals(8, 1));
  expect_results(
      [&](DType dtype) {
        const auto [basis, index] = spline_basis(pseudo.as(dtype), grid.spline());
        return results(spline_weighting(ones.as(dtype), {{weight, {4, 1, 1}}, basis, index}));
      },
      {Tensor({8, 1}, {10, 40, 10, kNan, 25, 40, 40, 10})});
}

TEST(SplineBasis, StaysInRangeForAnyCoordinateOfAClosedSpline) {
  const Tensor pseudo({6, 1}, {kNan, kInf, -kInf, 1e30, -1e-30, 1});
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Array index = spline_basis(pseudo.as(dtype), Grid{{3}, {0}, 3}.spline()).weight_index;
    for (const std::int64_t point : integers(index)) EXPECT_TRUE(point >= 0 && point < 3) << point;
  }
}

struct Sizes {
  std::int64_t nodes, edges, points, basis, in, out;
};

/// A random convolution. With `nodes` of -1 it is a weighting: edge e leads from row e to row e.
struct Layer {
  Layer(std::mt19937_64& random, Sizes sizes)
      : is_weighting(sizes.nodes < 0),
        x(uniform(random, {is_weighting ? sizes.edges : sizes.nodes, sizes.in})),
        grad(uniform(random, {is_weighting ? sizes.edges : sizes.nodes + 2, sizes.out})),
        weight(uniform(random, {sizes.points, sizes.in, sizes.out})),
        basis(uniform(random, {sizes.edges, sizes.basis}, 0, 0.5)),
        index(random_indices(random, sizes.edges * sizes.basis, sizes.points)),
        source(is_weighting ? range(sizes.edges) : random_indices(random, sizes.edges, x.shape[0])),
        target(is_weighting ? source : random_indices(random, sizes.edges, grad.shape[0])) {}

  /// The result, and the gradients of `x`, `weight` and `basis`.
  [[nodiscard]] std::vector<Tensor> reference(Reduction reduction) const {
    std::vector found{Tensor(grad.shape), Tensor(x.shape), Tensor(weight.shape),
                      Tensor(basis.shape)};
    Reals degree(grad.shape[0]);
    for (const std::int64_t to : target) ++degree[to];
    for (std::int64_t term = 0; term < std::ssize(index); ++term) {
      const std::int64_t from = source[term / basis.shape[1]];
      const std::int64_t to = target[term / basis.shape[1]];
      const double share = reduction == Reduction::Mean ? 1 / degree[to] : 1;
      const double b = share * basis.values[term];
      for (std::int64_t i = 0; i < x.shape[1]; ++i) {
        const std::int64_t row = (index[term] * x.shape[1]) + i;
        for (std::int64_t o = 0; o < grad.shape[1]; ++o) {
          found[0](to, o) += b * x(from, i) * weight(row, o);
          found[1](from, i) += b * grad(to, o) * weight(row, o);
          found[2](row, o) += b * grad(to, o) * x(from, i);
          found[3].values[term] += share * grad(to, o) * x(from, i) * weight(row, o);
        }
      }
    }
    return found;
  }

  /// The result, and those gradients that are returned.
  [[nodiscard]] Results run(DType dtype, Reduction reduction, SplineWanted wanted = {}) const {
    const Results in = results(x.as(dtype), grad.as(dtype), weight.as(dtype), basis.as(dtype));
    const SplineFilter filter{in[2], in[3], {index, basis.shape}};
    const Edges edges{source, target, grad.shape[0]};
    Results all = results(is_weighting ? spline_weighting(in[0], filter)
                                       : spline_conv(in[0], edges, filter, reduction));
    auto gradients = is_weighting
                         ? spline_weighting_backward(in[1], in[0], filter, wanted)
                         : spline_conv_backward(in[1], in[0], edges, filter, reduction, wanted);
    if (gradients.x) all.push_back(std::move(*gradients.x));
    if (gradients.weight) all.push_back(std::move(*gradients.weight));
    if (gradients.basis) all.push_back(std::move(*gradients.basis));
    return all;
  }

  /// Puts another graph's nodes and edges after this one's.
  void append(const Layer& other) {
    for (const std::int64_t from : other.source) source.push_back(x.shape[0] + from);
    for (const std::int64_t to : other.target) target.push_back(grad.shape[0] + to);
    index.insert(index.end(), other.index.begin(), other.index.end());
    x = stacked(x, other.x);
    grad = stacked(grad, other.grad);
    basis = stacked(basis, other.basis);
  }

  bool is_weighting;
  Tensor x, grad, weight, basis;
  Integers index, source, target;
};

void check_layer(Sizes sizes) {
  SCOPED_TRACE(
      message(sizes.nodes, " nodes, ", sizes.edges, " edges, ", sizes.in, " to ", sizes.out));
  std::mt19937_64 random(1);
  const Layer layer(random, sizes);
  for (const Reduction reduction : {Reduction::Sum, Reduction::Mean}) {
    expect_results([&](DType dtype) { return layer.run(dtype, reduction); },
                   layer.reference(reduction));
    if (layer.is_weighting) break;
  }
}

TEST(SplineProducts, MatchAPlainLoopAtEveryWidth) {
  for (const std::int64_t in : {0, 1, 3, 4, 9, 33}) {
    for (const std::int64_t out : {0, 1, 3, 5, 8, 65}) {
      check_layer({20, 70, 9, 4, in, out});
      check_layer({-1, 30, 9, 4, in, out});
    }
  }
  check_layer({10, 30, 3, 2, 257, 9});
}

TEST(SplineProducts, MatchAPlainLoopAtEverySize) {
  for (const std::int64_t in : {2, 5}) {  // Direct products, then tiled ones.
    check_layer({0, 0, 4, 2, in, 3});
    check_layer({-1, 0, 0, 2, in, 3});
    check_layer({5, 0, 4, 2, in, 3});
    check_layer({5, 9, 4, 0, in, 3});
    check_layer({20, 30, 500, 2, in, 3});  // Most control points are unused.
    check_layer({2, 3000, 4, 8, in, 3});   // Each target is larger than a block.
    for (const std::int64_t edges : {191, 192, 193}) check_layer({-1, edges, 1, 1, in, 3});
    check_layer({-1, 3000, 5, 4, in, 3});       // Several blocks, of several tiles.
    check_layer({3000, 18'000, 27, 8, in, 3});  // More than 32 blocks.
  }
}

TEST(SplineProducts, GiveOnlyTheWantedGradients) {
  std::mt19937_64 random(2);
  for (const std::int64_t in : {2, 5}) {
    const Layer layer(random, {20, 70, 9, 4, in, 3});
    const Results all = layer.run(DType::Float32, Reduction::Mean);
    for (const int only : {1, 2, 3}) {
      const Results one =
          layer.run(DType::Float32, Reduction::Mean, {only == 1, only == 2, only == 3});
      ASSERT_EQ(one.size(), 2U);
      EXPECT_TRUE(same_bits(one[1], all[only]));
    }
  }
}

void check_after_other_graphs(std::mt19937_64& random, Sizes sizes) {
  const Layer alone(random, sizes);
  for (const std::int64_t edges : {1, 6, 19, 700}) {
    SCOPED_TRACE(message(sizes.in, " to ", sizes.out, " after ", edges, " edges"));
    Layer both(random, {edges, edges, sizes.points, sizes.basis, sizes.in, sizes.out});
    both.weight = alone.weight;
    both.append(alone);
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      const Results expected = alone.run(dtype, Reduction::Mean, {.weight = false});
      const Results found = both.run(dtype, Reduction::Mean, {.weight = false});
      for (const int i : {0, 1, 2}) {
        EXPECT_TRUE(ends_with(found[i], expected[i])) << "result " << i << ", " << name_of(dtype);
      }
    }
  }
}

TEST(SplineConv, GivesAGraphTheSameBitsAfterOtherGraphs) {
  on_every_isa([] {
    std::mt19937_64 random(3);
    for (const std::int64_t in : {1, 3, 12, 33}) {
      for (const std::int64_t out : {1, 2, 5, 12, 65}) {
        check_after_other_graphs(random, {5, 14, 4, 4, in, out});
      }
    }
    check_after_other_graphs(random, {5, 14, 2, 1, 700, 13});
  });
}

TEST(SplineBasis, RefusesBadArguments) {
  const auto call = [](const Grid& grid) {
    return spline_basis(Tensor({2, std::ssize(grid.open)}).as(DType::Float32), grid.spline());
  };
  const Array pseudo = Tensor({2, 1}).as(DType::Float32);
  EXPECT_INVALID(call({{5}, {1}, 0}), "spline_basis: degree must be 1, 2 or 3, not 0");
  EXPECT_INVALID(call({{5}, {1}, 4}), "not 4");
  EXPECT_INVALID(call({{0}, {0}, 1}), "kernel_size must be at least 1, not 0");
  EXPECT_INVALID(call({{2}, {1}, 2}), "an open spline of degree 2 needs a kernel_size above that");
  EXPECT_INVALID(call({{5, 5}, {1}, 1}), "kernel_size must have the shape [1], not [2]");
  EXPECT_INVALID(call({{1 << 30, 1 << 30}, {1, 1}, 1}), "more than 2^40 control points");
  EXPECT_INVALID(call({Integers(21, 1), Integers(21), 1}), "more than 2^20 basis functions");
  EXPECT_INVALID(spline_basis(pseudo, {Reals{5}, Integers{1}}), "signed integers, not float64");
  EXPECT_INVALID(spline_basis_backward(pseudo, pseudo, {Integers{5}, Integers{1}}),
                 "grad must have the shape [2, 2], not [2, 1]");
}

TEST(SplineProducts, RefuseBadArguments) {
  const auto error_after = [](const std::function<void(Layer&)>& change, std::int64_t nodes = 4) {
    std::mt19937_64 random(4);
    Layer layer(random, {nodes, 6, 5, 2, 3, 2});
    change(layer);
    return layer.run(DType::Float32, Reduction::Sum);
  };
  EXPECT_OUT_OF_RANGE(error_after([](Layer& l) { l.index[3] = 5; }),
                      "spline_conv: weight_index holds 5 at position 3");
  EXPECT_OUT_OF_RANGE(error_after([](Layer& l) { l.index[0] = -1; }, -1),
                      "spline_weighting: weight_index holds -1");
  EXPECT_OUT_OF_RANGE(error_after([](Layer& l) { l.source[0] = 4; }), "source index holds 4");
  EXPECT_OUT_OF_RANGE(error_after([](Layer& l) { l.target[0] = 6; }), "target index holds 6");
  EXPECT_INVALID(error_after([](Layer& l) { l.x = l.grad; }), "x must have the shape [*, 3]");
  EXPECT_INVALID(error_after([](Layer& l) { l.weight = l.x; }), "weight must have the shape");
  EXPECT_INVALID(error_after([](Layer& l) { l.basis = l.x; }), "basis must have the shape [6, *]");
  EXPECT_INVALID(error_after([](Layer& l) { l.grad = Tensor({6, 1}); }),
                 "spline_conv_backward: grad must have the shape [6, 2]");
  EXPECT_INVALID(spline_conv({}, {}, {}, Reduction::Max), "reduce must be 'sum' or 'mean'");
}

}  // namespace
}  // namespace isobatch::testing

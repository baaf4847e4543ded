// Each op and its backward pass, timed apart, on one thread and on two.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>

#include "isobatch/core/parallel.hpp"
#include "isobatch/ops/dense.hpp"
#include "isobatch/ops/linear.hpp"
#include "isobatch/ops/neighbors.hpp"
#include "isobatch/ops/normalize.hpp"
#include "isobatch/ops/power_mean.hpp"
#include "isobatch/ops/quantile.hpp"
#include "isobatch/ops/spline.hpp"
#include "kernels/product_kernels.hpp"
#include "workload.hpp"

namespace isobatch::benchmarks {
namespace {

using namespace ops;
using benchmark::State;
using Integers = std::vector<std::int64_t>;

constexpr std::int64_t kChannels = 64;

enum class Pass : std::uint8_t { Forward, Backward };

/// A triangulated torus of 21,348 edges.
Graph mesh() {
  Graph graph{.nodes = 3558, .batch = {}, .source = {}, .target = {}};
  for (std::int64_t node = 0; node < graph.nodes; ++node) {
    for (const std::int64_t step : {1, 60, 61}) graph.connect(node, (node + step) % graph.nodes);
  }
  return graph;
}

template <typename Call>
void measure(State& state, const Call& call) {
  const int before = num_threads();
  set_num_threads(static_cast<int>(state.range(0)));
  for ([[maybe_unused]] const auto iteration : state) benchmark::DoNotOptimize(call());
  set_num_threads(before);
}

/// `backward` takes the gradient of what `forward` returns.
template <typename Forward, typename Backward>
void measure(State& state, Pass pass, const Forward& forward, const Backward& backward) {
  if (pass == Pass::Forward) {
    measure(state, forward);
  } else {
    const Array grad = uniform(forward().shape);
    measure(state, [&] { return backward(grad); });
  }
}

/// A molecule batch's nodes by graph, or its messages by their unsorted targets.
struct Rows {
  explicit Rows(bool by_target)
      : graph(molecule_batch()),
        segments(by_target ? Segments::by_index(graph.target, graph.nodes)
                           : Segments::by_index(graph.batch, kGraphs)),
        x(uniform({segments.values.shape[0], kChannels})) {}

  Graph graph;
  Segments segments;
  Array x;
};

constexpr bool kReadout = false;
constexpr bool kMessages = true;

void reducing(State& state, Pass pass, bool by_target, Reduction reduction) {
  const Rows in(by_target);
  measure(
      state, pass, [&] { return segment_reduce(in.x, in.segments, reduction); },
      [&](const Array& grad) {
        return segment_reduce_backward(grad, in.x, in.segments, reduction);
      });
}

void gathering(State& state, Pass pass, Reduction reduction) {
  const Rows in(kReadout);
  const Edges edges = in.graph.edges();
  measure(
      state, pass, [&] { return gather_reduce(in.x, edges, {}, reduction); },
      [&](const Array& grad) { return gather_reduce_backward(grad, in.x, edges, {}, reduction); });
}

void ranking(State& state, Pass pass, bool by_target, Interpolation interpolation, int count) {
  const Rows in(by_target);
  Quantiles quantiles{std::vector<double>(count), interpolation};
  for (int i = 0; i < count; ++i) quantiles.q[i] = (i + 1.0) / (count + 1);
  measure(
      state, pass, [&] { return quantile(in.x, in.segments, quantiles); },
      [&](const Array& grad) { return quantile_backward(grad, in.x, in.segments, quantiles); });
}

void power_means(State& state, Pass pass, bool by_target) {
  const Rows in(by_target);
  const std::vector<float> p{2.5F};
  measure(
      state, pass, [&] { return power_mean(in.x, in.segments, p); },
      [&](const Array& grad) { return power_mean_backward(grad, in.x, in.segments, p); });
}

void normalizing(State& state, Pass pass, bool by_target) {
  const Rows in(by_target);
  const ArrayView x = in.x;
  const std::vector<std::uint8_t> real(x.shape[0], 1);
  const Normalization options{{real.data(), DType::Bool, {x.shape[0]}}};
  measure(
      state, pass, [&] { return normalize(x, options).values; },
      [&](const Array& grad) { return normalize_backward(grad, x, options); });
}

void sorting(State& state, Pass pass, std::int64_t k) {
  const Rows in(kReadout);
  measure(
      state, pass, [&] { return sort_pool(in.x, in.segments, k); },
      [&](const Array& grad) { return sort_pool_backward(grad, in.x, in.segments, k); });
}

void densifying(State& state, Pass pass, std::int64_t slots) {
  const Rows in(kReadout);
  measure(
      state, pass, [&] { return dense_batch(in.x, in.segments, slots).values; },
      [&](const Array& grad) { return dense_batch_backward(grad, in.x, in.segments, slots); });
}

enum class SplineOp : std::uint8_t { Basis, Weighting, Conv };

void splines(State& state, Pass pass, SplineOp op) {
  const Graph graph = mesh();
  const Edges edges = graph.edges();
  const std::int64_t count = std::ssize(graph.source);
  const Integers sizes(3, 5);
  const Integers open(3, 1);
  const Spline spline{sizes, open, 1};
  const Array pseudo = uniform({count, 3});
  if (op == SplineOp::Basis) {
    measure(
        state, pass, [&] { return spline_basis(pseudo, spline).basis; },
        [&](const Array& grad) { return spline_basis_backward(grad, pseudo, spline); });
    return;
  }
  const SplineBasis basis = spline_basis(pseudo, spline);
  const Array weight = uniform({volume(sizes), kChannels, kChannels});
  const SplineFilter filter{weight, basis.basis, basis.weight_index};
  const Array x = uniform({op == SplineOp::Conv ? graph.nodes : count, kChannels});
  if (op == SplineOp::Weighting) {
    measure(
        state, pass, [&] { return spline_weighting(x, filter); },
        [&](const Array& grad) { return spline_weighting_backward(grad, x, filter); });
  } else {
    measure(
        state, pass, [&] { return spline_conv(x, edges, filter, Reduction::Mean); },
        [&](const Array& grad) {
          return spline_conv_backward(grad, x, edges, filter, Reduction::Mean);
        });
  }
  // Each of the three gradients counts as one more product.
  const std::int64_t products = volume(basis.basis.shape) * (pass == Pass::Forward ? 1 : 3);
  state.counters["FLOP"] = {static_cast<double>(2 * products * kChannels * kChannels),
                            benchmark::Counter::kIsIterationInvariantRate};
}

/// 32 clouds of 1,024 points. In three dimensions they lie on a surface, as a scan's do.
void searching(State& state, std::int64_t dimensions, std::optional<double> radius, bool slots) {
  Integers batch;
  for (std::int64_t cloud = 0; cloud < 32; ++cloud) batch.insert(batch.end(), 1024, cloud);
  const Array x = uniform({std::ssize(batch), dimensions});
  for (auto rest = x.values<float>(); dimensions == 3 && !rest.empty(); rest = rest.subspan(3)) {
    rest[2] = std::sin(4 * rest[0]) * std::cos(4 * rest[1]) / 2;
  }
  const Points points{x, batch};
  const NeighborSearch search{.k = 16, .radius = radius, .skip_self = true};
  measure(state, [&] {
    return slots ? neighbor_slots(points, points, search).edge_index
                 : neighbors(points, points, search);
  });
}

/// A layer's product on one thread, by our kernel or by Eigen's for the same instruction set.
void multiplying(State& state, Pass pass, bool by_eigen) {
  constexpr std::int64_t kRows = 1632;
  const std::int64_t width = state.range(1);
  const Array x = uniform({kRows, width});
  const Array weight = uniform({width, width});
  const Linear layer{{{x, weight}}};
  const auto eigen = kernels<ProductKernels<float>>();
  const auto data = [](const Array& array) { return array.values<float>().data(); };
  const Array rows = uniform(x.shape);
  const Array sums = uniform(weight.shape);
  if (by_eigen) {
    measure(state, [&] {
      const bool is_forward = pass == Pass::Forward;
      eigen.multiply(data(x), data(weight), is_forward, kRows, width, width, data(rows));
      if (!is_forward) {
        eigen.add_transposed_product(data(rows), data(x), width, kRows, width, data(sums));
      }
      return data(rows);
    });
  } else {
    measure(
        state, pass, [&] { return linear(layer); },
        [&](const Array& grad) { return linear_backward(grad, std::nullopt, layer); });
  }
  state.counters["FLOP"] = {
      static_cast<double>((pass == Pass::Forward ? 2 : 4) * kRows * width * width),
      benchmark::Counter::kIsIterationInvariantRate};
}

void by_widths(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"threads", "width"})->ArgsProduct({{1}, {32, 64, 100, 128, 300}});
}

void by_threads(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgName("threads")->Arg(1)->Arg(2)->Unit(benchmark::kMillisecond)->UseRealTime();
}

#define ONE_PASS(name, function, ...) \
  BENCHMARK_CAPTURE(function, , __VA_ARGS__)->Name(name)->Apply(by_threads)
#define BOTH_PASSES(name, function, ...)                \
  ONE_PASS(name, function, Pass::Forward, __VA_ARGS__); \
  ONE_PASS(name "Backward", function, Pass::Backward, __VA_ARGS__)

BOTH_PASSES("ReadoutSum", reducing, kReadout, Reduction::Sum);
BOTH_PASSES("ReadoutMax", reducing, kReadout, Reduction::Max);
BOTH_PASSES("MessageMean", reducing, kMessages, Reduction::Mean);
BOTH_PASSES("GatherSum", gathering, Reduction::Sum);
BOTH_PASSES("GatherMax", gathering, Reduction::Max);
BOTH_PASSES("ReadoutMedian", ranking, kReadout, Interpolation::Lower, 1);
BOTH_PASSES("MessageMedian", ranking, kMessages, Interpolation::Lower, 1);
BOTH_PASSES("ReadoutQuartiles", ranking, kReadout, Interpolation::Linear, 3);
BOTH_PASSES("MessageQuartiles", ranking, kMessages, Interpolation::Linear, 3);
BOTH_PASSES("ReadoutPowerMean", power_means, kReadout);
BOTH_PASSES("Normalize", normalizing, kReadout);
BOTH_PASSES("SortPool", sorting, 30);
BOTH_PASSES("DenseBatch", densifying, 64);
BOTH_PASSES("SplineBasis", splines, SplineOp::Basis);
BOTH_PASSES("SplineWeighting", splines, SplineOp::Weighting);
BOTH_PASSES("SplineConv", splines, SplineOp::Conv);
BENCHMARK_CAPTURE(multiplying, Linear, Pass::Forward, false)->Apply(by_widths);
BENCHMARK_CAPTURE(multiplying, Eigen, Pass::Forward, true)->Apply(by_widths);
BENCHMARK_CAPTURE(multiplying, LinearBackward, Pass::Backward, false)->Apply(by_widths);
BENCHMARK_CAPTURE(multiplying, EigenBackward, Pass::Backward, true)->Apply(by_widths);
ONE_PASS("Knn3D", searching, 3, std::nullopt, false);
ONE_PASS("Knn3DSlots", searching, 3, std::nullopt, true);
ONE_PASS("Knn64D", searching, 64, std::nullopt, false);
ONE_PASS("Radius3D", searching, 3, 0.08, false);

}  // namespace
}  // namespace isobatch::benchmarks

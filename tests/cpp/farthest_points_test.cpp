#include "isobatch/ops/farthest_points.hpp"

#include <algorithm>
#include <cmath>

#include "isobatch/ops/interpolate.hpp"
#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

/// Multiples of 1 / `steps` in [-1, 1], whose distances float32 holds exactly.
Tensor lattice(std::mt19937_64& random, const Shape& shape, double steps) {
  Tensor points = uniform(random, shape);
  for (double& value : points.values) value = std::round(value * steps) / steps;
  return points;
}

double squared_distance(const Tensor& a, std::int64_t i, const Tensor& b, std::int64_t j) {
  double total = 0;
  for (std::int64_t d = 0; d < a.shape[1]; ++d) total += (a(i, d) - b(j, d)) * (a(i, d) - b(j, d));
  return total;
}

void sample_plainly(const Tensor& x, const Integers& rows, double ratio, double start, Reals& out) {
  Reals distances(rows.size(), kInf);
  auto next = static_cast<std::size_t>(start * rows.size());
  for (int taken = 0; taken < ratio * rows.size(); ++taken) {
    out.push_back(rows[next]);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      distances[i] = std::min(distances[i], squared_distance(x, rows[i], x, rows[next]));
    }
    distances[next] = -1;
    next = std::ranges::max_element(distances) - distances.begin();
  }
}

/// Some points are masked out, and some are made not finite.
void check(std::mt19937_64& random, Tensor x, const Integers& sizes, double ratio) {
  Integers batch;
  Reals start;
  Reals expected;
  std::vector<std::uint8_t> mask;
  for (std::int64_t graph = 0; graph < std::ssize(sizes); ++graph) {
    Integers rows;
    for (std::int64_t i = 0; i < sizes[graph]; ++i) {
      const std::int64_t row = std::ssize(batch);
      const std::uint64_t fate = random() % 40;
      batch.push_back(graph);
      mask.push_back(fate == 0 ? 0 : 1);
      if (fate == 1) x(row, 0) = row % 2 == 0 ? kNan : -kInf;
      if (fate > 1) rows.push_back(row);
    }
    start.push_back(static_cast<double>(random() % 64) / 64);
    sample_plainly(x, rows, ratio, start.back(), expected);
  }
  const std::int64_t slots = std::ssize(expected) + 2;
  expected.resize(slots, x.shape[0] - 1);
  expect_results(
      [&](DType dtype) {
        const Array points = x.as(dtype);
        const ArrayView counts(mask.data(), DType::Bool, {x.shape[0]});
        Samples samples = farthest_points({points, batch, counts}, {ratio, start, slots});
        EXPECT_EQ(std::ranges::count(samples.mask.values<bool>(), true), slots - 2);
        return results(std::move(samples.index));
      },
      {Tensor({slots}, expected)}, 0);
}

TEST(FarthestPoints, AreThoseOfAPlainLoop) {
  std::mt19937_64 random(1);
  for (const std::int64_t dimensions : {1, 2, 3, 9}) {
    for (const double ratio : {0.25, 1.0}) {
      SCOPED_TRACE(message(dimensions, " dimensions, ratio ", ratio));
      check(random, lattice(random, {200, dimensions}, 4), {1, 0, 31, 33, 0, 2, 133}, ratio);
    }
  }
}

TEST(FarthestPoints, BucketsChangeNoResult) {
  std::mt19937_64 random(2);
  for (const std::int64_t dimensions : {1, 2, 3, 5}) {
    for (const double steps : {2, 256}) {
      SCOPED_TRACE(message(dimensions, " dimensions, ", steps, " steps"));
      check(random, lattice(random, {2700, dimensions}, steps), {1500, 1200}, 0.125);
    }
  }
  // More than one block of buckets.
  check(random, lattice(random, {12000, 3}, 256), {12000}, 1.0 / 128);
}

TEST(FarthestPoints, FindTheFewThatDifferAmongDuplicates) {
  std::mt19937_64 random(3);
  Tensor x({3000, 3});
  for (const std::int64_t row : {7, 1500, 2999}) x(row, row % 3) = 1;
  check(random, x, {3000}, 0.0625);
}

TEST(FarthestPoints, DistancesThatOverflowTie) {
  const std::vector<float> x{0, 3e38F, -3e38F, 1};
  const Samples samples = farthest_points({ArrayView(x, {4, 1})}, {.ratio = 1});
  EXPECT_TRUE(is_close(samples.index, Tensor({4}, {0, 1, 2, 3}), 0));
}

TEST(FarthestPoints, NameABadArgument) {
  const Array x = Tensor({4, 2}).as(DType::Float32);
  EXPECT_INVALID(farthest_points({x}, {.ratio = kNan}), "fps: ratio must be above 0");
  EXPECT_INVALID(farthest_points({x}, {.start = Reals{1}}), "start must lie in [0, 1)");
  EXPECT_INVALID(farthest_points({x}, {.start = Reals{}}), "the length of start");
  EXPECT_INVALID(farthest_points({x}, {.slots = 1}), "there are 2 samples, but 1 slots");
  EXPECT_OUT_OF_RANGE(farthest_points({x, Integers{0, 0, 0, 1}}, {.start = Reals{0}}), "holds 1");
}

TEST(Nearest, IsThatOfAPlainLoop) {
  std::mt19937_64 random(4);
  const Tensor points = lattice(random, {300, 3}, 4);
  Tensor queries = lattice(random, {700, 3}, 8);
  queries(5, 1) = kNan;
  Tensor expected({700});
  for (std::int64_t q = 0; q < 700; ++q) {
    double best = kInf;
    expected.values[q] = -1;
    for (std::int64_t p = 0; p < 300; ++p) {
      const double distance = squared_distance(queries, q, points, p);
      if (distance < best) expected.values[q] = p;
      best = std::min(best, distance);
    }
  }
  expect_results(
      [&](DType dtype) { return results(nearest({queries.as(dtype)}, {points.as(dtype)})); },
      {expected}, 0);
}

TEST(Interpolate, IsThatOfAPlainLoop) {
  std::mt19937_64 random(5);
  constexpr std::int64_t kQueries = 900;
  const Tensor points = lattice(random, {40, 2}, 4);
  const Tensor queries = lattice(random, {kQueries, 2}, 4);
  const Integers neighbors = random_indices(random, 3 * kQueries, 40);
  std::vector<std::uint8_t> mask(neighbors.size());
  for (auto& counts : mask) counts = random() % 3 == 0 ? 0 : 1;
  Tensor weights({kQueries, 40});
  Reals totals(kQueries);
  for (std::int64_t slot = 0; slot < std::ssize(mask); ++slot) {
    const double distance = squared_distance(queries, slot / 3, points, neighbors[slot]);
    weights(slot / 3, neighbors[slot]) += mask[slot] / std::max(distance, 1e-16);
    totals[slot / 3] += mask[slot] / std::max(distance, 1e-16);
  }
  for (const std::int64_t channels : {1, 21}) {
    const Tensor x = uniform(random, {40, channels});
    const Tensor grad = uniform(random, {kQueries, channels});
    Tensor out(grad.shape);
    Tensor grad_x(x.shape);
    for (std::int64_t pair = 0; pair < kQueries * 40; ++pair) {
      const auto [q, p] = std::div(pair, std::int64_t{40});
      for (std::int64_t c = 0; c < channels && totals[q] > 0; ++c) {
        out(q, c) += weights(q, p) / totals[q] * x(p, c);
        grad_x(p, c) += weights(q, p) / totals[q] * grad(q, c);
      }
    }
    expect_results(
        [&](DType dtype) {
          const Array pos_x = points.as(dtype);
          const Array pos_y = queries.as(dtype);
          const Stencil stencil{
              pos_x, pos_y, {neighbors, {kQueries, 3}}, {mask.data(), DType::Bool, {kQueries, 3}}};
          return results(interpolate(x.as(dtype), stencil),
                         interpolate_backward(grad.as(dtype), x.as(dtype), stencil));
        },
        {out, grad_x});
  }
}

TEST(Interpolate, ChecksOnlyTheSlotsThatCount) {
  const Array x = Tensor({2, 1}).as(DType::Float32);
  const Integers neighbors{0, 2};
  std::vector<std::uint8_t> mask{1, 0};
  const Stencil stencil{x, x, {neighbors, {2, 1}}, {mask.data(), DType::Bool, {2, 1}}};
  EXPECT_TRUE(is_close(interpolate(x, stencil), Tensor({2, 1}), 0));
  mask[1] = 1;
  EXPECT_OUT_OF_RANGE(interpolate(x, stencil), "knn_interpolate: neighbors holds 2");
}

}  // namespace
}  // namespace isobatch::testing

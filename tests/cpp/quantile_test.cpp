#include "isobatch/ops/quantile.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;
using enum Interpolation;

/// A rank, or a point between two.
double position_of(double q, std::int64_t rows, Interpolation interpolation) {
  const double position = q * static_cast<double>(rows - 1);
  switch (interpolation) {
    case Lower: return std::floor(position);
    case Higher: return std::ceil(position);
    case Nearest: return std::nearbyint(position);
    case Midpoint: return (std::floor(position) + std::ceil(position)) / 2;
    default: return position;
  }
}

std::vector<Tensor> reference(const Tensor& grad, const Tensor& x, const Grouping& grouping,
                              const Quantiles& quantiles) {
  Tensor out(grad.shape, Reals(grad.values.size(), quantiles.fill_value));
  Tensor grad_x(x.shape);
  const auto members = grouping.members();
  for (std::int64_t s = 0; s < grouping.count; ++s) {
    for (std::int64_t c = 0; c < x.shape[1] && !members[s].empty(); ++c) {
      Integers rows = members[s];
      const auto nan = std::ranges::find_if(rows, [&](auto row) { return std::isnan(x(row, c)); });
      if (nan != rows.end()) rows = {*nan};
      std::ranges::sort(rows, {}, [&](std::int64_t row) { return std::pair(x(row, c), row); });
      std::int64_t at = s * std::ssize(quantiles.q);
      for (const double q : quantiles.q) {
        const double position = position_of(q, std::ssize(rows), quantiles.interpolation);
        const double fraction = position - std::floor(position);
        const std::int64_t low = rows[std::llround(std::floor(position))];
        const std::int64_t high = rows[std::llround(std::ceil(position))];
        out(at, c) =
            low == high ? x(low, c) : ((1 - fraction) * x(low, c)) + (fraction * x(high, c));
        grad_x(low, c) += (1 - fraction) * grad(at, c);
        grad_x(high, c) += fraction * grad(at, c);
        ++at;
      }
    }
  }
  return {out, grad_x};
}

void check(std::mt19937_64& random, const Tensor& x, const Grouping& grouping,
           const Quantiles& quantiles) {
  const Tensor grad = uniform(random, {grouping.count, std::ssize(quantiles.q), x.shape[1]});
  expect_results(
      [&](DType dtype) {
        const Array values = x.as(dtype);
        return results(quantile(values, grouping.segments(), quantiles),
                       quantile_backward(grad.as(dtype), values, grouping.segments(), quantiles));
      },
      reference(grad, x, grouping, quantiles), 0.01);
}

TEST(Quantile, MatchesAPlainLoop) {
  for_each_segment_case([](auto& random, const Grouping& grouping, std::int64_t channels) {
    check(random, with_ties(random, {grouping.rows(), channels}), grouping,
          {{0.5, 0.3}, Linear, -7});
  });
}

TEST(Quantile, InterpolatesInEveryWayAtEverySmallSize) {
  std::mt19937_64 random(1);
  const Grouping grouping = groupings(random, range(140))[2];
  for (const Interpolation interpolation : {Linear, Lower, Higher, Nearest, Midpoint}) {
    SCOPED_TRACE(static_cast<int>(interpolation));
    check(random, with_ties(random, {grouping.rows(), 1}), grouping,
          {{1, 0.5, 0, 0.25, 0.5, 0.9, 0.1}, interpolation, kNan});
  }
}

TEST(Quantile, KeepsNanAndInfinitiesInTheirSegmentAndChannel) {
  std::mt19937_64 random(2);
  for (const Grouping& grouping : groupings(random, {3, 2, 2, 70, 400, 400})) {
    for (const std::int64_t channels : {1, 3, 9}) {
      Tensor x = uniform(random, {grouping.rows(), channels});
      const auto rows = grouping.members();
      x(rows[0][2], 0) = x(rows[3][9], 0) = x(rows[3][4], 0) = x(rows[4][7], channels - 1) = kNan;
      x(rows[1][0], 0) = x(rows[1][1], 0) = x(rows[5][3], 0) = kInf;
      x(rows[2][1], 0) = x(rows[5][9], 0) = -kInf;
      check(random, x, grouping, {{0, 0.5, 1}, Linear});
    }
  }
}

TEST(Quantile, InterpolatesBetweenHugeValues) {
  const std::vector<float> x{-3e38F, 3e38F};
  const Array middle = quantile({x, {2, 1}}, Segments::by_ptr(Integers{0, 2}), {{0.5}, Linear});
  EXPECT_EQ(middle.values<float>()[0], 0);
}

TEST(Quantile, DefaultsToTheLowerMedian) {
  const Reals x{4, 1, 3, 2};
  EXPECT_EQ(Tensor(quantile({x, {4, 1}}, Segments::by_ptr(Integers{0, 0, 4}), {})).values,
            (Reals{0, 2}));
}

TEST(Interpolations, HaveNames) {
  EXPECT_EQ(interpolation_named("linear"), Linear);
  EXPECT_EQ(interpolation_named("lower"), Lower);
  EXPECT_EQ(interpolation_named("higher"), Higher);
  EXPECT_EQ(interpolation_named("nearest"), Nearest);
  EXPECT_EQ(interpolation_named("midpoint"), Midpoint);
  EXPECT_INVALID(interpolation_named("cubic"), "not 'cubic'");
}

TEST(Quantile, RefusesBadArguments) {
  const Array x = Tensor({3, 2}).as(DType::Float32);
  const Integers index{0, 0, 1};
  const auto segments = Segments::by_index(index, 2);
  ArrayView endless = x;
  endless.shape[0] = std::int64_t{1} << 31;
  endless.strides[0] = 0;
  EXPECT_INVALID(quantile(x, segments, {.q = Reals()}), "quantile: q must hold at least one");
  EXPECT_INVALID(quantile(x, segments, {{0.5, 1.5}}), "q must be in [0, 1], not 1.5");
  EXPECT_INVALID(quantile(x, segments, {{-0.5}}), "not -0.5");
  EXPECT_INVALID(quantile(x, segments, {{kNan}}), "not nan");
  EXPECT_INVALID(quantile(endless, segments, {}), "the limit is 2^31 - 1");
  EXPECT_OUT_OF_RANGE(quantile(x, Segments::by_index(index, 1), {}), "quantile: index holds 1");
  EXPECT_INVALID(quantile_backward(x, x, segments, {}), "grad must have the shape [2, 1, 2]");
}

}  // namespace
}  // namespace isobatch::testing

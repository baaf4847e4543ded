#include "isobatch/ops/power_mean.hpp"

#include <algorithm>
#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

/// The result, and the gradients of `x` and of `p`. Every base must be positive once clamped.
std::vector<Tensor> reference(const Tensor& grad, const Tensor& x, const Grouping& grouping,
                              const Tensor& p, Clamp clamp) {
  Tensor out(grad.shape);
  Tensor grad_x(x.shape);
  Tensor grad_p(p.shape);
  const auto clamped = [&](double value) { return std::clamp(value, clamp.min, clamp.max); };
  const auto members = grouping.members();
  for (std::int64_t s = 0; s < grouping.count; ++s) {
    const auto size = static_cast<double>(members[s].size());
    for (std::int64_t c = 0; c < x.shape[1]; ++c) {
      const double exponent = p.values[c % p.shape[0]];
      double& by_p = grad_p.values[c % p.shape[0]];
      double mean = 0;
      for (const std::int64_t i : members[s]) mean += std::pow(clamped(x(i, c)), exponent) / size;
      out(s, c) = std::pow(clamped(mean), 1 / exponent);
      by_p -= grad(s, c) * out(s, c) * std::log(clamped(mean)) / (exponent * exponent);
      if (mean != clamped(mean)) continue;
      for (const std::int64_t i : members[s]) {
        const double base = clamped(x(i, c));
        const double part = grad(s, c) * out(s, c) * std::pow(base, exponent) / (mean * size);
        by_p += part * std::log(base) / exponent;
        if (base == x(i, c)) grad_x(i, c) = part / base;
      }
    }
  }
  return {out, grad_x, grad_p};
}

Results run(const Tensor& grad, const Tensor& x, const Segments& segments, const Tensor& p,
            Clamp clamp, DType dtype) {
  auto gradients = power_mean_backward(grad.as(dtype), x.as(dtype), segments, p.as(dtype), clamp);
  return results(power_mean(x.as(dtype), segments, p.as(dtype), clamp), std::move(gradients.x),
                 std::move(gradients.p));
}

void check(std::mt19937_64& random, const Tensor& x, const Grouping& grouping, const Tensor& p,
           Clamp clamp) {
  const Tensor grad = uniform(random, {grouping.count, x.shape[1]});
  expect_results([&](DType dtype) { return run(grad, x, grouping.segments(), p, clamp, dtype); },
                 reference(grad, x, grouping, p, clamp));
}

TEST(PowerMean, MatchesAPlainLoop) {
  for_each_segment_case([](auto& random, const Grouping& grouping, std::int64_t channels) {
    check(random, uniform(random, {grouping.rows(), channels}, -0.5, 3), grouping,
          uniform(random, {channels}, 1.25, 3), {0.125, 2.5});
  });
}

TEST(PowerMean, TakesOneExponentForAllChannels) {
  std::mt19937_64 random(1);
  const Grouping grouping = groupings(random, {1, 5, 70, 2})[2];
  for (const double p : {2.0, 0.5, 1.0, -1.5, 3.0, 80.0}) {
    SCOPED_TRACE(p);
    check(random, uniform(random, {grouping.rows(), 9}, 0.4, 2.5), grouping, {{1}, {p}}, {0, kInf});
  }
}

TEST(PowerMean, HasTheGradientsOfFiniteDifferences) {
  std::mt19937_64 random(2);
  const Grouping grouping = groupings(random, {3, 0, 1, 4})[2];
  Tensor x = uniform(random, {8, 2}, -0.5, 3);
  Tensor p({2}, {1.5, -2});
  const Tensor grad = uniform(random, {4, 2});
  const auto call = [&] { return run(grad, x, grouping.segments(), p, {0.2, 4}, DType::Float64); };
  const auto loss_with = [&](double& value, double step) {
    const double before = std::exchange(value, value + step);
    const Reals out = Tensor(call()[0]).values;
    value = before;
    return std::inner_product(out.begin(), out.end(), grad.values.begin(), 0.0);
  };
  const auto differences = [&](Tensor& input) {
    Tensor slopes(input.shape);
    std::ranges::transform(input.values, slopes.values.begin(), [&](double& value) {
      return (loss_with(value, 1e-6) - loss_with(value, -1e-6)) / 2e-6;
    });
    return slopes;
  };
  const Results found = call();
  EXPECT_TRUE(is_close(found[1], differences(x), 1e-7));
  EXPECT_TRUE(is_close(found[2], differences(p), 1e-7));
}

TEST(PowerMean, HasFiniteGradientsAtZero) {
  const Integers ptr{0, 2};
  const Tensor zeros({2, 1});
  for (const double p : {2.0, 0.5, 3.0, 1.0}) {
    for (const double min : {-1.0, 0.0}) {
      expect_results(
          [&](DType dtype) {
            return run({{1, 1}, {1}}, zeros, Segments::by_ptr(ptr), {{1}, {p}}, {min, 100}, dtype);
          },
          {Tensor({1, 1}), {{2, 1}, Reals(2, p == 1 && min < 0 ? 0.5 : 0)}, Tensor({1})});
    }
  }
}

TEST(PowerMean, KeepsNanAndInfinitiesInTheirSegment) {
  const Tensor x({6, 1}, {kNan, 1, kInf, 1, -kInf, 2});
  const Integers ptr{0, 2, 4, 6};
  for (const double p : {2.0, 0.5, 3.0}) {
    expect_results(
        [&](DType dtype) {
          return results(power_mean(x.as(dtype), Segments::by_ptr(ptr), Reals{p}, {0, kInf}));
        },
        {Tensor({3, 1}, {kNan, kInf, 2 * std::pow(0.5, 1 / p)})});
  }
}

TEST(PowerMean, RefusesBadArguments) {
  const Array x = Tensor({3, 2}).as(DType::Float32);
  const Integers index{0, 0, 1};
  const auto segments = Segments::by_index(index, 2);
  const Reals p{2};
  EXPECT_INVALID(power_mean(x, segments, Reals{1, 0}), "power_mean: p must not be 0");
  EXPECT_INVALID(power_mean(x, segments, Reals(3, 1)), "p must have the shape [2], not [3]");
  EXPECT_INVALID(power_mean(x, segments, p, {2, 1}), "clamp_min, 2, must not exceed clamp_max, 1");
  EXPECT_INVALID(power_mean(x, segments, p, {kNan, 1}), "clamp_min, nan");
  EXPECT_OUT_OF_RANGE(power_mean(x, Segments::by_index(index, 1), p), "index holds 1");
  EXPECT_INVALID(power_mean_backward(x, x, segments, p), "grad must have the shape [2, 2]");
}

}  // namespace
}  // namespace isobatch::testing

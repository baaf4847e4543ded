#include "isobatch/ops/softmax.hpp"

#include <algorithm>
#include <cmath>

#include "isobatch/ops/reduce.hpp"
#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

/// Calls `body(segment, its rows, channel)`.
template <typename Body>
void for_each_column(const Grouping& grouping, std::int64_t channels, const Body& body) {
  const auto members = grouping.members();
  for (std::int64_t s = 0; s < grouping.count; ++s) {
    for (std::int64_t c = 0; c < channels; ++c) body(s, members[s], c);
  }
}

TEST(Softmax, IsThatOfAPlainLoop) {
  for_each_segment_case([](auto& random, const Grouping& grouping, std::int64_t channels) {
    const Tensor x = uniform(random, {grouping.rows(), channels}, 90, 100);
    const Tensor grad = uniform(random, x.shape);
    Tensor out(x.shape);
    Tensor grad_x(x.shape);
    for_each_column(grouping, channels, [&](auto, const Integers& rows, std::int64_t c) {
      double total = 0;
      double mean = 0;
      for (const auto i : rows) total += out(i, c) = std::exp(x(i, c));
      for (const auto i : rows) mean += (out(i, c) /= total) * grad(i, c);
      for (const auto i : rows) grad_x(i, c) = out(i, c) * (grad(i, c) - mean);
    });
    expect_results(
        [&](DType dtype) {
          const Array values = x.as(dtype);
          return results(segment_softmax(values, grouping.segments()),
                         segment_softmax_backward(grad.as(dtype), values, grouping.segments()));
        },
        {out, grad_x});
  });
}

template <typename T>
void check_exponential(double least) {
  constexpr std::int64_t kSteps = 5000;
  std::vector<T> x(2 * kSteps);
  for (std::int64_t i = 0; i < kSteps; ++i) x[kSteps + i] = static_cast<T>(least * i / kSteps);
  const Array out = segment_softmax({x, {2, kSteps}}, Segments::by_index(Integers{0, 0}, 1));
  for (std::int64_t i = kSteps; i < 2 * kSteps; ++i) {
    const double power = std::exp(static_cast<double>(x[i]));
    const double error = (out.values<T>()[i] * (1 + power) / power) - 1;
    ASSERT_LT(std::abs(error), 4 * std::numeric_limits<T>::epsilon()) << x[i];
  }
}

TEST(Softmax, SmallSharesAreAccurateToo) {
  on_every_isa([] {
    check_exponential<float>(-86);
    check_exponential<double>(-707);
  });
}

TEST(Softmax, AHubChangesNoBitOfAnotherSegment) {
  std::mt19937_64 random(1);
  for (const std::int64_t channels : {3, 8, 43}) {
    const Tensor hub = uniform(random, {1100, channels});
    const Tensor x = uniform(random, {50, channels}, -9, 9);
    const Array alone = x.as(DType::Float32);
    const Array both = stacked(hub, x).as(DType::Float32);
    const Integers own{0, 20, 50};
    const Integers all{0, 1100, 1120, 1150};
    on_every_isa([&] {
      EXPECT_TRUE(ends_with(segment_softmax(both, Segments::by_ptr(all)),
                            segment_softmax(alone, Segments::by_ptr(own))));
      EXPECT_TRUE(ends_with(segment_softmax_backward(both, both, Segments::by_ptr(all)),
                            segment_softmax_backward(alone, alone, Segments::by_ptr(own))));
    });
  }
}

/// Returns the product of one channel of some rows, and writes their gradients.
double multiply_plainly(const Tensor& x, const Integers& rows, std::int64_t c, double grad,
                        Tensor& grad_x) {
  double others = 1;
  const auto zeros = std::ranges::count_if(rows, [&](auto i) { return x(i, c) == 0; });
  for (const auto i : rows) others *= x(i, c) == 0 ? 1 : x(i, c);
  const double product = zeros == 0 ? others : 0;
  const double at_zero = zeros == 1 ? others : 0;
  for (const auto i : rows) grad_x(i, c) = grad * (x(i, c) == 0 ? at_zero : product / x(i, c));
  return product;
}

TEST(Product, IsThatOfAPlainLoop) {
  for_each_segment_case([](auto& random, const Grouping& grouping, std::int64_t channels) {
    Tensor x = uniform(random, {grouping.rows(), channels}, 0.96875, 1.03125);
    for (double& value : x.values) value *= random() % 2 == 0 ? 1 : -1;
    for (std::size_t i = 0; i < x.values.size(); i += 1 + (i / 2)) x.values[i] = 0;
    const Tensor grad = uniform(random, {grouping.count, channels});
    Tensor out(grad.shape);
    Tensor grad_x(x.shape);
    for_each_column(grouping, channels, [&](std::int64_t s, const Integers& rows, std::int64_t c) {
      out(s, c) = multiply_plainly(x, rows, c, grad(s, c), grad_x);
    });
    expect_results(
        [&](DType dtype) {
          const Array values = x.as(dtype);
          const Segments segments = grouping.segments();
          return results(
              segment_reduce(values, segments, Reduction::Product),
              segment_reduce_backward(grad.as(dtype), values, segments, Reduction::Product));
        },
        {out, grad_x});
  });
}

TEST(ArgExtreme, IsTheFirstOfTiesAndOfNans) {
  for_each_segment_case([](auto& random, const Grouping& grouping, std::int64_t channels) {
    Tensor x = with_ties(random, {grouping.rows(), channels});
    for (double& value : x.values) {
      const std::uint64_t fate = random() % 64;
      if (fate < 3) value = std::array{kNan, kInf, -kInf}[fate];
    }
    std::vector<Tensor> expected(2, Tensor({grouping.count, channels}));
    for_each_column(grouping, channels, [&](std::int64_t s, const Integers& rows, std::int64_t c) {
      for (const int side : {0, 1}) {
        const auto key = [&](std::int64_t i) {
          return std::pair(std::isnan(x(i, c)),
                           std::isnan(x(i, c)) ? 0 : x(i, c) * ((2 * side) - 1));
        };
        expected[side](s, c) = rows.empty() ? grouping.rows() : std::ranges::max(rows, {}, key);
      }
    });
    expect_results(
        [&](DType dtype) {
          return results(segment_arg_extreme(x.as(dtype), grouping.segments(), Reduction::Min),
                         segment_arg_extreme(x.as(dtype), grouping.segments(), Reduction::Max));
        },
        expected, 0);
  });
}

TEST(Reductions, ThatAnOpLacksAreRefused) {
  const Array x = Tensor({1, 1}).as(DType::Float32);
  const Integers index{0};
  EXPECT_INVALID(segment_arg_extreme(x, Segments::by_index(index, 1), Reduction::Sum), "'min'");
  EXPECT_INVALID(gather_reduce(x, {index, index, 1}, {}, Reduction::Product), "not be a product");
}

}  // namespace
}  // namespace isobatch::testing

#include "isobatch/ops/linear.hpp"

#include <algorithm>
#include <cmath>

#include "isobatch/ops/embedding.hpp"
#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

/// Multiples of 1/8, so that float32 has every sum exactly and no ReLU hangs on rounding.
Tensor eighths(std::mt19937_64& random, const Shape& shape) {
  Tensor tensor = uniform(random, shape);
  for (double& value : tensor.values) value = std::round(value * 8) / 8;
  return tensor;
}

void check(std::mt19937_64& random, std::int64_t rows, const Integers& inputs, std::int64_t outputs,
           bool relu) {
  SCOPED_TRACE(message(rows, " rows, ", inputs[0], " to ", outputs, relu ? " with a ReLU" : ""));
  std::vector<Tensor> factors;
  for (const std::int64_t width : inputs) {
    factors.push_back(eighths(random, {rows, width}));
    factors.push_back(eighths(random, {outputs, width}));
  }
  const Tensor bias = eighths(random, {outputs});
  const Tensor grad = eighths(random, {rows, outputs});

  // The result, and the gradients of the bias and of each factor.
  std::vector<Tensor> expected{Tensor(grad.shape), Tensor(bias.shape)};
  for (const Tensor& factor : factors) expected.emplace_back(factor.shape);
  const auto for_each_product = [&](const auto& body) {
    for (std::size_t f = 0; f < factors.size(); f += 2) {
      for (std::int64_t k = 0; k < factors[f].shape[1]; ++k) body(f, k);
    }
  };
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t o = 0; o < outputs; ++o) {
      double sum = bias.values[o];
      for_each_product([&](auto f, auto k) { sum += factors[f](i, k) * factors[f + 1](o, k); });
      if (relu && sum <= 0) continue;
      expected[0](i, o) = sum;
      expected[1].values[o] += grad(i, o);
      for_each_product([&](auto f, auto k) {
        expected[f + 2](i, k) += grad(i, o) * factors[f + 1](o, k);
        expected[f + 3](o, k) += grad(i, o) * factors[f](i, k);
      });
    }
  }

  const auto run = [&](DType dtype) {
    Results own;
    for (const Tensor& factor : factors) own.push_back(factor.as(dtype));
    const Array shifts = bias.as(dtype);
    Linear layer{{}, shifts, relu};
    for (std::size_t f = 0; f < own.size(); f += 2) layer.terms.push_back({own[f], own[f + 1]});
    Array out = linear(layer);
    auto found = linear_backward(grad.as(dtype), out, layer);
    Results all = results(std::move(out), std::move(found.bias));
    for (std::size_t t = 0; t < inputs.size(); ++t) {
      std::ranges::move(results(std::move(found.x[t]), std::move(found.weight[t])),
                        std::back_inserter(all));
    }
    return all;
  };
  expect_results(run, expected, 0);
}

TEST(Linear, MatchesAPlainLoopAtEveryEdgeOfItsTiles) {
  std::mt19937_64 random(1);
  for (std::int64_t width = 0; width <= 70; ++width) {
    check(random, width % 14, {70 - width}, width, width % 2 == 0);
  }
  for (const std::int64_t rows : {95, 97, 500}) check(random, rows, {33}, 17, true);
}

TEST(Linear, AddsItsTerms) {
  std::mt19937_64 random(2);
  for (const bool relu : {false, true}) check(random, 401, {9, 20}, 36, relu);
}

TEST(Linear, RoundsAlikeWhateverTheThreadsAndTheRowsBefore) {
  std::mt19937_64 random(3);
  const Tensor x = uniform(random, {5, 21});
  const Array all = stacked(uniform(random, {598, 21}), x).as(DType::Float32);
  const Array weight = uniform(random, {19, 21}).as(DType::Float32);
  on_every_isa([&] {
    EXPECT_TRUE(ends_with(linear({{{all, weight}}}), linear({{{x.as(DType::Float32), weight}}})));
  });
}

TEST(Linear, PassesANanThroughItsReluAndMakesOnlyTheWantedGradients) {
  const std::vector<float> x{1, -1, static_cast<float>(kNan)};
  const std::vector<float> weight{2};
  const Linear layer{{{{x, {3, 1}}, {weight, {1, 1}}, true, false}}, std::nullopt, true};
  const Array out = linear(layer);
  EXPECT_TRUE(is_close(out, {{3, 1}, {2, 0, kNan}}, 0));
  auto found = linear_backward({std::vector<float>(3, 1), {3, 1}}, out, layer);
  EXPECT_TRUE(is_close(results(std::move(found.x[0]))[0], {{3, 1}, {2, 0, 2}}, 0));
  EXPECT_FALSE(found.weight[0] || found.bias);
}

TEST(Linear, NamesABadArgument) {
  const std::vector<float> values(6);
  const ArrayView x(values, {3, 2});
  EXPECT_INVALID(linear({}), "linear: the layer has no term");
  EXPECT_INVALID(linear({{{x, {values, {2, 3}}}}}), "weight must have the shape");
  EXPECT_INVALID(linear({{{x, x}}, values}), "bias must have the shape [3]");
  const Linear layer{{{x, x}}, std::nullopt, true};
  EXPECT_INVALID(linear_backward(linear(layer), std::nullopt, layer), "needs its result");
}

TEST(EmbeddingSum, MatchesAPlainLoop) {
  std::mt19937_64 random(4);
  const Integers sizes{5, 1, 3};
  for (const auto& [rows, channels] : {std::pair{0, 3}, {1, 1}, {33, 9}, {2000, 40}}) {
    const Tensor tables = eighths(random, {9, channels});
    const Tensor grad = eighths(random, {rows, channels});
    Integers index;
    Tensor out(grad.shape);
    Tensor to_tables(tables.shape);
    for (std::int64_t i = 0; i < rows; ++i) {
      for (std::int64_t k = 0, start = 0; k < 3; start += sizes[k++]) {
        index.push_back(random_indices(random, 1, sizes[k])[0]);
        for (std::int64_t c = 0; c < channels; ++c) {
          out(i, c) += tables(start + index.back(), c);
          to_tables(start + index.back(), c) += grad(i, c);
        }
      }
    }
    const auto run = [&](DType dtype) {
      const Array stack = tables.as(dtype);
      const Lookups lookups{stack, sizes, {index, {grad.shape[0], 3}}};
      return results(embedding_sum(lookups), embedding_sum_backward(grad.as(dtype), lookups));
    };
    expect_results(run, {out, to_tables}, 0);
  }
}

TEST(EmbeddingSum, NeverReadsTheNextTable) {
  const std::vector<float> values(4);
  const ArrayView tables(values, {4, 1});
  const Integers index{2, 0};
  EXPECT_OUT_OF_RANGE(embedding_sum({tables, {2, 2}, {index, {1, 2}}}), "holds 2 in column 0");
  EXPECT_INVALID(embedding_sum({tables, {3, 2}, {index, {1, 2}}}), "sizes do not fit");
}

}  // namespace
}  // namespace isobatch::testing

#include "isobatch/ops/normalize.hpp"

#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

constexpr double kEps = 0.01;

/// The result and the moments, then the gradients of `x`, the weight and the bias.
std::vector<Tensor> reference(const Tensor& grad, const Tensor& x, const Tensor& weight,
                              const Tensor& bias, const Integers& real) {
  Tensor out(x.shape);
  Tensor moments({2, x.shape[1]});
  Tensor grad_x(x.shape);
  Tensor grad_weight(weight.shape);
  Tensor grad_bias(bias.shape);
  const auto count = static_cast<double>(real.size());
  for (std::int64_t c = 0; c < x.shape[1] && count > 0; ++c) {
    double squares = 0;
    for (const auto i : real) moments(0, c) += x(i, c) / count;
    for (const auto i : real) squares += std::pow(x(i, c) - moments(0, c), 2);
    moments(1, c) = count > 1 ? squares / (count - 1) : 0;
    const double deviation = std::sqrt((squares / count) + kEps);
    const auto standard = [&](std::int64_t i) { return (x(i, c) - moments(0, c)) / deviation; };
    for (const auto i : real) {
      out(i, c) = (standard(i) * weight.values[c]) + bias.values[c];
      grad_weight.values[c] += grad(i, c) * standard(i);
      grad_bias.values[c] += grad(i, c);
    }
    for (const auto i : real) {
      const double shared = (grad_bias.values[c] + (standard(i) * grad_weight.values[c])) / count;
      grad_x(i, c) = (grad(i, c) - shared) * weight.values[c] / deviation;
    }
  }
  return {out, moments, grad_x, grad_weight, grad_bias};
}

void check(std::mt19937_64& random, std::int64_t rows, std::int64_t channels) {
  Tensor x = uniform(random, {rows, channels}, 2, 4);
  Tensor grad = uniform(random, x.shape);
  const Tensor weight = uniform(random, {channels});
  const Tensor bias = uniform(random, {channels});
  std::vector<std::uint8_t> mask(rows);
  Integers real;
  for (std::int64_t i = 0; i < rows; ++i) {
    mask[i] = i % 5 == 1 ? 0 : 1;
    if (mask[i] != 0) real.push_back(i);
    if (mask[i] == 0 && channels > 0) x(i, 0) = grad(i, 0) = kNan;
  }
  const auto run = [&](DType dtype) {
    const Array scales = weight.as(dtype);
    const Array shifts = bias.as(dtype);
    const Normalization options{{mask.data(), DType::Bool, {rows}}, scales, shifts, kEps};
    auto forward = normalize(x.as(dtype), options);
    auto backward = normalize_backward(grad.as(dtype), x.as(dtype), options);
    return results(std::move(forward.values), std::move(forward.moments), std::move(backward.x),
                   std::move(backward.weight), std::move(backward.bias));
  };
  expect_results(run, reference(grad, x, weight, bias, real), 4);
}

TEST(Normalize, MatchesAPlainLoopAndIgnoresMaskedRows) {
  std::mt19937_64 random(1);
  for (const std::int64_t rows : {0, 1, 2, 129, 1500}) {
    for (const std::int64_t channels : {0, 1, 7, 45}) check(random, rows, channels);
  }
}

TEST(Normalize, EndsInAReluAsIfThatWereAStepOfItsOwn) {
  std::mt19937_64 random(2);
  const Array x = uniform(random, {300, 21}).as(DType::Float32);
  const std::vector<std::uint8_t> mask(300, 1);
  Normalization options{{mask.data(), DType::Bool, {300}}};
  on_every_isa([&] {
    options.relu = false;
    Tensor out(normalize(x, options).values);
    const Tensor grad = uniform(random, x.shape);
    Tensor passed = grad;
    for (std::size_t i = 0; i < out.values.size(); ++i) {
      if (out.values[i] <= 0) out.values[i] = passed.values[i] = 0;
    }
    const Array expected = normalize_backward(passed.as(x.dtype), x, options).x;
    options.relu = true;
    const Array result = normalize(x, options).values;
    EXPECT_TRUE(is_close(result, out, 0));
    EXPECT_TRUE(
        same_bits(normalize_relu_backward(grad.as(x.dtype), result, x, options).x, expected));
  });
}

TEST(Normalize, TracksMomentsAndStandardizesByThem) {
  const Reals moments{4, 7};
  const Reals mean{0};
  const Reals variance{1};
  const Integers batches{0};
  const RunningMoments running{mean, variance, {batches, {}}};
  const std::vector<std::uint8_t> mask{1, 0, 1};
  track_moments({moments, {2, 1}}, {mask.data(), DType::Bool, {2}}, running, 0.5);
  EXPECT_EQ(batches[0], 0);
  track_moments({moments, {2, 1}}, {mask.data(), DType::Bool, {3}}, running, 0.5);
  const Reals x{0, 6};
  EXPECT_TRUE(is_close(standardize({x, {2, 1}}, {.mean = mean, .variance = variance, .eps = 0}),
                       {{2, 1}, {-1, 2}}, 0));
  track_moments({moments, {2, 1}}, {mask.data(), DType::Bool, {3}}, running, std::nullopt);
  EXPECT_EQ((Reals{mean[0], variance[0]}), (Reals{3, 5.5}));
}

TEST(Normalize, NamesABadArgument) {
  const std::vector<float> values(6);
  const ArrayView x(values, {3, 2});
  const ArrayView mask(values.data(), DType::Bool, {3});
  EXPECT_INVALID(normalize(x, {values}), "normalize: mask must be bool");
  EXPECT_INVALID(normalize(x, {mask, values}), "weight must have the shape [2]");
  EXPECT_INVALID(normalize(x, {mask, std::nullopt, std::nullopt, -1}), "eps");
}

}  // namespace
}  // namespace isobatch::testing

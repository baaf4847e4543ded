#include "isobatch/ops/attention.hpp"

#include <array>
#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

struct Case {
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor grad;
  Integers query_index;
  Integers key_index;
  std::int64_t segments;
};

/// Adds one head of one query to the result and to the gradients of the queries, keys and values.
void add_query(const Case& given, std::int64_t query, const Integers& keys,
               std::vector<Tensor>& sums) {
  const std::int64_t channels = given.queries.shape[2];
  const double scale = 1 / std::sqrt(static_cast<double>(channels));
  const auto dot = [&](const Tensor& a, const Tensor& b, std::int64_t key) {
    double sum = 0;
    for (std::int64_t c = 0; c < channels; ++c) sum += a(query, c) * b(key, c);
    return sum;
  };
  const auto score = [&](std::int64_t key) {
    return std::exp(scale * dot(given.queries, given.keys, key));
  };
  double total = 0;
  double mean = 0;
  for (const auto key : keys) total += score(key);
  for (const auto key : keys) mean += score(key) / total * dot(given.grad, given.values, key);
  for (const auto key : keys) {
    const double weight = score(key) / total;
    const double slope = scale * weight * (dot(given.grad, given.values, key) - mean);
    for (std::int64_t c = 0; c < channels; ++c) {
      sums[0](query, c) += weight * given.values(key, c);
      sums[1](query, c) += slope * given.keys(key, c);
      sums[2](key, c) += slope * given.queries(query, c);
      sums[3](key, c) += weight * given.grad(query, c);
    }
  }
}

std::vector<Tensor> reference(const Case& given) {
  std::vector<Tensor> sums{Tensor(given.queries.shape), Tensor(given.queries.shape),
                           Tensor(given.keys.shape), Tensor(given.keys.shape)};
  const std::int64_t heads = given.queries.shape[1];
  for (std::int64_t row = 0; row < given.queries.shape[0] * heads; ++row) {
    const std::int64_t segment = given.query_index[row / heads];
    Integers keys;
    for (std::int64_t key = 0; key < given.keys.shape[0] && segment < given.segments; ++key) {
      if (given.key_index[key] == segment) keys.push_back((key * heads) + (row % heads));
    }
    add_query(given, row, keys, sums);
  }
  return sums;
}

ArrayView view_of(const Integers& index) {
  return {index.data(), DType::Int64, {std::ssize(index)}};
}

TEST(Attention, MatchesAPlainLoop) {
  std::mt19937_64 random(1);
  for (const auto& [queries, keys, segments] :
       {std::array<std::int64_t, 3>{0, 5, 2}, {5, 0, 2}, {9, 7, 6}, {150, 61, 2}, {300, 300, 20}}) {
    for (const std::int64_t channels : {1, 8, 19}) {
      const Case given{uniform(random, {queries, 3, channels}),
                       uniform(random, {keys, 3, channels}),
                       uniform(random, {keys, 3, channels}),
                       uniform(random, {queries, 3, channels}),
                       random_indices(random, queries, segments + 1),
                       random_indices(random, keys, segments + 1),
                       segments};
      expect_results(
          [&](DType dtype) {
            const Array q = given.queries.as(dtype);
            const Array k = given.keys.as(dtype);
            const Array v = given.values.as(dtype);
            const Attention attention{
                q, k, v, view_of(given.query_index), view_of(given.key_index), given.segments};
            auto gradients = segment_attention_backward(given.grad.as(dtype), attention);
            return results(segment_attention(attention), std::move(gradients.queries),
                           std::move(gradients.keys), std::move(gradients.values));
          },
          reference(given));
    }
  }
}

TEST(Attention, RefusesBadArguments) {
  const Array x = Tensor({2, 1, 3}).as(DType::Float32);
  const Array other = Tensor({2, 1, 4}).as(DType::Float32);
  const Integers index{0, 2};
  Attention attention{x, x, x, view_of(index), view_of(index), 1};
  EXPECT_OUT_OF_RANGE(segment_attention(attention), "an index is 2");
  attention.num_segments = 2;
  attention.dropout = 1.5;
  EXPECT_INVALID(segment_attention(attention), "dropout must be between 0 and 1");
  attention.values = other;
  EXPECT_INVALID(segment_attention(attention), "values");
}

}  // namespace
}  // namespace isobatch::testing

#include "isobatch/ops/attention.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <stdexcept>
#include <vector>

#include "check.hpp"
#include "counting_sort.hpp"
#include "kernels/attention_kernels.hpp"
#include "operands.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

void check_arguments(const Check& check, const Attention& attention) {
  check.values("queries", attention.queries, {kAny, kAny, kAny});
  const Shape& shape = attention.queries.shape;
  check.values("keys", attention.keys, {kAny, shape[1], shape[2]});
  check.values("values", attention.values, attention.keys.shape);
  check.indices("query_index", attention.query_index, {shape[0]});
  check.indices("key_index", attention.key_index, {attention.keys.shape[0]});
  check.at_least("the number of segments", attention.num_segments, 0);
  check.fits({attention.num_segments}, DType::Int64);
  if (!std::isgreaterequal(attention.dropout, 0) || attention.dropout > 1) {
    check.fail("dropout must be between 0 and 1, not ", attention.dropout);
  }
}

/// The rows of each segment, in ascending order.
class Members {
 public:
  Members(const Check& check, const ArrayView& given, std::int64_t segments)
      : rows_(given.shape[0]) {
    const Input<std::int64_t> index(given);
    for (std::int64_t i = 0; i < given.shape[0]; ++i) {
      if (index[i] < 0 || index[i] > segments) {
        check.fail<std::out_of_range>("an index is ", index[i], ", but there are ", segments,
                                      " segments");
      }
    }
    const auto segment_of = [&](std::int64_t row) { return index[row]; };
    offsets_ =
        counting_sort(given.shape[0], std::identity(), segments + 1, segment_of, rows_.data());
  }

  [[nodiscard]] const std::int64_t* rows(std::int64_t s) const {
    return rows_.data() + offsets_[s];
  }
  [[nodiscard]] std::int64_t count(std::int64_t s) const { return offsets_[s + 1] - offsets_[s]; }

 private:
  Scratch<std::int64_t> offsets_;
  Scratch<std::int64_t> rows_;
};

/// Calls `body(job)` for each segment that has queries and keys.
template <typename T, typename Body>
void for_each_job(const Check& check, const Attention& attention, const Body& body) {
  const std::int64_t segments = attention.num_segments;
  const Members of_queries(check, attention.query_index, segments);
  const Members of_keys(check, attention.key_index, segments);
  const Input<T> queries(attention.queries);
  const Input<T> keys(attention.keys);
  const Input<T> values(attention.values);
  const std::int64_t heads = attention.queries.shape[1];
  const std::int64_t channels = attention.queries.shape[2];
  if (heads * channels == 0) return;

  std::vector<std::int64_t> pairs(segments + 1);
  for (std::int64_t s = 0; s < segments; ++s) {
    pairs[s + 1] = pairs[s] + 1 + (of_queries.count(s) * of_keys.count(s));
  }
  const auto bounds = cut_by_cost(segments, divide_up(8 * kTaskCost, heads * channels),
                                  [&](std::int64_t s) { return pairs[s]; });
  const auto padded = [](std::int64_t n) { return divide_up(n, kAttentionStep) * kAttentionStep; };
  const auto scale = static_cast<T>(1 / std::sqrt(static_cast<double>(channels)));
  parallel_for(std::ssize(bounds) - 1, [&](std::int64_t task) {
    std::int64_t most = 0;
    for (auto s = bounds[task]; s < bounds[task + 1]; ++s) most = std::max(most, of_keys.count(s));
    const Scratch<T> scratch((5 * padded(most) * padded(channels)) +
                             (2 * kQueryBlock * (padded(most) + padded(channels))));
    for (auto s = bounds[task]; s < bounds[task + 1]; ++s) {
      if (of_queries.count(s) == 0 || of_keys.count(s) == 0) continue;
      body(AttentionJob<T>{queries.data(), keys.data(), values.data(), of_queries.rows(s),
                           of_queries.count(s), of_keys.rows(s), of_keys.count(s), heads, channels,
                           scale, attention.dropout, attention.seed, scratch.data()});
    }
  });
}

template <typename T>
Output<T> zeros(const Shape& shape) {
  Output<T> out(shape);
  std::fill_n(out.data(), shape[0] * shape[1] * shape[2], T{});
  return out;
}

}  // namespace

Array segment_attention(const Attention& attention) {
  const Check check("segment_attention");
  check_arguments(check, attention);
  return with_precision(attention.queries.dtype, [&]<typename T>(T) {
    const auto table = kernels<AttentionKernels<T>>();
    auto out = zeros<T>(attention.queries.shape);
    for_each_job<T>(check, attention,
                    [&](const AttentionJob<T>& job) { table.forward(job, out.data()); });
    return out.finish(attention.queries.dtype);
  });
}

AttentionGradients segment_attention_backward(const ArrayView& grad, const Attention& attention) {
  const Check check("segment_attention_backward");
  check_arguments(check, attention);
  check.values("grad", grad, attention.queries.shape);
  return with_precision(attention.queries.dtype, [&]<typename T>(T) {
    const auto table = kernels<AttentionKernels<T>>();
    const Input<T> given(grad);
    auto queries = zeros<T>(attention.queries.shape);
    auto keys = zeros<T>(attention.keys.shape);
    auto values = zeros<T>(attention.keys.shape);
    for_each_job<T>(check, attention, [&](const AttentionJob<T>& job) {
      table.backward(job, given.data(), queries.data(), keys.data(), values.data());
    });
    return AttentionGradients{queries.finish(attention.queries.dtype),
                              keys.finish(attention.keys.dtype),
                              values.finish(attention.values.dtype)};
  });
}

}  // namespace isobatch::ops

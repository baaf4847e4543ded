#include "isobatch/ops/reduce.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;
using enum Reduction;

constexpr std::array kReductions{Sum, Mean, Min, Max};

/// The result, and its derivative by each value.
std::pair<double, Reals> reduce_plainly(const Reals& values, Reduction reduction) {
  if (values.empty()) return {0, {}};
  if (reduction == Sum || reduction == Mean) {
    const double share = reduction == Sum ? 1 : 1 / static_cast<double>(values.size());
    return {share * std::accumulate(values.begin(), values.end(), 0.0),
            Reals(values.size(), share)};
  }
  double best = reduction == Min ? std::ranges::min(values) : std::ranges::max(values);
  if (std::ranges::any_of(values, [](double v) { return std::isnan(v); })) best = kNan;
  const auto wins = [&](double v) { return v == best || std::isnan(v); };
  const auto ties = static_cast<double>(std::ranges::count_if(values, wins));
  Reals shares = values;
  for (double& share : shares) share = wins(share) ? 1 / ties : 0;
  return {best, shares};
}

/// The result, and the gradients of `x` and of `weight`.
std::vector<Tensor> reference(const Tensor& grad, const Tensor& x, const Integers& source,
                              const Grouping& targets, const Reals& weight, Reduction reduction) {
  Tensor out(grad.shape);
  Tensor grad_x(x.shape);
  Tensor grad_weight({targets.rows()});
  const auto members = targets.members();
  for (std::int64_t s = 0; s < targets.count; ++s) {
    for (std::int64_t c = 0; c < x.shape[1]; ++c) {
      Reals messages;
      messages.reserve(members[s].size());
      for (const std::int64_t e : members[s]) messages.push_back(weight[e] * x(source[e], c));
      const auto [value, shares] = reduce_plainly(messages, reduction);
      out(s, c) = value;
      for (std::size_t i = 0; i < shares.size(); ++i) {
        const std::int64_t e = members[s][i];
        grad_x(source[e], c) += grad(s, c) * shares[i] * weight[e];
        grad_weight.values[e] += grad(s, c) * shares[i] * x(source[e], c);
      }
    }
  }
  return {out, grad_x, grad_weight};
}

void check_segments(std::mt19937_64& random, const Tensor& x, const Grouping& grouping) {
  const Tensor grad = uniform(random, {grouping.count, x.shape[1]});
  for (const Reduction reduction : kReductions) {
    SCOPED_TRACE(message("reduction ", static_cast<int>(reduction)));
    auto expected =
        reference(grad, x, range(grouping.rows()), grouping, Reals(grouping.rows(), 1), reduction);
    expected.pop_back();
    expect_results(
        [&](DType dtype) {
          const Array values = x.as(dtype);
          return results(
              segment_reduce(values, grouping.segments(), reduction),
              segment_reduce_backward(grad.as(dtype), values, grouping.segments(), reduction));
        },
        expected);
  }
}

void check_edges(std::mt19937_64& random, const Tensor& x, const Integers& source,
                 const Grouping& targets, bool weighted) {
  const Tensor grad = uniform(random, {targets.count, x.shape[1]});
  const Edges edges{source, targets.index, targets.count};
  // Powers of two, so that messages tie in both precisions or in neither.
  Tensor weight({targets.rows()});
  for (double& w : weight.values) w = weighted ? std::array{-1.0, 0.0, 0.5, 2.0}[random() % 4] : 1;
  for (const Reduction reduction : kReductions) {
    SCOPED_TRACE(message("reduction ", static_cast<int>(reduction), ", weighted ", weighted));
    auto expected = reference(grad, x, source, targets, weight.values, reduction);
    if (!weighted) expected.pop_back();
    expect_results(
        [&](DType dtype) {
          const Array values = x.as(dtype);
          const Array weights = weight.as(dtype);
          const auto given = weighted ? std::optional<ArrayView>(weights) : std::nullopt;
          auto gradients = gather_reduce_backward(grad.as(dtype), values, edges, given, reduction);
          Results all =
              results(gather_reduce(values, edges, given, reduction), std::move(gradients.x));
          if (gradients.weight) all.push_back(std::move(*gradients.weight));
          return all;
        },
        expected, 10);  // A hub's gradient is a long sum that mostly cancels.
  }
}

TEST(SegmentReduce, MatchesAPlainLoop) {
  for_each_segment_case([](auto& random, const Grouping& grouping, std::int64_t channels) {
    check_segments(random, with_ties(random, {grouping.rows(), channels}), grouping);
  });
}

TEST(SegmentReduce, PassesNanAndInfinitiesOn) {
  std::mt19937_64 random(1);
  for (const Grouping& grouping : groupings(random, {1, 1, 3, 2, 1100, 4})) {
    for (const std::int64_t channels : {1, 3, 9}) {
      Tensor x = uniform(random, {grouping.rows(), channels});
      const auto rows = grouping.members();
      x(rows[0][0], 0) = x(rows[3][0], 0) = -kInf;
      x(rows[1][0], 0) = x(rows[3][1], 0) = kInf;
      x(rows[2][0], 0) = x(rows[2][1], 0) = x(rows[4][5], channels - 1) = kNan;
      check_segments(random, x, grouping);
    }
  }
}

TEST(SegmentReduce, KeepsALongSumAccurate) {
  constexpr std::int64_t kRows = 300'000;
  for (const std::int64_t channels : {1, 5}) {
    const std::vector<float> x(kRows * channels, 0.1F);
    const Tensor mean({1, channels}, Reals(channels, 0.1));
    for (const Grouping& grouping :
         {Grouping{"index", Integers(kRows), 1}, Grouping{"ptr", Integers(kRows), 1, {0, kRows}}}) {
      EXPECT_TRUE(
          is_close(segment_reduce({x, {kRows, channels}}, grouping.segments(), Mean), mean, 1e-5));
    }
  }
}

TEST(GatherReduce, MatchesAPlainLoop) {
  for_each_segment_case([](auto& random, const Grouping& targets, std::int64_t channels) {
    if (!targets.ptr.empty()) return;
    // Sources near their edge's position take other paths back than random ones, or than a hub.
    const std::int64_t edges = targets.rows();
    const std::int64_t sources = (edges / 3) + 9;
    Integers source = random_indices(random, edges, 9);
    for (std::int64_t e = 0; e < edges; ++e) source[e] += e / 3;
    const Tensor x = with_ties(random, {sources, channels});
    check_edges(random, x, source, targets, true);
    check_edges(random, x, random_indices(random, edges, edges > 4000 ? 3 : sources), targets,
                false);
  });
}

TEST(GatherReduce, GivesOnlyTheWantedGradients) {
  const Reals values{2, 3};
  const Integers ends{0, 1};
  const ArrayView x(values, {2, 1});
  for (const Reduction reduction : kReductions) {
    auto for_x =
        gather_reduce_backward(x, x, {ends, ends, 2}, values, reduction, {.weight = false});
    auto for_weight =
        gather_reduce_backward(x, x, {ends, ends, 2}, values, reduction, {.x = false});
    EXPECT_FALSE(for_x.weight || for_weight.x);
    for (const Array& found : results(std::move(for_x.x), std::move(for_weight.weight))) {
      EXPECT_EQ(Tensor(found).values, (Reals{4, 9}));
    }
  }
}

TEST(Reductions, HaveNames) {
  EXPECT_EQ(reduction_named("sum"), Sum);
  EXPECT_EQ(reduction_named("mean"), Mean);
  EXPECT_EQ(reduction_named("min"), Min);
  EXPECT_EQ(reduction_named("max"), Max);
  EXPECT_INVALID(reduction_named("mul"), "not 'mul'");
}

TEST(SegmentReduce, RefusesBadSegments) {
  const Array x = Tensor({3, 2}).as(DType::Float32);
  const auto by_index = [&](const ArrayView& index, std::int64_t count) {
    return segment_reduce(x, Segments::by_index(index, count), Sum);
  };
  const auto by_ptr = [&](const Integers& ptr) {
    return segment_reduce(x, Segments::by_ptr(ptr), Sum);
  };
  constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  EXPECT_OUT_OF_RANGE(by_index(Integers{0, 2, 1}, 2),
                      "segment_reduce: index holds 2 at position 1, which is outside [0, 2)");
  EXPECT_OUT_OF_RANGE(by_index(Integers{-1, 0, 1}, 2), "holds -1 at position 0");
  EXPECT_OUT_OF_RANGE(by_index(Integers{0, 0, kLowest}, 2), "at position 2");
  EXPECT_OUT_OF_RANGE(by_index(Integers(3), 0), "outside [0, 0)");
  EXPECT_INVALID(by_index(Integers(2), 2), "index must have the shape [3], not [2]");
  EXPECT_INVALID(by_index(Reals(3), 2), "index must be int32 or int64, not float64");
  EXPECT_INVALID(by_index(Integers(3), -1), "must be at least 0, not -1");
  EXPECT_INVALID(by_index(Integers(3), std::int64_t{1} << 60), "would not fit");
  EXPECT_OUT_OF_RANGE(by_ptr({0, 4}), "ptr holds 4 at position 1");
  EXPECT_INVALID(by_ptr({0, 2, 1}), "ptr must not decrease, but 1 follows 2 at position 2");
  EXPECT_INVALID(by_ptr({}), "the length of ptr must be at least 1");
}

TEST(SegmentReduce, RefusesBadValues) {
  const Array x = Tensor({3, 2}).as(DType::Float32);
  const Integers index(3);
  const auto segments = Segments::by_index(index, 1);
  ArrayView no_strides = x;
  no_strides.strides.clear();
  EXPECT_INVALID(segment_reduce({index, {3, 1}}, segments, Sum), "floating-point, not int64");
  EXPECT_INVALID(segment_reduce(Reals(3), segments, Sum), "x must have the shape [*, *], not [3]");
  EXPECT_INVALID(segment_reduce(no_strides, segments, Sum), "x needs one stride for each axis");
  EXPECT_INVALID(segment_reduce({nullptr, x.dtype, x.shape}, segments, Sum), "x has no memory");
  EXPECT_INVALID(segment_reduce_backward(x, x, segments, Sum),
                 "segment_reduce_backward: grad must have the shape [1, 2], not [3, 2]");
}

TEST(GatherReduce, RefusesBadArguments) {
  const Array x = Tensor({3, 2}).as(DType::Float32);
  const Integers good{0, 1};
  const Integers bad{0, 3};
  EXPECT_OUT_OF_RANGE(gather_reduce(x, {bad, good, 2}, {}, Sum), "source index holds 3");
  EXPECT_OUT_OF_RANGE(gather_reduce(x, {good, bad, 2}, {}, Sum), "target index holds 3");
  EXPECT_INVALID(gather_reduce(x, {good, Integers(1), 2}, {}, Sum), "the shape [2], not [1]");
  EXPECT_INVALID(gather_reduce(x, {good, good, 2}, Reals(3), Sum),
                 "gather_reduce: edge_weight must have the shape [2], not [3]");
  EXPECT_INVALID(gather_reduce_backward(x, x, {good, good, 2}, {}, Sum), "grad must have");
}

}  // namespace
}  // namespace isobatch::testing

#include "isobatch/ops/dense.hpp"

#include <algorithm>
#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

/// The values, the gradient of `x` and the mask, when each segment's rows fill slots in that order.
std::vector<Tensor> reference(const Tensor& grad, const Tensor& x,
                              const std::vector<Integers>& members, double fill) {
  const std::int64_t slots = grad.shape[1];
  Tensor out(grad.shape, Reals(grad.values.size(), fill));
  Tensor grad_x(x.shape);
  Tensor mask({grad.shape[0], slots});
  for (std::int64_t s = 0; s < grad.shape[0]; ++s) {
    for (std::int64_t i = 0; i < std::min(slots, std::ssize(members[s])); ++i) {
      mask(s, i) = 1;
      for (std::int64_t c = 0; c < x.shape[1]; ++c) {
        out((s * slots) + i, c) = x(members[s][i], c);
        grad_x(members[s][i], c) = grad((s * slots) + i, c);
      }
    }
  }
  return {out, grad_x, mask};
}

void check_sort(std::mt19937_64& random, const Tensor& x, const Grouping& grouping,
                std::int64_t k) {
  SCOPED_TRACE(message("k = ", k));
  const Tensor grad = uniform(random, {grouping.count, k, x.shape[1]});
  auto members = grouping.members();
  for (Integers& rows : members) {
    std::ranges::sort(rows, {}, [&](std::int64_t row) {
      const double key = x(row, x.shape[1] - 1);
      return std::tuple(!std::isnan(key), std::isnan(key) ? 0 : -key, row);
    });
  }
  auto expected = reference(grad, x, members, 0);
  expected.pop_back();
  expect_results(
      [&](DType dtype) {
        const Array values = x.as(dtype);
        return results(sort_pool(values, grouping.segments(), k),
                       sort_pool_backward(grad.as(dtype), values, grouping.segments(), k));
      },
      expected, 0);
}

TEST(SortPool, MatchesAPlainLoop) {
  for_each_segment_case([](auto& random, const Grouping& grouping, std::int64_t channels) {
    if (channels == 0) return;
    const Tensor x = with_ties(random, {grouping.rows(), channels});
    check_sort(random, x, grouping, 3);
    if (grouping.count < 100) check_sort(random, x, grouping, 65);
  });
}

TEST(SortPool, RanksNanAboveInfinityAndKeepsTiesInOrder) {
  std::mt19937_64 random(1);
  for (const Grouping& grouping : groupings(random, {5, 40, 64, 65, 300})) {
    Tensor x = uniform(random, {grouping.rows(), 2});
    const Reals keys{kNan, kInf, -kInf, 0.0, -0.0, -1e8};
    for (std::int64_t row = 0; row < grouping.rows(); ++row) x(row, 1) = keys[random() % 6];
    for (const std::int64_t k : {0, 1, 64, 301}) check_sort(random, x, grouping, k);
  }
}

TEST(DenseBatch, MatchesAPlainLoop) {
  for_each_segment_case([](auto& random, const Grouping& grouping, std::int64_t channels) {
    const Tensor x = uniform(random, {grouping.rows(), channels});
    for (const std::int64_t slots : {0, 3, 7}) {
      const double fill = slots == 3 ? 0 : -kInf;
      const Tensor grad = uniform(random, {grouping.count, slots, channels});
      expect_results(
          [&](DType dtype) {
            const Array values = x.as(dtype);
            auto dense = dense_batch(values, grouping.segments(), slots, fill);
            return results(std::move(dense.values),
                           dense_batch_backward(grad.as(dtype), values, grouping.segments(), slots),
                           std::move(dense.mask));
          },
          reference(grad, x, grouping.members(), fill), 0);
    }
  });
}

TEST(DenseBatch, KeepsIntegersExact) {
  constexpr std::int64_t kLarge = (std::int64_t{1} << 60) + 1;
  const Integers batch{1, 0, 1};
  const auto segments = Segments::by_index(batch, 2);
  const Integers wide{kLarge, 2, 3};
  EXPECT_EQ(integers(dense_batch({wide, {3, 1}}, segments, 2, -kLarge).values),
            (Integers{2, -kLarge, kLarge, 3}));
  const std::vector<std::uint8_t> narrow{1, 2, 3};
  EXPECT_EQ(integers<std::uint8_t>(dense_batch({narrow, {3, 1}}, segments, 2, 9.0).values),
            (Integers{2, 9, 1, 3}));
}

TEST(DenseOps, RefuseBadArguments) {
  const Array x = Tensor({3, 2}).as(DType::Float32);
  const Integers index{0, 0, 1};
  const auto segments = Segments::by_index(index, 2);
  EXPECT_INVALID(sort_pool(x, segments, -1), "sort_pool: k must be at least 0, not -1");
  EXPECT_INVALID(sort_pool(x, segments, std::int64_t{1} << 62), "would not fit");
  EXPECT_INVALID(sort_pool(Tensor({3, 0}).as(x.dtype), segments, 1), "channels must be at least 1");
  EXPECT_INVALID(sort_pool_backward(x, x, segments, 4), "grad must have the shape [2, 4, 2]");
  EXPECT_INVALID(dense_batch(x, segments, -1), "dense_batch: max_num_nodes must be at least 0");
  EXPECT_INVALID(dense_batch({index, {3, 1}}, segments, 1, 0.5), "cannot hold the fill_value 0.5");
  EXPECT_OUT_OF_RANGE(dense_batch(x, Segments::by_index(index, 1), 1), "batch holds 1");
  EXPECT_INVALID(dense_batch_backward(x, x, segments, 4), "grad must have the shape [2, 4, 2]");
}

}  // namespace
}  // namespace isobatch::testing

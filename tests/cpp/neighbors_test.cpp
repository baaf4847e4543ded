#include "isobatch/ops/neighbors.hpp"

#include <algorithm>
#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

struct Cloud {
  Tensor at;
  Integers batch{};
  std::vector<std::uint8_t> mask{};

  [[nodiscard]] std::int64_t size() const { return at.shape[0]; }
  [[nodiscard]] std::int64_t graph(std::int64_t i) const { return batch.empty() ? 0 : batch[i]; }
  [[nodiscard]] bool counts(std::int64_t i) const {
    const auto point = std::span(at.values).subspan(i * at.shape[1], at.shape[1]);
    return (mask.empty() || mask[i] != 0) &&
           std::ranges::all_of(point, [](double v) { return std::isfinite(v); });
  }
  [[nodiscard]] Points points(const Array& coordinates) const {
    Points given{coordinates};
    if (!batch.empty()) given.batch = batch;
    if (!mask.empty()) given.mask = ArrayView(mask.data(), DType::Bool, {size()});
    return given;
  }
};

/// The squared distance, or minus the cosine.
double distance(const Tensor& x, std::int64_t i, const Tensor& y, std::int64_t j, bool cosine) {
  const auto a = std::span(x.values).subspan(i * x.shape[1], x.shape[1]);
  const auto b = std::span(y.values).subspan(j * y.shape[1], y.shape[1]);
  if (!cosine) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0, std::plus(),
                              [](double u, double v) { return (u - v) * (u - v); });
  }
  const auto dot = [](auto u, auto v) {
    return std::inner_product(u.begin(), u.end(), v.begin(), 0.0);
  };
  return dot(a, b) == 0 ? 0 : -dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
}

Integers nearest(const Cloud& x, const Cloud& y, std::int64_t query, const NeighborSearch& search) {
  std::vector<std::pair<double, std::int64_t>> found;
  if (!y.counts(query)) return {};
  for (std::int64_t i = 0; i < x.size(); ++i) {
    if (x.graph(i) != y.graph(query) || !x.counts(i) || (search.skip_self && i == query)) continue;
    const double key = distance(x.at, i, y.at, query, search.cosine);
    if (!search.radius || key < *search.radius * *search.radius) found.emplace_back(key, i);
  }
  Integers points(std::min(search.k, std::ssize(found)));
  std::ranges::partial_sort(found, found.begin() + std::ssize(points));
  for (std::size_t i = 0; i < points.size(); ++i) points[i] = found[i].second;
  return points;
}

/// The pairs, the slots and their mask.
std::vector<Tensor> reference(const Cloud& x, const Cloud& y, const NeighborSearch& search) {
  const std::int64_t own = search.neighbors_first ? 1 : 0;
  Tensor slots({2, y.size() * search.k});
  Tensor mask({y.size() * search.k});
  for (std::int64_t query = 0, at = 0; query < y.size(); ++query) {
    Integers points = nearest(x, y, query, search);
    std::fill_n(mask.values.begin() + at, points.size(), 1);
    points.resize(search.k, std::max<std::int64_t>(std::min(query, x.size() - 1), 0));
    for (const std::int64_t point : points) {
      slots(own, at) = static_cast<double>(query);
      slots(1 - own, at++) = static_cast<double>(point);
    }
  }
  Tensor pairs({2, std::ranges::count(mask.values, 1)}, {});
  for (std::size_t i = 0; i < slots.values.size(); ++i) {
    if (mask.values[i % mask.values.size()] != 0) pairs.values.push_back(slots.values[i]);
  }
  return {pairs, slots, mask};
}

void check(const Cloud& x, const Cloud& y, const NeighborSearch& search) {
  SCOPED_TRACE(message(to_string(x.at.shape), " from ", y.size(), " queries, k = ", search.k));
  expect_results(
      [&](DType dtype) {
        const Results at = results(x.at.as(dtype), y.at.as(dtype));
        const Points points = x.points(at[0]);
        const Points queries = &x == &y ? points : y.points(at[1]);
        auto slots = neighbor_slots(points, queries, search);
        return results(neighbors(points, queries, search), std::move(slots.edge_index),
                       std::move(slots.mask));
      },
      reference(x, y, search), 0);
}

/// Whole numbers below `limit`, whose distances are exact and often equal.
Tensor lattice(std::mt19937_64& random, const Shape& shape, double limit) {
  Tensor at = uniform(random, shape, 0, limit);
  for (double& value : at.values) value = std::floor(value);
  return at;
}

TEST(Neighbors, MatchBruteForceAtEverySize) {
  std::mt19937_64 random(0);
  for (const std::int64_t dimensions : {1, 3, 8, 9, 16, 33}) {
    for (const std::int64_t size : {0, 1, 7, 8, 9, 17, 64, 65, 300}) {
      const Cloud x{uniform(random, {size, dimensions})};
      check(x, x, {.k = 5, .skip_self = true, .neighbors_first = true});
      for (const std::int64_t k : {0, 1, 70}) check(x, {uniform(random, {19, dimensions})}, {k});
    }
  }
  check({uniform(random, {5, 2})}, {Tensor({0, 2})}, {3});
}

TEST(Neighbors, MatchBruteForceInLargeTrees) {
  std::mt19937_64 random(1);
  for (const Shape& shape : {Shape{17'000, 2}, {2048, 9}, {2049, 9}, {2500, 17}}) {
    const Cloud x{uniform(random, shape)};
    const Cloud y{uniform(random, {41, shape[1]}, -1.5, 1.5)};
    check(x, y, {16});
    check(x, y, {.k = 100, .radius = 0.2 * static_cast<double>(shape[1])});
  }
}

TEST(Neighbors, OrderTiesByIndexAndLeaveTheRadiusOut) {
  std::mt19937_64 random(2);
  for (const Shape& shape : {Shape{36, 2}, {500, 3}, {200, 20}}) {
    const Cloud x{lattice(random, shape, shape[1] < 16 ? 6 : 2)};
    check(x, x, {7});
    for (const double radius : {0.0, 2.0, 3.0, kInf}) {
      check(x, x, {.k = 9, .radius = radius, .skip_self = true});
    }
  }
}

TEST(Neighbors, FindTheFirstOfManyDuplicates) {
  std::mt19937_64 random(3);
  for (const double distinct : {1, 2}) {
    const Cloud x{lattice(random, {600, 2}, distinct)};
    for (const std::int64_t k : {1, 8, 70}) check(x, x, {.k = k, .skip_self = true});
  }
  const Cloud wide{stacked(Tensor({2100, 16}), lattice(random, {200, 16}, 2))};
  check(wide, {stacked(Tensor({3, 16}), lattice(random, {20, 16}, 2))}, {9});
}

TEST(Neighbors, AreExactInTightClustersFarApart) {
  std::mt19937_64 random(4);
  for (const std::int64_t dimensions : {3, 16, 64}) {
    const Shape shape{80, dimensions};
    const Cloud x{
        stacked(uniform(random, shape, 1000, 1000.01),
                stacked(uniform(random, shape, -3000, -2999.99), uniform(random, shape, 0, 1e-3)))};
    check(x, x, {.k = 4, .skip_self = true});
    check(x, x, {.k = 50, .radius = 0.004 * std::sqrt(dimensions)});
  }
}

TEST(Neighbors, AreExactWhereFloat32SquaresOverflowOrVanish) {
  std::mt19937_64 random(5);
  for (const std::int64_t dimensions : {3, 16}) {
    for (const double scale : {1e-40, 1e-22, 1e17, 1e19, 3e38}) {
      SCOPED_TRACE(scale);
      const Cloud x{uniform(random, {100, dimensions}, -scale, scale)};
      check(x, x, {4});
      check(x, x, {.k = 4, .radius = scale * std::sqrt(dimensions) / 2});
    }
    const Cloud far{stacked(uniform(random, {9, dimensions}, 1e18, 2e18),
                            uniform(random, {9, dimensions}, 0, 1e16))};
    check({uniform(random, {100, dimensions}, 0, 1e16)}, far, {4});
  }
}

TEST(Neighbors, KeepToTheirGraphAndToPointsThatCount) {
  std::mt19937_64 random(6);
  const auto cloud = [&](const Integers& sizes, std::int64_t dimensions) {
    const Grouping graphs = groupings(random, sizes)[0];
    Cloud made{uniform(random, {graphs.rows(), dimensions}), graphs.index};
    for (std::int64_t i = 0; i < made.size(); ++i) {
      made.mask.push_back(random() % 5 != 0 && made.batch[i] != 4 ? 1 : 0);
      if (i % 23 == 5) made.at(i, i % dimensions) = i % 2 == 0 ? kNan : -kInf;
    }
    return made;
  };
  for (const std::int64_t dimensions : {3, 17}) {
    const Cloud x = cloud({0, 1, 3, 400, 6, 0, 70, 2}, dimensions);
    const Cloud y = cloud({2, 0, 9, 30, 3, 4, 20, 1, 5}, dimensions);
    check(x, x, {.k = 6, .skip_self = true, .num_graphs = 8});
    check(x, y, {6});
    check(x, y, {.k = 6, .cosine = true});
    check(x, {y.at}, {2});
    check({x.at}, y, {2});
  }
  const Cloud many = cloud(random_indices(random, 300, 9), 2);
  check(many, many, {3});
}

TEST(Neighbors, RankByAngle) {
  std::mt19937_64 random(7);
  for (const std::int64_t dimensions : {2, 15, 40}) {
    const Cloud x{stacked(uniform(random, {90, dimensions}, -1e30, 1e30), Tensor({1, dimensions}))};
    check(x, {uniform(random, {20, dimensions}, -1e-30, 1e-30)}, {.k = 60, .cosine = true});
  }
}

TEST(Neighbors, KeepThePrecisionOfTheWiderInput) {
  const std::vector<float> x{0, 2};
  const Reals y{1 + 1e-12};
  EXPECT_EQ(integers(neighbors({{x, {2, 1}}}, {{y, {1, 1}}}, {})), (Integers{0, 1}));
  const Array halves = Tensor({3, 1}, {0, 700, 300}).as(DType::Float16);
  EXPECT_EQ(integers(neighbors({halves}, {halves}, {.skip_self = true})),
            (Integers{0, 1, 2, 2, 2, 0}));
}

TEST(Neighbors, TakeAnyKAboveTheSize) {
  const Array x = Tensor({2, 1}, {0, 1}).as(DType::Float32);
  const NeighborSearch search{.k = std::numeric_limits<std::int64_t>::max(), .skip_self = true};
  EXPECT_EQ(integers(neighbors({x}, {x}, search)), (Integers{0, 1, 1, 0}));
  EXPECT_INVALID(neighbor_slots({x}, {x}, search), "would not fit");
}

TEST(Neighbors, RefuseBadArguments) {
  const Array x = Tensor({3, 2}).as(DType::Float32);
  const auto zeros = [](const Shape& shape) { return Tensor(shape).as(DType::Float32); };
  const auto with = [&](const NeighborSearch& search) { return neighbors({x}, {x}, search); };
  ArrayView endless = x;
  endless.shape[0] = std::int64_t{1} << 31;
  endless.strides[0] = 0;
  EXPECT_INVALID(with({-1}), "knn: k must be at least 0, not -1");
  EXPECT_INVALID(with({-1, 1.0}), "radius: max_num_neighbors must be at least 0");
  EXPECT_INVALID(with({1, -2.0}), "r must be at least 0, not -2");
  EXPECT_INVALID(with({1, kNan}), "not nan");
  EXPECT_INVALID(with({1, 1.0, true}), "a radius cannot be combined with cosine");
  EXPECT_INVALID(with({.num_graphs = -1}), "batch_size must be at least 0");
  EXPECT_INVALID(neighbors({zeros({3, 0})}, {x}, {}), "dimensions must be at least 1");
  EXPECT_INVALID(neighbors({x}, {zeros({3, 1})}, {}), "y must have the shape [*, 2]");
  EXPECT_INVALID(neighbors({x}, {zeros({2, 2})}, {.skip_self = true}), "the shape [3, 2]");
  EXPECT_INVALID(neighbors({endless}, {x}, {}), "points are more than the limit");
  EXPECT_INVALID(neighbors({x, Integers{0, 1, 0}}, {x}, {}),
                 "the batch of x must be sorted, but 0 follows 1 at position 2");
  EXPECT_INVALID(neighbors({x}, {x, Integers(2)}, {}), "the batch of y must have the shape [3]");
  EXPECT_OUT_OF_RANGE(neighbors({x, Integers{-1, 0, 0}}, {x}, {}), "holds -1");
  EXPECT_OUT_OF_RANGE(neighbors({x, Integers{0, 1, 2}}, {x}, {.num_graphs = 2}), "holds 2");
  EXPECT_INVALID(neighbors({x, {}, Integers(3)}, {x}, {}), "the mask of x must be bool, not int64");
  EXPECT_INVALID(neighbors({x}, {x, {}, Tensor({2}).as(DType::Bool)}, {}),
                 "the mask of y must have the shape [3]");
}

}  // namespace
}  // namespace isobatch::testing

#include "isobatch/ops/propagate.hpp"

#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

struct Case {
  DegreeScaling scaling;
  bool loops;
  /// Attributes, weights and eps.
  bool has_extras;
};

/// The source, the target and the number of each edge.
auto links_of(const Integers& source, const Integers& target, std::int64_t nodes, bool loops) {
  std::vector<std::array<std::int64_t, 3>> links;
  for (std::int64_t e = 0; e < std::ssize(source); ++e) {
    if (!loops || source[e] != target[e]) links.push_back({source[e], target[e], e});
  }
  for (std::int64_t i = 0; loops && i < nodes; ++i) links.push_back({i, i, 0});
  return links;
}

double scale_of(DegreeScaling scaling, double source_degree, double target_degree) {
  if (scaling == DegreeScaling::Sum) return 1;
  if (scaling == DegreeScaling::Mean) return 1 / target_degree;
  return source_degree > 0 ? 1 / std::sqrt(source_degree * target_degree) : 0;
}

void check(std::mt19937_64& random, Case how, std::int64_t nodes, std::int64_t channels) {
  SCOPED_TRACE(message(nodes, " nodes, ", channels, " wide, ", static_cast<int>(how.scaling)));
  const std::int64_t count = 2 * nodes;
  const Integers source = random_indices(random, count, nodes);
  Integers target = random_indices(random, count, nodes);
  for (std::int64_t e = 0; e < count; e += 7) target[e] = source[e];
  const Tensor x = uniform(random, {nodes, channels});
  const Tensor grad = uniform(random, x.shape);
  const Tensor attr = uniform(random, {count, channels});
  const Tensor weight = uniform(random, {count});
  const Tensor eps({1}, {0.25});

  const auto links = links_of(source, target, nodes, how.loops);
  Reals degree(nodes);
  for (const auto& link : links) ++degree[link[1]];
  // The result, and the gradients of x, eps and the attributes.
  std::vector<Tensor> expected{Tensor(x.shape), Tensor(x.shape), Tensor({1}), Tensor(attr.shape)};
  for (const auto& [j, i, e] : links) {
    const double factor =
        (how.has_extras ? weight.values[e] : 1) * scale_of(how.scaling, degree[j], degree[i]);
    for (std::int64_t c = 0; c < channels; ++c) {
      const double value = x(j, c) + (how.has_extras ? attr(e, c) : 0);
      if (how.has_extras && value <= 0) continue;
      expected[0](i, c) += factor * value;
      expected[1](j, c) += expected[3](e, c) = factor * grad(i, c);
    }
  }
  for (std::size_t at = 0; how.has_extras && at < x.values.size(); ++at) {
    expected[0].values[at] += 1.25 * x.values[at];
    expected[1].values[at] += 1.25 * grad.values[at];
    expected[2].values[0] += grad.values[at] * x.values[at];
  }
  if (!how.has_extras) expected.erase(expected.begin() + 2, expected.end());

  const auto run = [&](DType dtype) {
    const Results extras = results(eps.as(dtype), attr.as(dtype), weight.as(dtype));
    Propagation given{{source, target, nodes}, how.scaling, how.loops};
    if (how.has_extras) given = {given.edges, how.scaling, false, extras[0], extras[1], extras[2]};
    auto out = propagate(x.as(dtype), given);
    auto found = propagate_backward(grad.as(dtype), out.gates, x.as(dtype), given);
    if (!how.has_extras) return results(std::move(out.values), std::move(found.x));
    return results(std::move(out.values), std::move(found.x), std::move(found.eps),
                   std::move(found.edge_attr));
  };
  expect_results(run, expected, 8);
}

TEST(Propagate, MatchesAPlainLoop) {
  std::mt19937_64 random(1);
  for (const auto scaling : {DegreeScaling::Sum, DegreeScaling::Mean, DegreeScaling::Symmetric}) {
    for (const Case how :
         {Case{scaling, false, false}, {scaling, true, false}, {scaling, false, true}}) {
      for (const std::int64_t channels : {0, 1, 7, 16, 31, 255}) check(random, how, 9, channels);
      for (const std::int64_t nodes : {0, 1, 700}) check(random, how, nodes, 20);
    }
  }
}

TEST(Propagate, SeesEdgesThatWereChangedInPlace) {
  const std::vector<float> values{1, 10, 100};
  const ArrayView x(values, {3, 1});
  Integers source{0, 1};
  const Integers target{1, 1};
  const auto sums = [&](std::int64_t targets, bool loops) {
    return propagate(x, {{source, target, targets}, DegreeScaling::Sum, loops}).values;
  };
  EXPECT_TRUE(is_close(sums(2, false), {{2, 1}, {0, 11}}, 0));
  source[0] = 2;
  EXPECT_TRUE(is_close(sums(2, false), {{2, 1}, {0, 110}}, 0));
  EXPECT_TRUE(is_close(sums(2, true), {{2, 1}, {1, 110}}, 0));
  EXPECT_TRUE(is_close(sums(3, false), {{3, 1}, {0, 110, 0}}, 0));
  EXPECT_OUT_OF_RANGE(sums(1, false), "target index holds 1");
}

TEST(Propagate, NamesABadArgument) {
  const std::vector<float> values(2);
  const ArrayView x(values, {2, 1});
  const Integers ends{0, 1};
  const Integers beyond{0, 2};
  EXPECT_OUT_OF_RANGE(propagate(x, {{beyond, ends, 2}}), "propagate: the edges' source index");
  EXPECT_INVALID(propagate(x, {{ends, ends, 3}, DegreeScaling::Symmetric}), "as many sources");
  EXPECT_INVALID(propagate(x, {{ends, ends, 2}, DegreeScaling::Sum, true, std::nullopt, x}),
                 "added loops have no attributes");
  EXPECT_INVALID(propagate_backward(x, x, x, {{ends, ends, 2}}), "gates must have the shape");
  EXPECT_INVALID(degree_scaling_named("max"), "not 'max'");
}

}  // namespace
}  // namespace isobatch::testing

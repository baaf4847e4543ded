#include "isobatch/loaders/epoch_length.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <vector>

namespace isobatch {
namespace {

using Integers = std::vector<std::int64_t>;

PackingProblem problem_of(const std::vector<Integers>& sizes, std::int64_t capacity,
                          std::int64_t max_graphs, OverSizeStrategy over_size) {
  PackingProblem problem{std::ssize(sizes[0]), {}, max_graphs, over_size};
  for (const Integers& dimension : sizes) {
    problem.constraints.push_back(
        {"nodes", DimensionKind::Nodes, Offsets::from_sizes(dimension), capacity});
  }
  return problem;
}

Integers in_order(std::int64_t count) {
  Integers order(count);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

void expect_valid(const PackingProblem& problem, const Plan& plan) {
  Integers seen = plan.graphs;
  seen.insert(seen.end(), plan.skipped.begin(), plan.skipped.end());
  std::ranges::sort(seen);
  EXPECT_EQ(seen, in_order(problem.dataset_size));
  for (std::int64_t i = 0; i < plan.num_batches(); ++i) {
    const auto batch = plan.batch(i);
    EXPECT_GE(std::ssize(batch), 1);
    EXPECT_LE(std::ssize(batch), problem.max_graphs);
    for (const Constraint& constraint : problem.constraints) {
      std::int64_t total = 0;
      for (const std::int64_t graph : batch) total += constraint.sizes.size(graph);
      EXPECT_TRUE(total <= constraint.capacity || batch.size() == 1);
    }
  }
}

TEST(EpochLength, EveryOrderReachesTheReferenceLength) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    std::mt19937_64 random(seed);
    std::vector<Integers> sizes(1 + (random() % 3), Integers(1 + (random() % 150)));
    for (Integers& dimension : sizes) {
      for (std::int64_t& size : dimension) size = static_cast<std::int64_t>(random() % 40);
    }
    const auto over_size = seed % 2 == 0 ? OverSizeStrategy::Skip : OverSizeStrategy::TrimNodes;
    const auto problem = problem_of(sizes, 30 + static_cast<std::int64_t>(random() % 90),
                                    1 + static_cast<std::int64_t>(random() % 9), over_size);
    const Packing packing = seed % 3 == 0 ? Packing::Stream : Packing::Tight;
    Integers order = in_order(problem.dataset_size);
    const Plan reference = reference_plan(problem, order, packing);
    std::ranges::shuffle(order, random);
    EXPECT_EQ(reference_plan(problem, order, packing).graphs, reference.graphs);
    const Plan plan =
        fit_length(problem, stream_pack(problem, order), reference.num_batches(), packing, seed);
    EXPECT_EQ(plan.num_batches(), reference.num_batches()) << seed;
    expect_valid(problem, plan);
  }
}

TEST(EpochLength, SplittingKeepsTheOrder) {
  const auto problem = problem_of({Integers(10, 1)}, 8, 8, OverSizeStrategy::Error);
  const Plan packed = stream_pack(problem, in_order(10));
  const Plan plan = fit_length(problem, packed, 4, Packing::Stream, 0);
  EXPECT_EQ(plan.graphs, in_order(10));
  EXPECT_EQ(plan.starts, (Integers{0, 2, 4, 8, 10}));
  EXPECT_EQ(fit_length(problem, packed, 99, Packing::Stream, 0).num_batches(), 10);
  EXPECT_EQ(fit_length(problem, packed, 1, Packing::Stream, 0).num_batches(), 2);
}

// Such lengths arise by luck, so the search goes through many small problems.
TEST(EpochLength, BatchMatesAreNewEvenAtTheHardestLength) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    std::vector<Integers> sizes(4, Integers(60));
    for (Integers& dimension : sizes) {
      for (std::int64_t& size : dimension) size = 1 + static_cast<std::int64_t>(random() % 30);
    }
    const auto problem = problem_of(sizes, 64, 8, OverSizeStrategy::Error);
    const Integers order = in_order(60);
    const std::int64_t length = reference_plan(problem, order, Packing::Tight).num_batches();
    std::set<std::set<std::int64_t>> batches;
    for (std::uint64_t epoch = 0; epoch < 2; ++epoch) {
      const Plan plan =
          fit_length(problem, stream_pack(problem, order), length, Packing::Tight, epoch);
      EXPECT_EQ(plan.num_batches(), length);
      expect_valid(problem, plan);
      for (std::int64_t i = 0; i < length; ++i) {
        batches.emplace(plan.batch(i).begin(), plan.batch(i).end());
      }
    }
    EXPECT_GT(std::ssize(batches), length) << seed;
  }
}

}  // namespace
}  // namespace isobatch

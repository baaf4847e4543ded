#include <algorithm>

#include "isobatch/core/machine.hpp"
#include "isobatch/loaders/packing.hpp"
#include "support.hpp"

namespace isobatch::testing {
namespace {

void add_dimension(PackingProblem& problem, const Integers& sizes, std::int64_t capacity) {
  problem.dataset_size = std::ssize(sizes);
  problem.constraints.push_back(
      {"nodes", DimensionKind::Nodes, Offsets::from_sizes(sizes), capacity});
}

// Sizes of every scale, including those that floats round, and some beyond the capacity.
PackingProblem random_problem(std::mt19937_64& random) {
  PackingProblem problem{draw(random, 0, 700), {}, draw(random, 1, 40), OverSizeStrategy::Skip};
  for (std::int64_t left = draw(random, 0, 4); left > 0; --left) {
    const std::int64_t largest = draw(random, 0, std::int64_t{1} << draw(random, 0, 36));
    const std::int64_t least = draw(random, 0, 1) * draw(random, 0, largest);
    Integers sizes(problem.dataset_size);
    for (std::int64_t& size : sizes) size = draw(random, least, largest);
    add_dimension(problem, sizes,
                  draw(random, largest - (largest / 8), largest << draw(random, 0, 4)));
  }
  return problem;
}

void check_capacities(const PackingProblem& problem, const Plan& plan) {
  for (const std::int64_t index : range(plan.num_batches())) {
    const auto batch = plan.batch(index);
    ASSERT_FALSE(batch.empty());
    ASSERT_LE(std::ssize(batch), problem.max_graphs);
    for (const Constraint& constraint : problem.constraints) {
      ASSERT_LE(constraint.sizes.take(batch).total(), constraint.capacity);
    }
  }
}

Integers sorted(Integers values) {
  std::ranges::sort(values);
  return values;
}

TEST(TightPack, PacksEachDrawOnceWithinCapacityInNoMoreBatchesThanStreaming) {
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const PackingProblem problem = random_problem(random);
    Integers order(problem.dataset_size);
    for (std::int64_t& graph : order) graph = draw(random, 0, problem.dataset_size - 1);
    const Plan plan = tight_pack(problem, order, seed);
    const Plan streamed = stream_pack(problem, order);
    check_capacities(problem, plan);
    ASSERT_EQ(sorted(plan.graphs), sorted(streamed.graphs));
    ASSERT_EQ(plan.skipped, streamed.skipped);
    ASSERT_LE(plan.num_batches(), streamed.num_batches());
  }
}

TEST(TightPack, GivesOnePlanForASeedOnEveryInstructionSet) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    std::mt19937_64 random(seed);
    const PackingProblem problem = random_problem(random);
    const Plan expected = tight_pack(problem, range(problem.dataset_size), seed);
    for (const Isa isa : supported_isas()) {
      set_active_isa(isa);
      const Plan plan = tight_pack(problem, range(problem.dataset_size), seed);
      ASSERT_EQ(plan.graphs, expected.graphs);
      ASSERT_EQ(plan.starts, expected.starts);
    }
  }
}

TEST(TightPack, KeepsAPerfectOrderThatItCannotFindItself) {
  std::mt19937_64 random(0);
  Integers sizes;
  for (int batch = 0; batch < 300; ++batch) {
    const std::int64_t first = draw(random, 260'000, 360'000);
    const std::int64_t second = draw(random, 260'000, 360'000);
    sizes.insert(sizes.end(), {first, second, 1'000'000 - first - second});
  }
  PackingProblem problem{.constraints = {}, .max_graphs = 9};
  add_dimension(problem, sizes, 1'000'000);
  EXPECT_EQ(tight_pack(problem, range(900)).num_batches(), 300);
}

TEST(TightPack, TreatsOversizedGraphsByTheStrategy) {
  PackingProblem problem{.constraints = {}, .max_graphs = 9};
  add_dimension(problem, {2, 9, 3}, 5);
  EXPECT_TRUE(
      throws<OverSizeError>([&] { return tight_pack(problem, range(3)); }, "graph 1 has 9"));
  problem.over_size = OverSizeStrategy::TrimNodes;
  const Plan plan = tight_pack(problem, range(3));
  EXPECT_EQ(plan.starts, (Integers{0, 1, 3}));
  EXPECT_EQ(plan.graphs[0], 1);
}

}  // namespace
}  // namespace isobatch::testing

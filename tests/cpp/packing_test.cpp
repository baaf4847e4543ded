#include "isobatch/loaders/packing.hpp"

#include <algorithm>

#include "support.hpp"

namespace isobatch::testing {
namespace {

using enum OverSizeStrategy;
using Batches = std::vector<Integers>;

Batches batches_of(const Plan& plan) {
  Batches batches;
  for (const std::int64_t i : range(plan.num_batches()))
    batches.emplace_back(plan.batch(i).begin(), plan.batch(i).end());
  return batches;
}

PackingProblem nodes_problem(const Integers& sizes, std::int64_t capacity,
                             OverSizeStrategy over_size = Error, std::int64_t max_graphs = 9) {
  return {std::ssize(sizes),
          {{"nodes", DimensionKind::Nodes, Offsets::from_sizes(sizes), capacity}},
          max_graphs,
          over_size};
}

TEST(Plan, CutsAndResizes) {
  Plan plan = Plan::chunks(range(5), 2);
  EXPECT_EQ(batches_of(plan), (Batches{{0, 1}, {2, 3}, {4}}));
  plan.resize(2);
  plan.resize(3);
  EXPECT_EQ(batches_of(plan), (Batches{{0, 1}, {2, 3}, {}}));
  EXPECT_TRUE(throws<std::out_of_range>([&] { return plan.batch(3); }, "batch 3"));
}

TEST(StreamPack, SkipsWithoutRepeatingOrClosingABatch) {
  EXPECT_EQ(batches_of(stream_pack(nodes_problem({9, 2, 2}, 5, Skip), range(3))),
            (Batches{{1, 2}}));
  const Plan plan = stream_pack(nodes_problem({2, 9, 2}, 5, Skip), range(3));
  EXPECT_EQ(batches_of(plan), (Batches{{0, 2}}));
  EXPECT_EQ(plan.skipped, Integers{1});
}

TEST(StreamPack, GivesAGraphToBeTrimmedItsOwnBatch) {
  EXPECT_EQ(batches_of(stream_pack(nodes_problem({2, 9, 0, 2}, 5, TrimNodes), range(4))),
            (Batches{{0}, {1}, {2, 3}}));
}

TEST(StreamPack, NamesAnOversizedGraph) {
  for (const auto strategy : {Error, TrimEdges}) {
    EXPECT_TRUE(throws<OverSizeError>(
        [&] { return stream_pack(nodes_problem({2, 9}, 5, strategy), range(2)); },
        "graph 1 has 9 nodes, but the budget is 5"));
  }
  EXPECT_TRUE(throws<std::out_of_range>(
      [] { return stream_pack(nodes_problem({2}, 5), Integers{-1}); }, "index -1"));
}

TEST(StreamPack, NamesGraphsByTheTablesIds) {
  const auto schema = std::make_shared<Schema>();
  schema->add(Dimension{"nodes", DimensionKind::Nodes});
  const GraphTable table(schema, 2, {Offsets::from_sizes(Integers{2, 9})}, {}, {100, 101});
  const auto problem = PackingProblem::from_table(table, {{{"nodes", 6}}, 3});
  EXPECT_TRUE(throws<OverSizeError>([&] { return stream_pack(problem, range(2)); }, "graph 101 "));
}

TEST(StreamPack, MatchesAPlainLoop) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    std::mt19937_64 random(seed);
    const auto graphs = random_graphs(random, 60, 10);
    const auto options = budget_of(draw(random, 11, 50), draw(random, 30, 90), draw(random, 2, 9));
    Integers order = range(60);
    std::ranges::shuffle(order, random);
    Batches expected(1);
    std::int64_t nodes = 0;
    std::int64_t edges = 0;
    for (const std::int64_t index : order) {
      nodes += graphs[index].nodes;
      edges += std::ssize(graphs[index].sources);
      if (nodes >= options.slots.at("nodes") || edges > options.slots.at("edges") ||
          std::ssize(expected.back()) + 1 == options.num_graphs) {
        expected.emplace_back();
        nodes = graphs[index].nodes;
        edges = std::ssize(graphs[index].sources);
      }
      expected.back().push_back(index);
    }
    ASSERT_EQ(
        batches_of(stream_pack(PackingProblem::from_table(make_table(graphs), options), order)),
        expected);
  }
}

TEST(PadToMax, KeepsGroupsOrSaysWhyNot) {
  const Integers sizes{3, 3, 1, 9, 9, 9, 2};
  const Plan groups = Plan::chunks(range(7), 3);
  EXPECT_EQ(batches_of(pad_to_max(nodes_problem(sizes, 27), groups)), batches_of(groups));
  EXPECT_EQ(batches_of(pad_to_max(nodes_problem(sizes, 5, TrimNodes), groups)), batches_of(groups));
  EXPECT_TRUE(throws<OverSizeError>([&] { return pad_to_max(nodes_problem(sizes, 5), groups); },
                                    "a batch of 3 graphs has 7 nodes (graph 0 has 3 of them)"));
  EXPECT_TRUE(throws<OverSizeError>(
      [&] { return pad_to_max(nodes_problem(sizes, 27, Error, 2), groups); }, "3 graphs"));
  const Plan skipping = pad_to_max(nodes_problem(sizes, 5, Skip), groups);
  EXPECT_EQ(batches_of(skipping), (Batches{{0, 2}, {6}}));
  EXPECT_EQ(skipping.skipped, (Integers{1, 3, 4, 5}));
}

}  // namespace
}  // namespace isobatch::testing

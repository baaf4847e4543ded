#include "isobatch/loaders/sampling/repeats.hpp"
#include "sampling_support.hpp"

namespace isobatch::testing {
namespace {

/// Seeds 0 and 1; node 2 sends to both, and node 3 to node 2.
Sample two_seeds() {
  Sample sample = make_sample(4, 2, {2, 2, 3}, {0, 1, 2});
  sample.lists.push_back({{{0, 1}}});
  return sample;
}

TEST(RepeatSeeds, InsertsTheRepeatsAndSharesOneCopyOfTheirNeighbours) {
  Sample sample = two_seeds();
  EXPECT_EQ(repeat_seeds(sample, 5, {{99}, {99}}), 3);
  EXPECT_EQ(sample.nodes[0].ids, (Integers{0, 1, 0, 1, 0, 2, 3, 2, 3}));
  EXPECT_EQ(sample.nodes[0].graphs, (Integers{0, 0, 1, 1, 1, 0, 0, 1, 1}));
  EXPECT_EQ(sample.edges[0].sources, (Integers{5, 5, 6, 7, 7, 7, 8}));
  EXPECT_EQ(sample.edges[0].targets, (Integers{0, 1, 5, 2, 3, 4, 7}));
  EXPECT_EQ(sample.edges[0].ids, (Integers{0, 1, 2, 0, 1, 0, 2}));
}

TEST(RepeatSeeds, CopiesNoMoreThanTheCapacityTakes) {
  Sample sample = two_seeds();
  repeat_seeds(sample, 5, {{8}, {5}});
  EXPECT_EQ(sample.nodes[0].ids, (Integers{0, 1, 0, 1, 0, 2, 3, 2}));
  EXPECT_EQ(sample.edges[0].targets, (Integers{0, 1, 5, 2, 3}));
}

TEST(RepeatSeeds, GivesEachRepeatAGraphInADisjointSample) {
  Sample sample = make_sample(2, 1, {1}, {0});
  sample.lists.push_back({{{0}}});
  sample.nodes[0].graphs = {0, 0};
  repeat_seeds(sample, 3, {{99}, {99}});
  EXPECT_EQ(sample.num_graphs, 3);
  EXPECT_EQ(sample.nodes[0].ids, (Integers{0, 0, 0, 1, 1, 1}));
  EXPECT_EQ(sample.nodes[0].graphs, (Integers{0, 1, 2, 0, 1, 2}));
  EXPECT_EQ(sample.edges[0].sources, (Integers{3, 4, 5}));
}

TEST(RepeatSeeds, LeavesAFullSampleAndOneOfLinksAlone) {
  Sample sample = two_seeds();
  EXPECT_EQ(repeat_seeds(sample, 2, {{99}, {99}}), 0);
  sample.lists[0].sources = {0, 1};
  sample.lists[0].targets = {1, 1};
  EXPECT_EQ(repeat_seeds(sample, 5, {{99}, {99}}), 0);
  repeat_rows(sample.lists[0], 5);
  EXPECT_EQ(sample.lists[0].sources, (Integers{0, 1, 0, 1, 0}));
  EXPECT_EQ(sample.nodes[0].size(), 4);
}

}  // namespace
}  // namespace isobatch::testing

#include <algorithm>
#include <utility>

#include "sampling_support.hpp"

namespace isobatch::testing {
namespace {

using Invalid = std::invalid_argument;

void expect_edges_of(const Adjacency& adjacency, const LargeGraph& graph, std::int64_t node) {
  const EdgeType& edges = graph.edges[1];
  std::int64_t at = adjacency.starts()[node];
  double sum = 0;
  for (const std::int64_t edge : incoming(graph, 1, node)) {
    EXPECT_EQ(adjacency.neighbors()[at].edge, edge);
    EXPECT_EQ(adjacency.neighbors()[at].node, edges.sources[edge]);
    EXPECT_EQ(adjacency.times().empty() ? std::nullopt : std::optional(adjacency.times()[at]),
              graph.time_of(1, edge));
    EXPECT_EQ(adjacency.weights()[at], edges.weights[edge]);
    sum += edges.weights[edge];
    EXPECT_EQ(adjacency.weight_sums()[at++], sum);
  }
  EXPECT_EQ(at, adjacency.starts()[node + 1]);
  for (const std::int64_t time : {-5, -1, 0, 4}) {
    EXPECT_EQ(adjacency.end_at(node, time) - adjacency.starts()[node],
              std::ssize(incoming(graph, 1, node, time)));
  }
}

TEST(Adjacency, ListsIncomingEdgesByTimeAndThenById) {
  std::mt19937_64 random(0);
  for (const std::int64_t trial : range(60)) {
    SCOPED_TRACE(trial);
    LargeGraph graph = random_large_graph(random, 0);
    graph.edges[1].sources = draw_many(random, 4 * trial, 0, graph.num_nodes[1] - 1);
    graph.edges[1].targets = draw_many(random, 4 * trial, 0, graph.num_nodes[0] - 1);
    add_times(random, graph, static_cast<Times>(trial % 3));
    add_weights(random, graph);
    const Adjacency adjacency(graph.list(1));
    ASSERT_EQ(adjacency.num_sources(), graph.num_nodes[1]);
    ASSERT_EQ(adjacency.num_targets(), graph.num_nodes[0]);
    for (const std::int64_t node : range(graph.num_nodes[0])) {
      expect_edges_of(adjacency, graph, node);
    }
  }
}

TEST(Adjacency, FindsTheLatestReverseThatIsNoLater) {
  std::mt19937_64 random(1);
  for (const std::int64_t trial : range(100)) {
    LargeGraph graph = random_large_graph(random, 0);
    add_times(random, graph, trial % 2 == 0 ? Times::None : Times::OfEdges);
    for (const auto& [type, mirror] : {std::pair(0, 0), std::pair(1, 2)}) {
      std::vector<std::uint32_t> expected;
      for (const std::int64_t edge : range(std::ssize(graph.edges[type].sources))) {
        expected.push_back(
            reverse_of(graph.edges[type], edge, graph.edges[mirror]).value_or(Adjacency::kLimit));
      }
      ASSERT_EQ(Adjacency(graph.list(type)).reverses_in(Adjacency(graph.list(mirror))), expected);
    }
  }
}

TEST(Adjacency, OrdersAndMirrorsTheEdgesOfManyNodes) {
  constexpr std::int64_t kCount = 9000;
  LargeGraph graph{{kCount}, {{}}};
  EdgeType& edges = graph.edges[0];
  for (const std::int64_t node : range(kCount)) {
    edges.sources.insert(edges.sources.end(), {kCount - 1 - node, node});
    edges.targets.insert(edges.targets.end(), {node, node});
    edges.times.insert(edges.times.end(), {1, 0});
  }
  const Adjacency adjacency(graph.list(0));
  const auto reverses = adjacency.reverses_in(adjacency);
  for (const std::int64_t node : range(kCount)) {
    ASSERT_EQ(adjacency.neighbors()[2 * node].edge, (2 * node) + 1);
    ASSERT_EQ(reverses[2 * node], 2 * (kCount - 1 - node));
  }
}

TEST(Adjacency, TakesTheStatedMemory) {
  LargeGraph graph{{4}, {{{0, 1, 2}, {1, 1, 3}}}};
  EXPECT_EQ(Adjacency(graph.list(0)).num_bytes(), (8 * 5) + (8 * 3));
  graph.edges[0].times = {1, 2, 3};
  EXPECT_EQ(Adjacency(graph.list(0)).num_bytes(), (8 * 5) + (16 * 3));
  graph.edges[0].weights = {1, 2, 3};
  EXPECT_EQ(graph.sampler({.disjoint = true})->num_bytes(), (8 * 5) + (32 * 3));
}

TEST(Adjacency, RejectsInvalidEdges) {
  const auto rejects = [](const EdgeType& edges, const std::string& text) {
    const LargeGraph graph{{3}, {edges}};
    return throws<InvalidGraphError>([&] { return Adjacency(graph.list(0)); }, text);
  };
  EXPECT_TRUE(rejects({{0, 3}, {0, 0}}, "holds 3 at position 1"));
  EXPECT_TRUE(rejects({{0, 0}, {-1, 0}}, "holds -1 at position 0"));
  EXPECT_TRUE(rejects({{0, 0}, {0}}, "2 targets, not 1"));
  EXPECT_TRUE(rejects({.sources = {0}, .targets = {0}, .times = {1, 2}}, "1 edge times, not 2"));
  EXPECT_TRUE(rejects({.sources = {0}, .targets = {0}, .weights = {1, 2}}, "1 weights, not 2"));
  using Limits = std::numeric_limits<double>;
  for (const double weight : {-1.0, Limits::quiet_NaN(), Limits::infinity(), Limits::max()}) {
    EXPECT_TRUE(rejects({.sources = {0, 1}, .targets = {2, 2}, .weights = {Limits::max(), weight}},
                        "edge 1 of 'edges' has the weight"));
  }
  const LargeGraph both{{1}, {{.sources = {0}, .targets = {0}, .times = {1}}}, {{1}}};
  EXPECT_TRUE(throws<Invalid>([&] { return Adjacency(both.list(0)); }, "both nodes and edges"));
  const LargeGraph huge{{std::int64_t{1} << 32}, {{}}};
  EXPECT_TRUE(throws<Invalid>([&] { return Adjacency(huge.list(0)); }, "at most 4294967295"));
  const Adjacency narrow({"edges", {}, {}, 2, 3});
  EXPECT_TRUE(throws<Invalid>([&] { return narrow.reverses_in(narrow); }, "same two types"));
}

TEST(Adjacency, ChecksAClaimOfOrder) {
  const auto claim = [](const Integers& targets, const Integers& times) {
    const Integers sources(targets.size());
    return Adjacency({"edges", sources, targets, 1, 3, times, {}, {}, true});
  };
  EXPECT_EQ(claim({0, 0, 2}, {5, 5, 1}).end_at(0, 5), 2);
  EXPECT_TRUE(throws<InvalidGraphError>([&] { return claim({0, 2, 1}, {}); }, "a lower target"));
  EXPECT_TRUE(throws<InvalidGraphError>([&] { return claim({1, 1}, {5, 4}); }, "an earlier time"));
}

}  // namespace
}  // namespace isobatch::testing

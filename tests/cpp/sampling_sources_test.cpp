#include <algorithm>
#include <limits>
#include <set>

#include "isobatch/loaders/sampling/sources.hpp"
#include "sampling_support.hpp"

namespace isobatch::testing {
namespace {

using Invalid = std::invalid_argument;
using Mode = Negatives::Mode;

std::shared_ptr<const NeighborSampler> isolated(std::int64_t count) {
  return LargeGraph{{count}, {}}.sampler();
}

TEST(StepSeed, DiffersBetweenStepsAndEpochs) {
  std::set<std::uint64_t> seeds;
  for (const std::int64_t i : range(2500)) seeds.insert(step_seed(i / 50, i % 50));
  EXPECT_EQ(seeds.size(), 2500);
}

TEST(NodeSource, SamplesAroundTheChosenInputsAtTheirTimes) {
  const LargeGraph graph{
      {4}, {{.sources = {1, 2, 3}, .targets = {0, 0, 1}, .fan_outs = {-1}, .times = {1, 2, 3}}}};
  const SampleSource source =
      node_source(graph.sampler({.disjoint = true}), {0, {0, 1, 0}, {1, 2, 2}});
  const Sample sample = source(Integers{2, 1, 0}, 0);
  EXPECT_EQ(sample.nodes[0].ids, (Integers{0, 1, 0, 1, 2, 1}));
  EXPECT_EQ(sample.nodes[0].graphs, (Integers{0, 1, 2, 0, 0, 2}));
  ASSERT_EQ(sample.lists.size(), 1);
  EXPECT_EQ(sample.lists[0].ids, (Integers{2, 1, 0}));
}

TEST(LinkSource, KeepsItsOwnLinksOutOfTheRelationsThatAreNamed) {
  const LargeGraph graph{{3}, {{{0, 1, 0, 2}, {1, 0, 1, 1}, {-1}}}};
  const auto edges_without = [&](const LinkRelations& excluded) {
    const SampleSource source = link_source(graph.sampler(), {0, {0}}, {0, {1}}, {}, excluded);
    return source(Integers{0}, 0).edges[0].ids;
  };
  EXPECT_EQ(edges_without({}), (Integers{1, 0, 2, 3}));
  EXPECT_EQ(edges_without({{0}, {}}), (Integers{1, 3}));
  EXPECT_EQ(edges_without({{0}, {0}}), (Integers{3}));
  EXPECT_TRUE(throws<Invalid>([&] { return edges_without({{1}, {}}); }, "no relation 1"));
}

TEST(NodeSource, RejectsInvalidInputs) {
  EXPECT_TRUE(throws<Invalid>([] { return node_source(nullptr, {}); }, "needs a sampler"));
  EXPECT_TRUE(
      throws<Invalid>([] { return node_source(isolated(3), {0, {0, 3}}); }, "seed 1 is node 3"));
  EXPECT_TRUE(
      throws<Invalid>([] { return node_source(isolated(3), {0, {0}, {1, 2}}); }, "as many times"));
}

TEST(SampleSource, GivesAnEmptySampleForNoInputsAndChecksTheOthers) {
  const LargeGraph graph{{2}, {{{0}, {1}, {1}}}};
  const std::vector<std::pair<SampleSource, std::size_t>> sources{
      {node_source(graph.sampler(), {0, {1}}), 1},
      {link_source(graph.sampler(), {0, {0}}, {0, {1}}, {Mode::Binary}), 3},
      {link_source(graph.sampler({.disjoint = true}), {0, {0}}, {0, {1}}, {Mode::Triplet}), 3},
      {cluster_source(std::make_shared<Adjacency>(graph.list(0)), {0, 2}), 0}};
  for (const auto& [source, lists] : sources) {
    const Sample sample = source({}, 0);
    EXPECT_NO_THROW(check_sample(sample));
    EXPECT_EQ(sample.num_graphs, 0);
    EXPECT_EQ(sample.nodes.at(0).size(), 0);
    EXPECT_EQ(sample.lists.size(), lists);
    for (const std::int64_t input : {-1, 1}) {
      EXPECT_TRUE(
          throws<std::out_of_range>([&] { return source(Integers{input}, 0); }, "1 inputs"));
    }
  }
}

/// The nodes of the graph that a list's sources and targets stand for.
std::pair<Integers, Integers> ends_of(const Sample& sample, int list) {
  const SampledEdges& rows = sample.lists.at(list);
  return {values_at(sample.nodes[rows.source_type].ids, rows.sources),
          values_at(sample.nodes[rows.target_type].ids, rows.targets)};
}

void expect_merged_seeds(const Sample& sample) {
  std::vector<std::set<std::int64_t>> ends(sample.nodes.size());
  for (const int list : {0, 1}) {
    const auto [sources, targets] = ends_of(sample, list);
    ends[sample.lists[list].source_type].insert(sources.begin(), sources.end());
    ends[sample.lists[list].target_type].insert(targets.begin(), targets.end());
  }
  for (std::size_t type = 0; type < ends.size(); ++type) {
    EXPECT_EQ(slice(sample.nodes[type].ids, 0, sample.nodes[type].num_seeds),
              Integers(ends[type].begin(), ends[type].end()));
  }
  EXPECT_EQ(sample.num_graphs, 1);
}

void expect_a_graph_for_each_link(const Sample& sample, const Integers& inputs) {
  EXPECT_EQ(sample.num_graphs, std::ssize(inputs));
  const auto graphs_of = [&](const SampledEdges& edges) {
    const Integers graphs = values_at(sample.nodes[edges.source_type].graphs, edges.sources);
    EXPECT_EQ(values_at(sample.nodes[edges.target_type].graphs, edges.targets), graphs);
    return values_at(inputs, graphs);
  };
  for (const SampledEdges& edges : sample.edges) graphs_of(edges);
  for (const int list : {0, 1}) EXPECT_EQ(graphs_of(sample.lists[list]), sample.lists[list].ids);
  EXPECT_EQ(sample.lists[0].sources, range(std::ssize(inputs)));
}

void expect_lists(const Sample& sample, const Integers& inputs, const Negatives& negatives) {
  ASSERT_EQ(sample.lists.size(), 3);
  EXPECT_EQ(sample.lists[0].ids, inputs);
  const SampledEdges& pairs = sample.lists[1];
  Integers labels;
  if (negatives.mode == Mode::Triplet) {
    Integers links;
    for (const std::int64_t link : range(std::ssize(inputs))) {
      links.insert(links.end(), static_cast<std::size_t>(negatives.amount), link);
    }
    EXPECT_EQ(pairs.ids, values_at(inputs, links));
    EXPECT_EQ(pairs.sources, values_at(sample.lists[0].sources, links));
    labels.assign(links.size(), -1);
  } else {
    const double amount = negatives.mode == Mode::None ? 0 : negatives.amount;
    labels = inputs;
    labels.insert(labels.end(), static_cast<std::size_t>(std::ceil(amount * inputs.size())), -1);
    ASSERT_EQ(pairs.ids.size(), labels.size());
    EXPECT_EQ(slice(pairs.sources, 0, std::ssize(inputs)), sample.lists[0].sources);
    EXPECT_EQ(slice(pairs.targets, 0, std::ssize(inputs)), sample.lists[0].targets);
  }
  EXPECT_EQ(sample.lists[2].ids, labels);
  EXPECT_TRUE(sample.lists[2].sources.empty());
}

TEST(LinkSource, SeedsTheEndsOfLinksAndNegatives) {
  std::mt19937_64 random(0);
  const std::vector<Negatives> kinds{
      {}, {Mode::Binary, 0.3}, {Mode::Binary, 2.5}, {Mode::Triplet, 1}, {Mode::Triplet, 3}};
  for (std::int64_t trial = 0; trial < 200 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const LargeGraph graph = random_large_graph(random, 1);
    const auto ends = [&] {
      const int type = static_cast<int>(draw(random, 0, 1));
      return Seeds{type, draw_many(random, 9, 0, graph.num_nodes[type] - 1)};
    };
    const Seeds sources = ends();
    const Seeds targets = ends();
    const bool disjoint = trial % 2 == 0;
    const Negatives& negatives = kinds[trial % 5];
    const Integers inputs = draw_many(random, draw(random, 1, 6), 0, 8);
    const Sample sample = link_source(graph.sampler({.disjoint = disjoint}), sources, targets,
                                      negatives)(inputs, random());
    ASSERT_NO_THROW(check_sample(sample));
    expect_lists(sample, inputs, negatives);
    EXPECT_EQ(ends_of(sample, 0),
              std::pair(values_at(sources.nodes, inputs), values_at(targets.nodes, inputs)));
    if (disjoint) {
      expect_a_graph_for_each_link(sample, inputs);
    } else {
      expect_merged_seeds(sample);
    }
  }
}

TEST(LinkSource, GivesBothEndsAndTheNegativesTheTimeOfTheirLink) {
  // Every node has a loop at each of the times 0, 1 and 2.
  const Integers loops{0, 0, 0, 1, 1, 1};
  const LargeGraph graph{
      {2}, {{.sources = loops, .targets = loops, .fan_outs = {-1}, .times = {0, 1, 2, 0, 1, 2}}}};
  const Sample sample = link_source(graph.sampler({.disjoint = true}), {0, {0, 1, 0}, {2, 0, 1}},
                                    {0, {1, 0, 0}}, {Mode::Binary, 2})(Integers{1, 0}, 0);
  ASSERT_EQ(sample.nodes[0].num_seeds, 12);
  for (const std::int64_t row : range(12)) {
    EXPECT_EQ(std::ranges::count(sample.edges[0].targets, row),
              sample.nodes[0].graphs[row] == 0 ? 1 : 3);
  }
}

using Pair = std::pair<std::int64_t, std::int64_t>;

/// For one link at the time 5, among three nodes.
void expect_negatives(const Negatives& negatives, const std::map<Pair, double>& chances) {
  const SampleSource source = link_source(isolated(3), {0, {1}, {5}}, {0, {2}}, negatives);
  expect_frequencies(chances, [&](int trial) {
    const auto [sources, targets] = ends_of(source(Integers{0}, trial), 1);
    return Pair(sources.back(), targets.back());
  });
}

TEST(LinkSource, DrawsTheEndsOfNegativesIndependently) {
  const std::vector<double> weights{1, 0, 3};
  std::map<Pair, double> chances;
  for (const std::int64_t target : range(3)) {
    chances[{0, target}] = 0.25 / 3;
    chances[{2, target}] = 0.75 / 3;
  }
  expect_negatives({Mode::Binary, 1, {weights}, {}}, chances);
}

TEST(LinkSource, DrawsNegativesThatAreNoLaterThanTheirLinkOrElseTheEarliest) {
  const Integers times{5, 6, 0};
  const Integers late{9, 7, 8};
  const std::vector<double> weights{1, 9, 3};
  expect_negatives({Mode::Binary, 1, {{}, late}, {{}, times}}, {{{1, 0}, 0.5}, {{1, 2}, 0.5}});
  expect_negatives({Mode::Triplet, 1, {}, {weights, times}}, {{{1, 0}, 0.25}, {{1, 2}, 0.75}});
  const std::vector<double> not_the_earliest{1, 0, 1};
  expect_negatives({Mode::Triplet, 1, {}, {not_the_earliest, late}}, {{{1, 2}, 1}});
}

TEST(LinkSource, RejectsInvalidLinksAndNegatives) {
  const auto rejects = [](const Integers& targets, const Negatives& negatives, const char* text) {
    return throws<Invalid>(
        [&] { return link_source(isolated(2), {0, {0}}, {0, targets}, negatives); }, text);
  };
  EXPECT_TRUE(rejects({2}, {}, "the target of link 0 is node 2"));
  EXPECT_TRUE(rejects({0, 1}, {}, "1 sources and 2 targets"));
  for (const double amount : {0.0, -1.0, std::numeric_limits<double>::quiet_NaN()}) {
    EXPECT_TRUE(rejects({1}, {Mode::Binary, amount}, "above 0"));
  }
  EXPECT_TRUE(rejects({1}, {Mode::Triplet, 1.5}, "whole"));
  EXPECT_TRUE(rejects({1}, {Mode::Binary, 1, {std::vector{1.0}}}, "for 2 nodes"));
  EXPECT_TRUE(rejects({1}, {Mode::Binary, 1, {std::vector{1.0, -1.0}}}, "node 1 the weight -1"));
  EXPECT_TRUE(rejects({1}, {Mode::Binary, 1, {std::vector{0.0, 0.0}}}, "all 0"));
  const SampleSource greedy = link_source(isolated(2), {0, {0}}, {0, {1}}, {Mode::Binary, 1e30});
  EXPECT_TRUE(throws<OverSizeError>([&] { return greedy(Integers{0}, 0); }, "negatives"));
}

void expect_edges_between(const SampledEdges& actual, const EdgeType& edges,
                          const Integers& nodes) {
  std::multiset<std::int64_t> ids;
  for (const std::int64_t id : range(std::ssize(edges.sources))) {
    if (std::ranges::count(nodes, edges.sources[id]) > 0 &&
        std::ranges::count(nodes, edges.targets[id]) > 0) {
      ids.insert(id);
    }
  }
  EXPECT_EQ(std::multiset(actual.ids.begin(), actual.ids.end()), ids);
  EXPECT_EQ(values_at(nodes, actual.sources), values_at(edges.sources, actual.ids));
  EXPECT_EQ(values_at(nodes, actual.targets), values_at(edges.targets, actual.ids));
}

TEST(ClusterSource, JoinsClustersWithAllEdgesBetweenThem) {
  std::mt19937_64 random(1);
  for (const std::int64_t trial : range(100)) {
    SCOPED_TRACE(trial);
    const LargeGraph graph = random_large_graph(random, 0);
    Integers bounds = draw_many(random, 6, 0, graph.num_nodes[0]);
    std::ranges::sort(bounds);
    Integers clusters = range(5);
    std::ranges::shuffle(clusters, random);
    clusters.resize(draw(random, 1, 5));
    const bool reversed = trial % 2 == 0;
    EdgeList list = graph.list(0);
    if (reversed) std::swap(list.sources, list.targets);
    const Sample sample =
        cluster_source(std::make_shared<Adjacency>(list), bounds, reversed)(clusters, 0);

    Integers nodes;
    Integers sizes;
    for (const std::int64_t cluster : clusters) {
      for (auto node = bounds[cluster]; node < bounds[cluster + 1]; ++node) nodes.push_back(node);
      sizes.push_back(bounds[cluster + 1] - bounds[cluster]);
    }
    ASSERT_NO_THROW(check_sample(sample));
    ASSERT_EQ(sample.nodes[0].ids, nodes);
    EXPECT_EQ(sample.cluster_sizes, sizes);
    const SampledEdges& edges = sample.edges[0];
    expect_edges_between(edges, graph.edges[0], nodes);
    EXPECT_TRUE(std::ranges::is_sorted(reversed ? edges.sources : edges.targets));
  }
}

TEST(ClusterSource, RejectsInvalidBounds) {
  const auto adjacency = std::make_shared<Adjacency>(EdgeList{"edges", {}, {}, 4, 4});
  for (const Integers& bounds : std::vector<Integers>{{}, {0, 3, 2}, {-1, 4}, {0, 5}}) {
    EXPECT_TRUE(throws<Invalid>([&] { return cluster_source(adjacency, bounds); }, "must ascend"));
  }
  EXPECT_TRUE(throws<Invalid>([] { return cluster_source(nullptr, {0}); }, "an adjacency"));
}

}  // namespace
}  // namespace isobatch::testing

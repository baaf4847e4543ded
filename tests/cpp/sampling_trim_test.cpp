#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "isobatch/loaders/sampling/sample_writer.hpp"
#include "sampling_support.hpp"

namespace isobatch::testing {
namespace {

using Invalid = std::invalid_argument;

Sample trimmed(Sample sample, const SampleCapacity& capacity, std::uint64_t random_seed = 0) {
  sample.random_seed = random_seed;
  trim_sample(sample, capacity);
  return sample;
}

Integers in_degrees(const Sample& sample, const Integers& ids) {
  const Integers targets = values_at(sample.nodes[0].ids, sample.edges[0].targets);
  Integers degrees;
  for (const std::int64_t id : ids) degrees.push_back(std::ranges::count(targets, id));
  return degrees;
}

TEST(CheckSample, RejectsEachInconsistency) {
  using Edit = std::function<void(Sample&)>;
  const std::vector<std::pair<Edit, std::string>> cases{
      {[](Sample& s) { s.nodes[0].num_seeds = 4; }, "4 seeds"},
      {[](Sample& s) { s.nodes[0].num_seeds = -1; }, "-1 seeds"},
      {[](Sample& s) { s.nodes[0].graphs = {0}; }, "graphs of 1"},
      {[](Sample& s) { s.nodes[0].graphs = {0, 0, 1}; }, "graph 1 at position 2"},
      {[](Sample& s) { s.num_graphs = 0; }, "graphs of 0"},
      {[](Sample& s) { s.nodes[0].hop_sizes = {1, 1}; }, "add up to 2"},
      {[](Sample& s) { s.edges[0].hop_sizes = {-1, 3}; }, "hop size -1"},
      {[](Sample& s) { s.edges[0].sources[1] = 3; }, "source 3 at position 1"},
      {[](Sample& s) { s.edges[0].targets[0] = -1; }, "target -1 at position 0"},
      {[](Sample& s) { s.edges[0].targets.pop_back(); }, "1 targets"},
      {[](Sample& s) { s.edges[0].source_type = 1; }, "node types that it lacks"},
      {[](Sample& s) { s.edges[0].mirror = 1; }, "reverses in type 1"},
      {[](Sample& s) { s.lists = s.edges; }, "source seed 1"},
      {[](Sample& s) { s.cluster_sizes = {3}; }, "only seeds"}};
  EXPECT_NO_THROW(check_sample(forest(1, {2})));
  const Sample empty{{SampledNodes{}}, {}, {}, -1};
  EXPECT_TRUE(throws<InvalidGraphError>([&] { check_sample(empty); }, "has -1 graphs"));
  for (const auto& [edit, text] : cases) {
    Sample sample = forest(1, {2});
    edit(sample);
    EXPECT_TRUE(throws<InvalidGraphError>([&] { check_sample(sample); }, text)) << text;
  }
}

bool ascends(const Integers& values) {
  return std::ranges::adjacent_find(values, std::greater_equal()) == values.end();
}

void expect_hop_sizes(const SampledRows& part, const SampledRows& whole) {
  Integers hops;
  for (const std::int64_t hop : range(std::ssize(whole.hop_sizes))) {
    hops.insert(hops.end(), whole.hop_sizes[hop], hop);
  }
  Integers sizes(whole.hop_sizes.size());
  for (const std::int64_t id : hops.empty() ? Integers{} : part.ids) ++sizes[hops[id]];
  EXPECT_EQ(part.hop_sizes, sizes);
}

void expect_part_of(const Sample& part, const Sample& whole, const SampleCapacity& capacity) {
  for (std::size_t type = 0; type < whole.nodes.size(); ++type) {
    const SampledNodes& nodes = part.nodes[type];
    EXPECT_LE(nodes.size(), capacity.nodes[type]);
    ASSERT_EQ(nodes.num_seeds, whole.nodes[type].num_seeds);
    EXPECT_EQ(slice(nodes.ids, 0, nodes.num_seeds), range(nodes.num_seeds));
    EXPECT_TRUE(ascends(nodes.ids));
    const Integers& graphs = whole.nodes[type].graphs;
    EXPECT_EQ(nodes.graphs, graphs.empty() ? graphs : values_at(graphs, nodes.ids));
    expect_hop_sizes(nodes, whole.nodes[type]);
  }
  for (std::size_t type = 0; type < whole.edges.size(); ++type) {
    const SampledEdges& edges = part.edges[type];
    EXPECT_LE(edges.size(), capacity.edges[type]);
    EXPECT_TRUE(ascends(edges.ids));
    EXPECT_EQ(values_at(part.nodes[edges.source_type].ids, edges.sources),
              values_at(whole.edges[type].sources, edges.ids));
    EXPECT_EQ(values_at(part.nodes[edges.target_type].ids, edges.targets),
              values_at(whole.edges[type].targets, edges.ids));
    expect_hop_sizes(edges, whole.edges[type]);
  }
}

void expect_paths_to_seeds(const Sample& sample) {
  std::set<std::pair<int, std::int64_t>> reached;
  for (const int type : {0, 1}) {
    for (const std::int64_t row : range(sample.nodes[type].num_seeds)) reached.emplace(type, row);
  }
  for (std::size_t before = 0; std::exchange(before, reached.size()) < reached.size();) {
    for (const SampledEdges& edges : sample.edges) {
      for (const std::int64_t i : range(edges.size())) {
        if (reached.contains({edges.target_type, edges.targets[i]})) {
          reached.emplace(edges.source_type, edges.sources[i]);
        }
      }
    }
  }
  EXPECT_EQ(std::ssize(reached), sample.nodes[0].size() + sample.nodes[1].size());
}

/// An edge into a node that stays is dropped only for want of room.
void expect_no_room_wasted(const Sample& part, const Sample& whole, const SampleCapacity& room) {
  const auto has = [](const SampledRows& rows, std::int64_t id) {
    return std::ranges::count(rows.ids, id) > 0;
  };
  for (std::size_t type = 0; type < whole.edges.size(); ++type) {
    const SampledEdges& edges = whole.edges[type];
    if (edges.mirror || part.edges[type].size() == room.edges[type]) continue;
    const SampledNodes& sources = part.nodes[edges.source_type];
    for (const std::int64_t id : edges.ids) {
      const bool source_fits =
          sources.size() < room.nodes[edges.source_type] || has(sources, edges.sources[id]);
      EXPECT_EQ(has(part.edges[type], id),
                source_fits && has(part.nodes[edges.target_type], edges.targets[id]));
    }
  }
}

void expect_pairs_together(const Sample& part, const Sample& whole) {
  using Ends = std::pair<std::int64_t, std::int64_t>;
  const auto pairs_of = [](const Sample& sample, std::size_t type) {
    const SampledEdges& edges = sample.edges[type];
    std::set<Ends> pairs;
    for (const std::int64_t i : range(edges.size())) {
      pairs.emplace(sample.nodes[edges.source_type].ids[edges.sources[i]],
                    sample.nodes[edges.target_type].ids[edges.targets[i]]);
    }
    return pairs;
  };
  for (std::size_t type = 0; type < whole.edges.size(); ++type) {
    const std::optional<int> mirror = whole.edges[type].mirror;
    if (!mirror) continue;
    const std::set<Ends> before = pairs_of(whole, *mirror);
    const std::set<Ends> after = pairs_of(part, *mirror);
    for (const auto& [source, target] : pairs_of(part, type)) {
      EXPECT_EQ(after.contains({target, source}), before.contains({target, source}));
    }
  }
}

TEST(TrimSample, KeepsTheSeedsAndAsMuchAroundThemAsFits) {
  std::mt19937_64 random(0);
  for (std::int64_t trial = 0; trial < 300 && !HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    const LargeGraph graph = random_large_graph(random, 3);
    const auto subgraph = static_cast<SubgraphType>(trial % 3);
    Sample whole = graph.sampler({.subgraph = subgraph, .disjoint = trial % 4 == 0})
                       ->sample(random_seeds(random, graph), trial);
    SampleCapacity exact;
    SampleCapacity tight;
    for (SampledNodes& nodes : whole.nodes) {
      nodes.ids = range(nodes.size());
      exact.nodes.push_back(nodes.size());
      tight.nodes.push_back(draw(random, nodes.num_seeds, nodes.size() + 3));
    }
    for (SampledEdges& edges : whole.edges) {
      edges.ids = range(edges.size());
      exact.edges.push_back(edges.size());
      tight.edges.push_back(draw(random, 0, edges.size() + 3));
    }
    EXPECT_EQ(sizes_of(trimmed(whole, exact, trial)), sizes_of(whole));
    const Sample part = trimmed(whole, tight, trial);
    ASSERT_NO_THROW(check_sample(part));
    expect_part_of(part, whole, tight);
    expect_paths_to_seeds(part);
    expect_no_room_wasted(part, whole, tight);
    if (subgraph == SubgraphType::Bidirectional) expect_pairs_together(part, whole);
  }
}

TEST(TrimSample, DropsTheOutermostHopFirst) {
  Sample whole = forest(2, Integers(2 + 4 + 8, 2));
  whole.edges[0].hop_sizes = {4, 8, 16};
  for (const std::int64_t room : range(29)) {
    const Integers expected{std::min<std::int64_t>(room, 4),
                            std::clamp<std::int64_t>(room - 4, 0, 8),
                            std::max<std::int64_t>(room - 12, 0)};
    EXPECT_EQ(trimmed(whole, {{99}, {room}}, room).edges[0].hop_sizes, expected);
    EXPECT_EQ(trimmed(whole, {{2 + room}, {99}}, room).edges[0].hop_sizes, expected);
  }
}

TEST(TrimSample, LetsSeedsAndTheirNodesTakeTurns) {
  for (const std::int64_t seed : range(20)) {
    EXPECT_EQ(in_degrees(trimmed(forest(4, {20, 1, 5, 3}), {{99}, {12}}, seed), range(4)),
              (Integers{4, 1, 4, 3}));
    // The nodes 2, 3 and 4 belong to the first seed, and node 5 to the second.
    EXPECT_EQ(in_degrees(trimmed(forest(2, {3, 1, 9, 9, 9, 9}), {{99}, {16}}, seed), range(6)),
              (Integers{3, 1, 2, 2, 2, 6}));
  }
}

TEST(TrimSample, FavoursNoSeedAndNoEdge) {
  const Sample whole = forest(2, {2, 2});
  const std::map<Integers, double> chances{{{0}, 0.25}, {{1}, 0.25}, {{2}, 0.25}, {{3}, 0.25}};
  expect_frequencies(chances, [&](int i) { return trimmed(whole, {{9}, {1}}, i).edges[0].ids; });
}

TEST(TrimSample, KeepsNodesWithoutAPathToASeedLast) {
  const Sample whole = make_sample(4, 1, {3, 2}, {0, 1});
  EXPECT_EQ(trimmed(whole, {{2}, {2}}).nodes[0].ids, (Integers{0, 3}));
  EXPECT_EQ(sizes_of(trimmed(whole, {{4}, {2}})), (Integers{4, 2}));
}

TEST(TrimSample, TrimsClustersEvenly) {
  Sample whole = make_sample(15, 15, {}, {});
  whole.cluster_sizes = {8, 1, 0, 6};
  const Sample part = trimmed(whole, {{7}, {0}});
  EXPECT_EQ(part.cluster_sizes, (Integers{3, 1, 0, 3}));
  EXPECT_EQ(part.nodes[0].num_seeds, 7);
  EXPECT_EQ(part.nodes[0].ids.at(3), 8);
}

TEST(TrimSample, RejectsACapacityThatCannotBeMet) {
  const Sample whole = forest(3, {1});
  EXPECT_TRUE(throws<OverSizeError>([&] { return trimmed(whole, {{2}, {9}}); }, "3 seeds"));
  EXPECT_TRUE(throws<Invalid>([&] { return trimmed(whole, {{9}, {-1}}); }, "at least 0"));
  EXPECT_TRUE(throws<Invalid>([&] { return trimmed(whole, {{9}, {}}); }, "each of its types"));
}

Integers edges_among(const SampledEdges& edges, const Integers& nodes) {
  Integers ids = edges.ids;
  std::erase_if(ids, [&](std::int64_t id) {
    return std::ranges::count(nodes, edges.sources[id]) == 0 ||
           std::ranges::count(nodes, edges.targets[id]) == 0;
  });
  return ids;
}

TEST(SkipClusters, DropsEachClusterThatDoesNotFitBesideThoseBefore) {
  std::mt19937_64 random(1);
  for (const std::int64_t trial : range(150)) {
    SCOPED_TRACE(trial);
    Integers sizes = draw_many(random, 5, 0, 4);
    ++sizes[2];
    const std::int64_t count = std::reduce(sizes.begin(), sizes.end());
    const Integers sources = draw_many(random, 20, 0, count - 1);
    Sample whole = make_sample(count, count, sources, draw_many(random, 20, 0, count - 1));
    whole.cluster_sizes = sizes;
    const SampleCapacity capacity{{draw(random, 0, count)}, {draw(random, 0, 20)}};

    Integers nodes;
    Integers skipped;
    std::int64_t next = 0;
    for (const std::int64_t cluster : range(5)) {
      Integers more = nodes;
      for (std::int64_t i = 0; i < sizes[cluster]; ++i) more.push_back(next++);
      if (std::ssize(more) <= capacity.nodes[0] &&
          std::ssize(edges_among(whole.edges[0], more)) <= capacity.edges[0]) {
        nodes = more;
      } else {
        skipped.push_back(cluster);
      }
    }
    Sample part = whole;
    EXPECT_EQ(skip_clusters(part, capacity), skipped);
    ASSERT_NO_THROW(check_sample(part));
    EXPECT_EQ(part.nodes[0].ids, nodes);
    EXPECT_EQ(part.edges[0].ids, edges_among(whole.edges[0], nodes));
    EXPECT_EQ(values_at(nodes, part.edges[0].sources), values_at(sources, part.edges[0].ids));
  }
  Sample seeds = forest(1, {1});
  EXPECT_TRUE(throws<Invalid>([&] { return skip_clusters(seeds, {{9}, {9}}); }, "of clusters"));
}

}  // namespace
}  // namespace isobatch::testing

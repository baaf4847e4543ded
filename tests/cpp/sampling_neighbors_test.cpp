#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <thread>
#include <tuple>
#include <utility>

#include "sampling_support.hpp"

namespace isobatch::testing {
namespace {

using Invalid = std::invalid_argument;
/// Target row, source row and id.
using SampledEdge = std::array<std::int64_t, 3>;

/// A random request, and what the contract says about its sample.
class Request {
 public:
  explicit Request(std::mt19937_64& random)
      : graph_(random_large_graph(random, draw(random, 0, 3))),
        seeds_(random_seeds(random, graph_)),
        random_seed_(random()) {
    const auto times = static_cast<Times>(std::max<std::int64_t>(draw(random, -1, 2), 0));
    add_times(random, graph_, times);
    options_.disjoint = times != Times::None || draw(random, 0, 3) == 0;
    options_.replace = draw(random, 0, 2) == 0;
    options_.latest = times != Times::None && !options_.replace && draw(random, 0, 1) == 0;
    if (!options_.latest && draw(random, 0, 2) == 0) add_weights(random, graph_);
    for (const Seeds& seeds : seeds_) {
      times_.insert(times_.end(), seeds.times.begin(), seeds.times.end());
    }
    // Isolated nodes decide whether nodes are found in an array, in a hash table, or in both.
    if (times != Times::OfNodes) {
      for (std::int64_t& count : graph_.num_nodes) count += Integers{0, 250, 5000}[random() % 3];
    }
    drawn_ = sample(SubgraphType::Directional);
    for (int type = 0; type < 2; ++type) {
      for (const std::int64_t row : range(drawn_.nodes[type].size())) {
        first_rows_.try_emplace({type, graph_of(type, row), drawn_.nodes[type].ids[row]}, row);
      }
    }
  }

  [[nodiscard]] const Sample& drawn() const { return drawn_; }

  [[nodiscard]] Sample sample(SubgraphType subgraph) const {
    NeighborOptions options = options_;
    options.subgraph = subgraph;
    return graph_.sampler(options)->sample(seeds_, random_seed_);
  }

  void expect_seeds_first_and_other_nodes_once() const {
    std::int64_t graphs = 0;
    for (const Seeds& seeds : seeds_) {
      const SampledNodes& nodes = drawn_.nodes[seeds.type];
      ASSERT_EQ(nodes.num_seeds, std::ssize(seeds.nodes));
      EXPECT_EQ(nodes.hop_sizes.at(0), nodes.num_seeds);
      EXPECT_EQ(slice(nodes.ids, 0, nodes.num_seeds), seeds.nodes);
      for (const std::int64_t row : range(nodes.size())) {
        if (row >= nodes.num_seeds) {
          EXPECT_EQ(first_row(seeds.type, graph_of(seeds.type, row), nodes.ids[row]), row);
        } else if (options_.disjoint) {
          EXPECT_EQ(graph_of(seeds.type, row), graphs++);
        }
      }
    }
    EXPECT_EQ(drawn_.num_graphs, options_.disjoint ? graphs : 1);
  }

  void expect_hops() const {
    for (const std::int64_t hop : range(std::ssize(graph_.edges[0].fan_outs))) {
      std::array<std::set<std::int64_t>, 2> reached;
      for (std::size_t type = 0; type < graph_.edges.size(); ++type) {
        expect_hop(type, hop, reached.at(graph_.edges[type].source_type));
      }
      for (int type = 0; type < 2; ++type) {
        const auto first_new = reached.at(type).lower_bound(begin_of(drawn_.nodes[type], hop + 1));
        EXPECT_EQ(Integers(first_new, reached.at(type).end()),
                  rows_of(drawn_.nodes[type], hop + 1));
      }
    }
  }

  [[nodiscard]] std::vector<SampledEdge> induced(std::size_t type) const {
    const EdgeType& edges = graph_.edges[type];
    std::vector<SampledEdge> found;
    for (const std::int64_t target : range(drawn_.nodes[edges.target_type].size())) {
      for (const std::int64_t id : usable(type, target)) {
        const std::int64_t source =
            first_row(edges.source_type, graph_of(edges.target_type, target), edges.sources[id]);
        if (source >= 0) found.push_back({target, source, id});
      }
    }
    std::ranges::sort(found);
    return found;
  }

  void expect_bidirectional(std::size_t type, const SampledEdges& actual) const {
    const SampledEdges& own = drawn_.edges[type];
    const std::optional<int> mirror = graph_.edges[type].mirror;
    EXPECT_EQ(actual.mirror, mirror);
    if (!mirror) {
      EXPECT_EQ(actual.ids, own.ids);
      return;
    }
    std::map<std::pair<std::int64_t, std::int64_t>, std::set<std::int64_t>> ids;
    const SampledEdges& other = drawn_.edges[*mirror];
    for (const std::int64_t i : range(other.size())) {
      const std::int64_t row = other.targets[i];
      const std::int64_t source = first_row(own.source_type, graph_of(own.source_type, row),
                                            drawn_.nodes[own.source_type].ids[row]);
      const auto reverse = reverse_of(graph_.edges[*mirror], other.ids[i], graph_.edges[type]);
      ids[{other.sources[i], source}].insert(
          reverse.value_or(std::cmp_equal(type, *mirror) ? other.ids[i] : -1));
    }
    for (const std::int64_t i : range(own.size())) ids[{own.targets[i], own.sources[i]}].clear();
    for (const std::int64_t i : range(own.size())) {
      ids[{own.targets[i], own.sources[i]}].insert(own.ids[i]);
    }
    ASSERT_EQ(actual.size(), std::ssize(ids));
    std::int64_t i = 0;
    for (const auto& [ends, choices] : ids) {
      EXPECT_EQ(std::pair(actual.targets[i], actual.sources[i]), ends);
      EXPECT_TRUE(choices.contains(actual.ids[i])) << "edge " << i << " of type " << type;
      ++i;
    }
  }

 private:
  static std::int64_t begin_of(const SampledRows& rows, std::int64_t hop) {
    return std::reduce(rows.hop_sizes.begin(), rows.hop_sizes.begin() + hop);
  }

  static Integers rows_of(const SampledRows& rows, std::int64_t hop) {
    Integers numbers(rows.hop_sizes.at(hop));
    std::iota(numbers.begin(), numbers.end(), begin_of(rows, hop));
    return numbers;
  }

  [[nodiscard]] std::int64_t graph_of(int type, std::int64_t row) const {
    return options_.disjoint ? drawn_.nodes[type].graphs.at(row) : 0;
  }

  [[nodiscard]] std::int64_t first_row(int type, std::int64_t graph, std::int64_t id) const {
    const auto found = first_rows_.find({type, graph, id});
    return found == first_rows_.end() ? -1 : found->second;
  }

  [[nodiscard]] Integers usable(std::size_t type, std::int64_t row) const {
    const int target = graph_.edges[type].target_type;
    return incoming(graph_, type, drawn_.nodes[target].ids[row], times_[graph_of(target, row)]);
  }

  void expect_hop(std::size_t type, std::int64_t hop, std::set<std::int64_t>& reached) const {
    const EdgeType& edges = graph_.edges[type];
    const SampledEdges& sampled = drawn_.edges[type];
    std::map<std::int64_t, std::multiset<std::int64_t>> by_target;
    for (const std::int64_t i : rows_of(sampled, hop)) {
      const std::int64_t graph = graph_of(edges.target_type, sampled.targets[i]);
      EXPECT_EQ(sampled.sources[i],
                first_row(edges.source_type, graph, edges.sources.at(sampled.ids[i])));
      by_target[sampled.targets[i]].insert(sampled.ids[i]);
      reached.insert(sampled.sources[i]);
    }
    const Integers frontier = rows_of(drawn_.nodes[edges.target_type], hop);
    for (const std::int64_t row : frontier) {
      expect_draw(edges, edges.fan_outs[hop], usable(type, row), by_target[row]);
    }
    EXPECT_EQ(by_target.size(), frontier.size());
  }

  void expect_draw(const EdgeType& edges, std::int64_t fan_out, Integers choices,
                   const std::multiset<std::int64_t>& ids) const {
    if (fan_out >= 0 && !edges.weights.empty()) {
      std::erase_if(choices, [&](std::int64_t id) { return edges.weights[id] == 0; });
    }
    std::int64_t count = std::ssize(choices);
    if (fan_out >= 0 && count > 0) count = options_.replace ? fan_out : std::min(count, fan_out);
    EXPECT_EQ(std::ssize(ids), count);
    if (options_.latest) choices.erase(choices.begin(), choices.end() - count);
    for (const std::int64_t id : ids) {
      EXPECT_EQ(std::ranges::count(choices, id), 1);
      EXPECT_TRUE(ids.count(id) == 1 || (options_.replace && fan_out >= 0));
    }
  }

  LargeGraph graph_;
  std::vector<Seeds> seeds_;
  std::uint64_t random_seed_;
  NeighborOptions options_;
  /// By graph.
  Integers times_;
  Sample drawn_;
  /// By type, graph and id.
  std::map<std::tuple<int, std::int64_t, std::int64_t>, std::int64_t> first_rows_;
};

template <typename Check>
void for_random_requests(std::int64_t count, const Check& check) {
  std::mt19937_64 random(count);
  for (std::int64_t trial = 0; trial < count && !::testing::Test::HasFailure(); ++trial) {
    SCOPED_TRACE(trial);
    check(Request(random));
  }
}

void expect_nodes_of(const Sample& actual, const Sample& expected) {
  for (std::size_t type = 0; type < expected.nodes.size(); ++type) {
    EXPECT_EQ(actual.nodes[type].ids, expected.nodes[type].ids);
    EXPECT_EQ(actual.nodes[type].graphs, expected.nodes[type].graphs);
  }
}

TEST(NeighborSampler, DrawsTheFanOutOfEachNewNodeFromItsOwnEdges) {
  for_random_requests(400, [](const Request& request) {
    ASSERT_NO_THROW(check_sample(request.drawn()));
    request.expect_seeds_first_and_other_nodes_once();
    request.expect_hops();
  });
}

TEST(NeighborSampler, InducesEveryEdgeBetweenTheNodesOfAGraph) {
  for_random_requests(150, [](const Request& request) {
    const Sample sample = request.sample(SubgraphType::Induced);
    ASSERT_NO_THROW(check_sample(sample));
    expect_nodes_of(sample, request.drawn());
    for (std::size_t type = 0; type < sample.edges.size(); ++type) {
      const SampledEdges& edges = sample.edges[type];
      std::vector<SampledEdge> found;
      for (const std::int64_t i : range(edges.size())) {
        found.push_back({edges.targets[i], edges.sources[i], edges.ids[i]});
      }
      std::ranges::sort(found);
      EXPECT_EQ(found, request.induced(type));
    }
  });
}

TEST(NeighborSampler, AddsEachReverseOnceWithTheGraphsOwnId) {
  for_random_requests(151, [](const Request& request) {
    const Sample sample = request.sample(SubgraphType::Bidirectional);
    ASSERT_NO_THROW(check_sample(sample));
    expect_nodes_of(sample, request.drawn());
    for (std::size_t type = 0; type < sample.edges.size(); ++type) {
      request.expect_bidirectional(type, sample.edges[type]);
    }
  });
}

TEST(NeighborSampler, NumbersNodesAlikeInAnArrayAndInAHashTable) {
  std::mt19937_64 random(2);
  LargeGraph graph{{400},
                   {{draw_many(random, 4000, 0, 399), draw_many(random, 4000, 0, 399), {4, 4, 4}}}};
  const Seeds seeds{0, {7, 3, 7}};
  const Sample expected = sample_of(*graph.sampler(), seeds);
  ASSERT_GT(expected.nodes[0].size(), 100);
  for (const std::int64_t num_nodes : {1000, 4000, 100'000}) {
    graph.num_nodes = {num_nodes};
    const Sample sample = sample_of(*graph.sampler(), seeds);
    expect_nodes_of(sample, expected);
    EXPECT_EQ(sample.edges[0].sources, expected.edges[0].sources);
  }
}

/// Edge i leads from node i + 1 to node 0.
LargeGraph star(std::int64_t degree, std::int64_t fan_out) {
  return {{degree + 1}, {{slice(range(degree + 1), 1, degree + 1), Integers(degree), {fan_out}}}};
}

/// The chance of each multiset of ids, if edges are drawn one after another.
std::map<Integers, double> chances_of(const std::vector<double>& weights, std::int64_t count,
                                      bool replace) {
  std::map<Integers, double> chances{{{}, 1.0}};
  for (; count > 0; --count) {
    for (const auto& [ids, chance] : std::exchange(chances, {})) {
      std::vector<double> left = weights;
      for (const std::int64_t id : replace ? Integers{} : ids) left[id] = 0;
      const double total = std::reduce(left.begin(), left.end());
      for (const std::int64_t id : range(std::ssize(left))) {
        Integers longer = ids;
        longer.insert(std::ranges::upper_bound(longer, id), id);
        if (left[id] > 0) chances[longer] += chance * left[id] / total;
      }
    }
  }
  return chances;
}

/// One seed is repeated, so that whatever one draw leaves behind would show in the next.
void expect_draws(const LargeGraph& graph, NeighborOptions options,
                  const std::vector<double>& weights) {
  constexpr std::int64_t kRepeats = 50;
  const std::int64_t count = graph.edges[0].fan_outs[0];
  const auto sampler = graph.sampler(options);
  Sample sample;
  expect_frequencies(chances_of(weights, count, options.replace), [&](int trial) {
    const std::int64_t row = trial % kRepeats;
    if (row == 0) sample = sample_of(*sampler, {0, Integers(kRepeats), Integers(kRepeats)}, trial);
    EXPECT_EQ(sample.edges[0].targets.at(((row + 1) * count) - 1), row);
    Integers ids = slice(sample.edges[0].ids, row * count, (row + 1) * count);
    std::ranges::sort(ids);
    return ids;
  });
}

TEST(NeighborSampler, DrawsEverySubsetEquallyOften) {
  for (const auto& [degree, fan_out] : {std::pair(5, 2), {6, 3}, {4, 3}, {70, 1}}) {
    expect_draws(star(degree, fan_out), {}, std::vector<double>(degree, 1));
  }
}

TEST(NeighborSampler, DrawsTheFullFanOutIndependentlyWithReplacement) {
  for (const auto& [degree, fan_out] : {std::pair(4, 2), {3, 3}, {2, 4}, {1, 3}}) {
    expect_draws(star(degree, fan_out), {.replace = true}, std::vector<double>(degree, 1));
  }
}

TEST(NeighborSampler, DrawsByWeightAmongTheEdgesThatAreLeft) {
  const std::vector<std::vector<double>> cases{
      {1, 2, 3, 4}, {0, 5, 0, 1, 2, 0}, {1e30, 1, 2, 4}, {1e-300, 3e-300, 2e-300}};
  for (const std::vector<double>& weights : cases) {
    LargeGraph graph = star(std::ssize(weights), 2);
    graph.edges[0].weights = weights;
    for (const bool replace : {false, true}) expect_draws(graph, {.replace = replace}, weights);
  }
}

TEST(NeighborSampler, DrawsFairlyAmongTheEdgesThatAreEarlyEnough) {
  LargeGraph graph = star(6, 2);
  graph.edges[0].times = {1, 0, -3, 9, 0, -1};
  expect_draws(graph, {.disjoint = true}, {0, 1, 1, 0, 1, 1});
  graph.edges[0].weights = {9, 1, 2, 9, 3, 4};
  expect_draws(graph, {.disjoint = true}, {0, 1, 2, 0, 3, 4});
}

TEST(NeighborSampler, DependsOnTheRandomSeedAloneOnAnyThread) {
  const auto sampler = star(1000, 200).sampler();
  const auto ids = [&](std::uint64_t seed) {
    return sample_of(*sampler, {0, {0}}, seed).edges[0].ids;
  };
  std::vector<Integers> results(4);
  std::vector<std::thread> threads;
  for (const std::int64_t i : range(4)) threads.emplace_back([&, i] { results[i] = ids(i); });
  for (std::thread& thread : threads) thread.join();
  for (const std::int64_t i : range(4)) {
    EXPECT_EQ(results[i], ids(i));
    EXPECT_EQ(std::set(results[i].begin(), results[i].end()).size(), 200);
  }
  EXPECT_EQ(std::set(results.begin(), results.end()).size(), 4);
}

TEST(NeighborSampler, RejectsInvalidRelations) {
  const auto rejects = [](const LargeGraph& graph, NeighborOptions options, const char* text) {
    return throws<Invalid>([&] { return graph.sampler(options); }, text);
  };
  EXPECT_TRUE(rejects(star(2, -2), {}, "not -2"));
  EXPECT_TRUE(rejects(star(2, kMaxSlots + 1), {}, "a fan-out must be"));
  EXPECT_TRUE(rejects({{1}, {{{}, {}, {1}}, {{}, {}, {1, 1}}}}, {}, "same number of hops"));
  EXPECT_TRUE(rejects({{-1}, {}}, {}, "not -1"));
  for (const int mirror : {-1, 0, 1}) {
    EXPECT_TRUE(rejects({{1, 1}, {{{}, {}, {1}, 0, 1, mirror}}}, {}, "mirror"));
  }
  LargeGraph graph = star(2, 1);
  graph.edges[0].times = {1, 2};
  EXPECT_TRUE(rejects(graph, {}, "need disjoint"));
  graph.edges[0].weights = {1, 2};
  EXPECT_TRUE(rejects(graph, {.disjoint = true, .latest = true}, "by weight"));
  const auto adjacency = std::make_shared<Adjacency>(graph.list(0));
  for (const Relation& relation : {Relation{0, 0, nullptr}, Relation{0, 0, adjacency}}) {
    EXPECT_TRUE(throws<Invalid>([&] { return NeighborSampler({9}, {relation}); }, "an adjacency"));
  }
}

TEST(NeighborSampler, RejectsInvalidSeeds) {
  LargeGraph graph = star(2, 1);
  graph.edges[0].times = {1, 2};
  const auto sampler = graph.sampler({.disjoint = true});
  const auto rejects = [&](const std::vector<Seeds>& seeds, const char* text) {
    return throws<Invalid>([&] { return sampler->sample(seeds, 0); }, text);
  };
  EXPECT_TRUE(rejects({{0, {3}, {0}}}, "the seed 3 is not one of the 3 nodes"));
  EXPECT_TRUE(rejects({{0, {-1}, {0}}}, "the seed -1"));
  EXPECT_TRUE(rejects({{1, {0}, {0}}}, "no node type 1"));
  EXPECT_TRUE(rejects({{0, {0, 1}, {0}}}, "as many times"));
  EXPECT_TRUE(rejects({{0, {0}, {0}}, {0, {1}, {0}}}, "together"));
}

TEST(NeighborSampler, RefusesASampleThatMemoryCannotHold) {
  const auto sampler = star(1, kMaxSlots).sampler({.replace = true});
  EXPECT_TRUE(throws<OverSizeError>([&] { return sample_of(*sampler, {0, {0}}); }, "fan-outs"));
}

}  // namespace
}  // namespace isobatch::testing

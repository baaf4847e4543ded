#pragma once

#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "isobatch/loaders/sampling/neighbor_sampler.hpp"
#include "support.hpp"

namespace isobatch::testing {

struct EdgeType {
  Integers sources;
  Integers targets;
  Integers fan_outs{};
  int source_type = 0;
  int target_type = 0;
  std::optional<int> mirror{};
  Integers times{};
  std::vector<double> weights{};
};

struct LargeGraph {
  Integers num_nodes;
  std::vector<EdgeType> edges;
  /// By node type; empty if nodes have no times.
  std::vector<Integers> node_times{};

  [[nodiscard]] EdgeList list(std::size_t type) const {
    const EdgeType& of_type = edges[type];
    EdgeList result{"edges",
                    of_type.sources,
                    of_type.targets,
                    num_nodes[of_type.source_type],
                    num_nodes[of_type.target_type],
                    of_type.times};
    result.weights = of_type.weights;
    if (!node_times.empty()) result.source_times = node_times[of_type.source_type];
    return result;
  }

  [[nodiscard]] std::optional<std::int64_t> time_of(std::size_t type, std::int64_t edge) const {
    const EdgeType& of_type = edges[type];
    if (!of_type.times.empty()) return of_type.times[edge];
    if (node_times.empty()) return std::nullopt;
    return node_times[of_type.source_type][of_type.sources[edge]];
  }

  [[nodiscard]] std::shared_ptr<const NeighborSampler> sampler(NeighborOptions options = {}) const {
    std::vector<Relation> relations;
    relations.reserve(edges.size());
    for (std::size_t type = 0; type < edges.size(); ++type) {
      const EdgeType& of_type = edges[type];
      relations.push_back({of_type.source_type, of_type.target_type,
                           std::make_shared<Adjacency>(list(type)), of_type.fan_outs,
                           of_type.mirror});
    }
    return std::make_shared<NeighborSampler>(num_nodes, relations, options);
  }
};

inline Integers draw_many(std::mt19937_64& random, std::int64_t count, std::int64_t least,
                          std::int64_t most) {
  Integers values(count);
  for (std::int64_t& value : values) value = draw(random, least, most);
  return values;
}

/// Two node types, with loops and parallel edges. Edge type 0 mirrors itself, 1 and 2 mirror each
/// other, and 3 has no mirror.
inline LargeGraph random_large_graph(std::mt19937_64& random, std::int64_t hops) {
  LargeGraph graph{draw_many(random, 2, 1, 14), {}};
  const auto add = [&](int source, int target, std::optional<int> mirror) {
    const std::int64_t count = draw(random, 0, 40);
    graph.edges.push_back({draw_many(random, count, 0, graph.num_nodes[source] - 1),
                           draw_many(random, count, 0, graph.num_nodes[target] - 1),
                           draw_many(random, hops, -1, 3), source, target, mirror});
  };
  add(0, 0, 0);
  add(1, 0, 2);
  add(0, 1, 1);
  add(1, 1, std::nullopt);
  return graph;
}

/// They may repeat.
inline std::vector<Seeds> random_seeds(std::mt19937_64& random, const LargeGraph& graph) {
  std::vector<Seeds> seeds;
  for (const int type : {1, 0}) {
    const std::int64_t count = draw(random, 1 - type, 4);
    seeds.push_back({type, draw_many(random, count, 0, graph.num_nodes[type] - 1),
                     draw_many(random, count, -4, 4)});
  }
  return seeds;
}

inline Sample sample_of(const NeighborSampler& sampler, const Seeds& seeds,
                        std::uint64_t random_seed = 0) {
  return sampler.sample({&seeds, 1}, random_seed);
}

inline Integers slice(const Integers& values, std::int64_t begin, std::int64_t end) {
  return {values.begin() + begin, values.begin() + end};
}

inline Integers values_at(const Integers& values, const Integers& positions) {
  Integers chosen;
  for (const std::int64_t position : positions) chosen.push_back(values.at(position));
  return chosen;
}

/// Each outcome must be possible, and as frequent as it is likely within five standard deviations.
template <typename Outcome, typename Trial>
void expect_frequencies(const std::map<Outcome, double>& chances, const Trial& trial) {
  constexpr int kTrials = 3000;
  std::map<Outcome, int> counts;
  for (int i = 0; i < kTrials; ++i) ++counts[trial(i)];
  for (const auto& [outcome, count] : counts) {
    EXPECT_TRUE(chances.contains(outcome)) << ::testing::PrintToString(outcome);
  }
  for (const auto& [outcome, chance] : chances) {
    const double deviation = std::sqrt(kTrials * chance * std::abs(1 - chance));
    EXPECT_NEAR(counts[outcome], kTrials * chance, (5 * deviation) + 0.5)
        << ::testing::PrintToString(outcome);
  }
}

enum class Times : std::uint8_t { None, OfEdges, OfNodes };

inline void add_times(std::mt19937_64& random, LargeGraph& graph, Times times) {
  if (times == Times::OfEdges) {
    for (EdgeType& edges : graph.edges) {
      edges.times = draw_many(random, std::ssize(edges.sources), -4, 4);
    }
  } else if (times == Times::OfNodes) {
    for (const std::int64_t count : graph.num_nodes) {
      graph.node_times.push_back(draw_many(random, count, -4, 4));
    }
  }
}

inline void add_weights(std::mt19937_64& random, LargeGraph& graph) {
  for (EdgeType& edges : graph.edges) {
    const Integers weights = draw_many(random, std::ssize(edges.sources), 0, 3);
    edges.weights.assign(weights.begin(), weights.end());
  }
}

/// By time and then by id.
inline Integers incoming(const LargeGraph& graph, std::size_t type, std::int64_t node,
                         std::int64_t latest = std::numeric_limits<std::int64_t>::max()) {
  std::multimap<std::int64_t, std::int64_t> by_time;
  const Integers& targets = graph.edges[type].targets;
  for (std::int64_t edge = 0; edge < std::ssize(targets); ++edge) {
    if (targets[edge] != node) continue;
    const std::int64_t time = graph.time_of(type, edge).value_or(latest);
    if (time <= latest) by_time.emplace(time, edge);
  }
  Integers ids;
  for (const auto& [time, edge] : by_time) ids.push_back(edge);
  return ids;
}

inline std::optional<std::int64_t> reverse_of(const EdgeType& edges, std::int64_t edge,
                                              const EdgeType& opposite) {
  const bool timed = !edges.times.empty() && !opposite.times.empty();
  std::set<std::pair<std::int64_t, std::int64_t>> found;
  for (std::int64_t other = 0; other < std::ssize(opposite.sources); ++other) {
    if (opposite.sources[other] == edges.targets[edge] &&
        opposite.targets[other] == edges.sources[edge] &&
        (!timed || opposite.times[other] <= edges.times[edge])) {
      found.emplace(timed ? opposite.times[other] : 0, other);
    }
  }
  return found.empty() ? std::nullopt : std::optional(found.rbegin()->second);
}

/// Rows have their own numbers as ids, so that ids show what trimming has kept.
inline Sample make_sample(std::int64_t nodes, std::int64_t seeds, const Integers& sources,
                          const Integers& targets) {
  Sample sample{{{{range(nodes)}, seeds}}, {{{range(std::ssize(sources))}}}};
  sample.edges[0].sources = sources;
  sample.edges[0].targets = targets;
  return sample;
}

/// Node i has `degrees[i]` neighbours of its own.
inline Sample forest(std::int64_t seeds, const Integers& degrees) {
  Integers targets;
  for (const std::int64_t node : range(std::ssize(degrees))) {
    targets.insert(targets.end(), degrees[node], node);
  }
  const std::int64_t nodes = seeds + std::ssize(targets);
  return make_sample(nodes, seeds, slice(range(nodes), seeds, nodes), targets);
}

}  // namespace isobatch::testing

#include "isobatch/ops/clusters.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>
#include <tuple>

#include "isobatch/ops/triplets.hpp"
#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

Tensor tensor_of(const Integers& values) {
  return {{std::ssize(values)}, {values.begin(), values.end()}};
}

/// True for about seven in eight.
class RandomMask {
 public:
  RandomMask(std::mt19937_64& random, std::int64_t count) : values_(count) {
    for (auto& value : values_) value = random() % 8 == 0 ? 0 : 1;
  }

  bool operator[](std::int64_t i) const { return values_[i] != 0; }
  [[nodiscard]] ArrayView view() const {
    return {values_.data(), DType::Bool, {std::ssize(values_)}};
  }

 private:
  std::vector<std::uint8_t> values_;
};

struct Graph {
  std::int64_t nodes;
  Integers source;
  Integers target;

  [[nodiscard]] std::int64_t size() const { return std::ssize(source); }
  [[nodiscard]] Edges edges() const { return {source, target, nodes}; }
};

/// With loops and repeated edges, from none to enough for several tasks.
void for_each_graph(const std::function<void(std::mt19937_64&, const Graph&)>& body) {
  std::mt19937_64 random(1);
  for (const auto& [nodes, edges] : {std::pair{1, 0}, {1, 3}, {7, 30}, {90, 2000}, {5000, 20000}}) {
    Graph graph{nodes, random_indices(random, edges, nodes), random_indices(random, edges, nodes)};
    SCOPED_TRACE(message(nodes, " nodes, ", edges, " edges"));
    body(random, graph);
    std::ranges::sort(graph.source);
    body(random, graph);
  }
}

TEST(VoxelGrid, IsThatOfAPlainLoop) {
  std::mt19937_64 random(2);
  constexpr std::int64_t kPoints = 20000;
  Tensor pos = uniform(random, {kPoints, 2});
  for (double& value : pos.values) value = std::round(value * 64) / 64;
  const RandomMask mask(random, kPoints);
  const Integers batch = random_indices(random, kPoints, 3);
  Tensor expected({kPoints});
  for (std::int64_t i = 0; i < kPoints; ++i) {
    // Only a late point shows how far the second axis reaches.
    if (i == kPoints - 1 || !mask[i]) pos(i, 1) = mask[i] ? 1.5 : 99;
    const double second = std::min(std::floor((pos(i, 1) + 1) / 0.5), 5.0);
    expected.values[i] = std::floor((pos(i, 0) + 1) / 0.25) + (9 * (second + (6 * batch[i])));
  }
  ASSERT_TRUE(mask[kPoints - 1]);
  const Reals size{0.25, 0.5};
  expect_results(
      [&](DType dtype) { return results(voxel_grid({pos.as(dtype), batch, mask.view()}, {size})); },
      {expected}, 0);
}

TEST(Graclus, IsGreedyOverTheEdgesInOrder) {
  for_each_graph([](std::mt19937_64& random, const Graph& graph) {
    const Tensor weight = with_ties(random, {graph.size()});
    const RandomMask mask(random, graph.size());
    std::vector<std::tuple<std::int64_t, double, std::int64_t>> usable;
    for (std::int64_t e = 0; e < graph.size(); ++e) {
      if (!mask[e] || weight.values[e] < 0 || graph.source[e] == graph.target[e]) continue;
      usable.emplace_back(graph.source[e], -weight.values[e], graph.target[e]);
    }
    std::ranges::sort(usable);
    Integers cluster(graph.nodes);
    std::iota(cluster.begin(), cluster.end(), 0);
    std::vector<bool> is_taken(graph.nodes);
    for (const auto& [u, lightness, v] : usable) {
      if (is_taken[u] || is_taken[v]) continue;
      is_taken[u] = is_taken[v] = true;
      cluster[u] = cluster[v] = std::min(u, v);
    }
    expect_results(
        [&](DType dtype) { return results(graclus(graph.edges(), weight.as(dtype), mask.view())); },
        {tensor_of(cluster)}, 0);
  });
}

/// Replaces each value of the map with its place in it.
template <typename Key>
void number(std::map<Key, std::int64_t>& entries) {
  for (std::int64_t next = 0; auto& entry : entries) entry.second = next++;
}

TEST(ConsecutiveClusters, AreNumberedAsInAMap) {
  std::mt19937_64 random(3);
  for (const std::int64_t nodes : {0, 1, 40, 3000}) {
    for (const int bits : {1, 9, 30, 64}) {
      Integers names(50);
      for (auto& name : names) name = static_cast<std::int64_t>(random()) >> (64 - bits);
      Integers cluster = random_indices(random, nodes, 50);
      for (auto& value : cluster) value = names[value];
      const RandomMask mask(random, nodes);
      std::map<std::int64_t, std::int64_t> numbers;
      for (std::int64_t i = 0; i < nodes; ++i) {
        if (mask[i]) numbers[cluster[i]];
      }
      number(numbers);
      Integers index(nodes, 60);
      Integers last(60, std::max<std::int64_t>(nodes - 1, 0));
      for (std::int64_t i = 0; i < nodes; ++i) {
        if (mask[i]) last[index[i] = numbers[cluster[i]]] = i;
      }
      const Clusters found = consecutive_clusters(cluster, mask.view(), 60);
      EXPECT_TRUE(is_close(found.index, tensor_of(index), 0));
      EXPECT_TRUE(is_close(found.last_node, tensor_of(last), 0));
      EXPECT_EQ(std::ranges::count(found.mask.values<bool>(), true), std::ssize(numbers));
    }
  }
}

TEST(PoolEdges, AreTheDistinctPairsOfClusters) {
  for_each_graph([](std::mt19937_64& random, const Graph& graph) {
    const std::int64_t count = (graph.nodes + 1) / 2;
    const Integers cluster = random_indices(random, graph.nodes, count + 1);
    const auto ends = [&](auto e) {
      return std::pair(cluster[graph.source[e]], cluster[graph.target[e]]);
    };
    std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> slots;
    for (std::int64_t e = 0; e < graph.size(); ++e) {
      const auto [from, to] = ends(e);
      if (from != to && std::max(from, to) < count) slots[ends(e)];
    }
    number(slots);
    const std::int64_t length = std::ssize(slots) + 1;
    Tensor edge_index({2, length}, Reals(2 * length, count - 1));
    for (const auto& [pair, slot] : slots)
      std::tie(edge_index(0, slot), edge_index(1, slot)) = pair;
    Integers index(graph.size());
    for (std::int64_t e = 0; e < graph.size(); ++e) {
      index[e] = slots.contains(ends(e)) ? slots[ends(e)] : length;
    }
    expect_results(
        [&](DType) {
          PooledEdges pooled = pool_edges(graph.edges(), cluster, count, length);
          return results(std::move(pooled.edge_index), std::move(pooled.index));
        },
        {edge_index, tensor_of(index)}, 0);
  });
}

TEST(Triplets, AreThoseOfAPlainLoop) {
  for_each_graph([](std::mt19937_64& random, const Graph& graph) {
    const RandomMask mask(random, graph.size());
    std::vector<std::vector<std::pair<std::int64_t, std::int64_t>>> into(graph.nodes);
    for (std::int64_t e = 0; e < graph.size(); ++e) {
      if (mask[e]) into[graph.target[e]].emplace_back(graph.source[e], e);
    }
    for (auto& edges : into) std::ranges::sort(edges);
    std::vector<Tensor> expected(5, Tensor({0}));
    for (std::int64_t ji = 0; ji < graph.size(); ++ji) {
      for (const auto& [k, kj] : into[graph.source[ji]]) {
        if (!mask[ji] || k == graph.target[ji]) continue;
        const std::array path{graph.target[ji], graph.source[ji], k, kj, ji};
        for (int part = 0; part < 5; ++part) expected[part].values.push_back(path[part]);
      }
    }
    for (Tensor& part : expected) part.shape = {std::ssize(part.values)};
    expect_results(
        [&](DType) {
          Triplets found = triplets(graph.edges(), mask.view());
          return results(std::move(found.node_i), std::move(found.node_j), std::move(found.node_k),
                         std::move(found.edge_kj), std::move(found.edge_ji));
        },
        expected, 0);
  });
}

TEST(Triplets, OfAHubThatWouldNotFitAreRefusedAtOnce) {
  constexpr std::int64_t kSpokes = 400000;
  Graph star{kSpokes + 1, Integers(2 * kSpokes), Integers(2 * kSpokes)};
  std::iota(star.source.begin(), star.source.begin() + kSpokes, 1);
  std::iota(star.target.begin() + kSpokes, star.target.end(), 1);
  EXPECT_INVALID(triplets(star.edges()), "would not fit");
}

TEST(Clusters, NameABadArgument) {
  const Graph ring{3, {0, 1, 2}, {1, 2, 0}};
  const Integers cluster{0, 1, 2};
  EXPECT_INVALID(consecutive_clusters(cluster, {}, 2), "there are 3 clusters, but 2 slots");
  EXPECT_INVALID(consecutive_clusters(cluster, cluster), "mask must be bool");
  EXPECT_INVALID(pool_edges(ring.edges(), cluster, 3, 2), "there are 3 pooled edges");
  EXPECT_OUT_OF_RANGE(pool_edges(ring.edges(), cluster, 1), "pool_edges: cluster holds 2");
  EXPECT_INVALID(triplets(ring.edges(), {}, -1), "there are 3 triplets, but -1 slots");
}

}  // namespace
}  // namespace isobatch::testing

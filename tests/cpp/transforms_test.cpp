#include "isobatch/transforms/transforms.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "throws.hpp"

namespace isobatch::transforms {
namespace {

using isobatch::testing::throws;
using Integers = std::vector<std::int64_t>;

template <typename T>
std::vector<T> values_of(const Column& column) {
  const Array array = column.to_array();
  const std::span values = array.values<T>();
  return {values.begin(), values.end()};
}

/// From 0 to 39 points each, with loops and parallel edges.
Graphs random_graphs(std::int64_t count) {
  std::mt19937 random(7);
  Integers nodes;
  Integers edges;
  Integers ends;
  Integers targets;
  std::vector<float> pos;
  for (std::int64_t graph = 0; graph < count; ++graph) {
    const std::int64_t size = nodes.emplace_back(graph * 13 % 40);
    for (std::int64_t i = 0; i < 3 * size; ++i)
      pos.push_back(std::normal_distribution<float>()(random));
    for (std::int64_t i = 0; i < 2 * size; ++i) {
      ends.push_back(std::uniform_int_distribution<std::int64_t>(0, size - 1)(random));
      targets.push_back(std::uniform_int_distribution<std::int64_t>(0, size - 1)(random));
    }
    edges.push_back(2 * size);
  }
  ends.insert(ends.end(), targets.begin(), targets.end());
  const Offsets rows = Offsets::from_sizes(nodes);
  return Graphs::of(rows,
                    {{"pos", Column::from_vector({DType::Float32, {}, {3}}, rows, pos)},
                     {"edge_index", Column::from_vector({DType::Int64, {2}, {}},
                                                        Offsets::from_sizes(edges), ends)}},
                    "pos");
}

std::vector<std::pair<std::int64_t, std::int64_t>> edges_of(const Graphs& graphs) {
  const Integers ends = values_of<std::int64_t>(graphs["edge_index"]);
  std::vector<std::pair<std::int64_t, std::int64_t>> pairs(ends.size() / 2);
  for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i] = {ends[i], ends[pairs.size() + i]};
  return pairs;
}

Chain busy_chain() {
  return Chain({random_rotate({-90, 90}, 1), random_jitter(0.1), random_shear(0.2),
                random_flip(0, 0.5), random_scale({1, 2}), normalize_scale(),
                knn_graph(3, false, true, true, false), local_cartesian(true, true, {0, 1}),
                spherical(true, {}, true), target_indegree(true, {}, true),
                add_self_loops("edge_attr", "mean"), to_undirected("max"), constant(2, true),
                add_random_walk_pe(3, {}), one_hot_degree(40, true, true), virtual_node(),
                normalize_features({"x"})});
}

TEST(Transforms, AGraphsResultDoesNotDependOnItsBatch) {
  const Graphs graphs = random_graphs(12);
  const Graphs all = busy_chain().apply(graphs, 5);
  for (std::int64_t graph = 0; graph < graphs.size(); ++graph) {
    const Graphs alone = busy_chain().apply(graphs.take(Integers{graph}), 5);
    const Graphs among = all.take(Integers{graph});
    EXPECT_EQ(edges_of(alone), edges_of(among));
    for (const char* key : {"pos", "x", "edge_attr"}) {
      EXPECT_EQ(values_of<float>(alone[key]), values_of<float>(among[key])) << key;
    }
  }
  EXPECT_NE(values_of<float>(all["pos"]), values_of<float>(busy_chain().apply(graphs, 6)["pos"]));
}

TEST(Transforms, SizesAreExactUnlessADrawDecidesThem) {
  const Graphs graphs = random_graphs(600);
  const Chain fixed(
      {radius_graph(1, false, 5, true), random_jitter(1.0), to_undirected("add"), virtual_node()});
  const Graphs measured = fixed.measure(graphs, true);
  const Graphs made = fixed.apply(graphs, 3);
  EXPECT_FALSE(measured.nodes.first_difference(made.nodes));
  EXPECT_FALSE(measured["edge_index"].offsets().first_difference(made["edge_index"].offsets()));

  const Chain drawn({random_scale({0.01, 2}), radius_graph(1, false, 5, true)});
  const Offsets bounds = drawn.measure(graphs, true)["edge_index"].offsets();
  const Offsets sizes = drawn.apply(graphs, 3)["edge_index"].offsets();
  for (std::int64_t graph = 0; graph < graphs.size(); ++graph) {
    EXPECT_LE(sizes.size(graph), bounds.size(graph));
  }
  EXPECT_LT(sizes.total(), bounds.total());
}

TEST(Transforms, UndirectedEdgesAreASortedSet) {
  for (std::int64_t graph = 0; graph < 8; ++graph) {
    const Graphs one = random_graphs(8).take(Integers{graph});
    std::set<std::pair<std::int64_t, std::int64_t>> expected;
    for (const auto& [a, b] : edges_of(one)) expected.insert({{a, b}, {b, a}});
    EXPECT_TRUE(
        std::ranges::equal(edges_of(Chain({to_undirected("add")}).apply(one, 0)), expected));
  }
}

TEST(Transforms, RandomWalksMatchPowersOfAMatrix) {
  constexpr std::int64_t kSteps = 5;
  const Graphs one = Chain({to_undirected("add")}).apply(random_graphs(4).take(Integers{3}), 0);
  const auto found =
      values_of<float>(Chain({add_random_walk_pe(kSteps, "pe")}).apply(one, 0)["pe"]);
  const std::int64_t size = one.nodes.total();
  std::vector<double> degrees(size);
  for (const auto& edge : edges_of(one)) ++degrees[edge.first];
  for (std::int64_t start = 0; start < size; ++start) {
    std::vector<double> now(size);
    now[start] = 1;
    for (std::int64_t step = 0; step < kSteps; ++step) {
      std::vector<double> next(size);
      for (const auto& [from, to] : edges_of(one)) next[to] += now[from] / degrees[from];
      now = next;
      EXPECT_NEAR(found[(start * kSteps) + step], now[start], 1e-6);
    }
  }
}

Graphs mesh(const std::vector<double>& pos, const Integers& face) {
  const Offsets nodes = Offsets::uniform(1, std::ssize(pos) / 3);
  const Offsets faces = Offsets::uniform(1, std::ssize(face) / 3);
  return Graphs::of(nodes,
                    {{"pos", Column::from_vector({DType::Float64, {}, {3}}, nodes, pos)},
                     {"face", Column::from_vector({DType::Int64, {3}, {}}, faces, face)}},
                    "pos");
}

TEST(Transforms, PointsCoverFacesByArea) {
  // Faces of the areas 1/2, 0 and 3/2, on either side of the line x = 0.
  const Graphs graphs = mesh({0, 0, 0, 0, 1, 0, -1, 0, 0, 3, 0, 0}, {0, 1, 0, 1, 1, 1, 2, 3, 3});
  constexpr std::int64_t kCount = 20000;
  const Graphs cloud = Chain({sample_points(kCount, true, true)}).apply(graphs, 1);
  const auto pos = values_of<double>(cloud["pos"]);
  const auto normals = values_of<double>(cloud["normal"]);
  double on_the_left = 0;
  double mean_y = 0;
  for (std::size_t i = 0; i < pos.size(); i += 3) {
    ASSERT_LE(std::max(-pos[i], pos[i] / 3) + pos[i + 1], 1 + 1e-12);
    ASSERT_EQ(normals[i + 2], pos[i] < 0 ? 1 : -1);
    on_the_left += pos[i] < 0 ? 1.0 / kCount : 0;
    mean_y += pos[i + 1] / kCount;
  }
  EXPECT_NEAR(on_the_left, 0.25, 0.01);
  EXPECT_NEAR(mean_y, 1.0 / 3, 0.01);
}

TEST(Transforms, ErrorsNameTheGraphAndTheTransform) {
  const auto run = [](const Transform& step, const Graphs& graphs) {
    return [=] { return Chain({step}).apply(graphs, 0); };
  };
  const Graphs graphs = random_graphs(5).take(Integers{0, 4});
  EXPECT_TRUE(throws<InvalidGraphError>(run(one_hot_degree(1, false, true), graphs),
                                        "graph 4: OneHotDegree has max_degree=1"));
  EXPECT_TRUE(
      throws<InvalidGraphError>(run(face_to_edge(true), graphs), "FaceToEdge needs 'face'"));
  EXPECT_TRUE(throws<InvalidGraphError>(run(polar(true, {}, true), graphs), "2 columns, not 3"));
  EXPECT_TRUE(throws<InvalidGraphError>(run(fixed_points(2, true, false), graphs), "no nodes"));
  EXPECT_TRUE(throws<UnsupportedError>(run(normalize_features({"edge_index"}), graphs), "native"));
  const Transform sample = sample_points(2, true, false);
  EXPECT_TRUE(throws<InvalidGraphError>(run(sample, mesh({1, 2, 3}, {0, 0, 0})), "total area"));
  EXPECT_TRUE(throws<InvalidGraphError>(run(sample, mesh({1, 2, 3}, {0, 1, 0})), "the index 1"));
}

TEST(Transforms, ATableCollatesWhatItsChainMakes) {
  const auto schema = std::make_shared<Schema>();
  schema->add(Field{"pos", {DType::Float32, {}, {3}}, schema->add(Dimension{"nodes"})});
  const Chain chain({random_jitter(0.5), fixed_points(6, false, false)});
  const TransformedTable table{random_graphs(6), chain, 9, schema, {0}, {TransformedTable::kNodes}};
  const Collator collator(schema);
  const Plan plan = Plan::chunks(Integers{5, 0, 2, 1, 4, 3}, 2);
  const auto make = [&](std::int64_t step) { return table.collate_step(collator, plan, step, 1); };
  Prefetcher batches(make, plan.num_batches(), table.default_depth(plan, 1), 2);
  const Graphs all = chain.apply(table.stored, 9);
  std::int64_t step = 0;
  while (const auto batch = batches.next()) {
    const auto expected = values_of<float>(all.take(plan.batch(step++))["pos"]);
    EXPECT_TRUE(std::ranges::equal((*batch)["pos"].values<float>(), expected));
  }
  EXPECT_EQ(step, 3);
}

}  // namespace
}  // namespace isobatch::transforms

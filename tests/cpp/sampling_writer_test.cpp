#include <algorithm>
#include <functional>
#include <set>
#include <utility>

#include "isobatch/core/parallel.hpp"
#include "isobatch/loaders/sampling/sample_writer.hpp"
#include "sampling_support.hpp"

namespace isobatch::testing {
namespace {

using Invalid = std::invalid_argument;
using Strategy = OverSizeStrategy;

/// Rows have their own numbers as ids, so that ids show what trimming has kept.
Sample make_sample(std::int64_t nodes, std::int64_t seeds, const Integers& sources,
                   const Integers& targets) {
  Sample sample{{{{range(nodes)}, seeds}}, {{{range(std::ssize(sources))}}}};
  sample.edges[0].sources = sources;
  sample.edges[0].targets = targets;
  return sample;
}

/// Node i has `degrees[i]` neighbours of its own.
Sample forest(std::int64_t seeds, const Integers& degrees) {
  Integers targets;
  for (const std::int64_t node : range(std::ssize(degrees))) {
    targets.insert(targets.end(), degrees[node], node);
  }
  const std::int64_t nodes = seeds + std::ssize(targets);
  return make_sample(nodes, seeds, slice(range(nodes), seeds, nodes), targets);
}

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

/// A graph whose feature "x" counts up from 0.
struct Features {
  template <typename T = std::int64_t>
  explicit Features(std::int64_t nodes, const ValueType& type = {DType::Int64}, T = {}) {
    schema->add(Dimension{"nodes", DimensionKind::Nodes});
    schema->add(Dimension{"edges", DimensionKind::Edges});
    schema->add(Field{"x", type, kNodes});
    schema->add(Field{"edge_index", {DType::Int64, {2}, {}}, kEdges, {kNodes}});
    schema->add(Field{"n_id", {DType::Int64}, kNodes, {}, true, std::int64_t{-1}});
    schema->add(Field{"e_id", {DType::Int64}, kEdges, {}, true, std::int64_t{-1}});
    const Integers values = range(volume(type.shape(nodes)));
    columns[0] = Column::from_vector(type, Offsets::uniform(1, nodes),
                                     std::vector<T>(values.begin(), values.end()));
  }

  [[nodiscard]] Batch write(const Sample& sample, const std::optional<Padding>& padding) const {
    std::vector<Output> outputs = default_outputs(*schema);
    if (sample.num_graphs > 1) {
      std::erase_if(outputs, [](const Output& output) { return output.kind == Output::Kind::Ptr; });
    }
    return SampleWriter(schema, padding, outputs).write(sample, columns);
  }

  std::shared_ptr<Schema> schema = std::make_shared<Schema>();
  GraphColumns columns{4};
};

Integers flags(const Array& mask) {
  const auto* first = reinterpret_cast<const std::uint8_t*>(mask.data.get());
  return {first, first + volume(mask.shape)};
}

TEST(SampleWriter, PadsAsACollatorPadsOneGraph) {
  std::mt19937_64 random(2);
  const Features features(20);
  for (Graph& graph : random_graphs(random, 100, 12)) {
    graph.first_feature = 0;
    const Sample sample = make_sample(graph.nodes, 0, graph.sources, graph.targets);
    Padding padding{budget_of(graph.nodes + draw(random, 1, 6),
                              sample.edges[0].size() + draw(random, 0, 9), draw(random, 2, 5))};
    padding.options.node_pad_value = std::int64_t{-7};
    const GraphTable table = make_table({graph});
    const Batch expected = Collator(table.schema(), padding).collate(table, range(1));
    const Batch batch = features.write(sample, padding);
    for (const char* name : {"x", "edge_index", "nodes_batch", "nodes_ptr"}) {
      EXPECT_EQ(batch[name].shape, expected[name].shape) << name;
      EXPECT_EQ(integers(batch[name]), integers(expected[name])) << name;
    }
    for (const char* name : {"nodes_mask", "edges_mask", "graphs_mask"}) {
      EXPECT_EQ(flags(batch[name]), flags(expected[name])) << name;
    }
    EXPECT_EQ(batch.padding_degree, expected.padding_degree);
    for (const Array& array : batch.arrays) {
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(array.data.get()) % 64, 0);
    }
  }
}

Sample two_graphs() {
  Sample sample = make_sample(4, 2, {3, 2}, {0, 1});
  sample.nodes[0].ids = {8, 3, 5, 3};
  sample.nodes[0].graphs = {0, 1, 1, 0};
  sample.nodes[0].hop_sizes = {2, 2};
  sample.edges[0].ids = {6, -1};
  sample.num_graphs = 2;
  return sample;
}

TEST(SampleWriter, KeepsTheOrderOfDisjointGraphs) {
  const Batch batch = Features(9).write(two_graphs(), Padding{budget_of(7, 5, 4)});
  EXPECT_EQ(integers(batch["x"]), (Integers{8, 3, 5, 3, 0, 0, 0}));
  EXPECT_EQ(integers(batch["n_id"]), (Integers{8, 3, 5, 3, -1, -1, -1}));
  EXPECT_EQ(integers(batch["e_id"]), (Integers{6, -1, -1, -1, -1}));
  EXPECT_EQ(integers(batch["edge_index"]), (Integers{3, 2, 4, 5, 6, 0, 1, 4, 5, 6}));
  EXPECT_EQ(integers(batch["nodes_batch"]), (Integers{0, 1, 1, 0, 2, 3, 3}));
  EXPECT_EQ(flags(batch["graphs_mask"]), (Integers{1, 1, 0, 0}));
  EXPECT_EQ(batch.num_real_graphs, 2);
  EXPECT_EQ(batch.sample.real_rows, (Integers{4, 2}));
  EXPECT_EQ(batch.sample.hop_sizes, (std::vector<Integers>{{2, 2}, {}}));
}

TEST(SampleWriter, IsAsLargeAsTheSampleWithoutPadding) {
  const Batch batch = Features(9).write(two_graphs(), std::nullopt);
  EXPECT_EQ(integers(batch["x"]), (Integers{8, 3, 5, 3}));
  EXPECT_EQ(integers(batch["edge_index"]), (Integers{3, 2, 0, 1}));
  EXPECT_EQ(integers(batch["nodes_batch"]), (Integers{0, 1, 1, 0}));
  EXPECT_EQ(integers(Features(9).write(forest(1, {2}), std::nullopt)["nodes_ptr"]),
            (Integers{0, 3}));
}

TEST(SampleWriter, MasksEverythingOfAnEmptySample) {
  Sample sample = make_sample(0, 0, {}, {});
  sample.num_graphs = 0;
  const Batch batch = Features(0).write(sample, Padding{budget_of(3, 1, 2)});
  EXPECT_EQ(integers(batch["nodes_batch"]), (Integers{0, 1, 1}));
  EXPECT_EQ(integers(batch["nodes_ptr"]), (Integers{0, 1, 3}));
  EXPECT_EQ(flags(batch["nodes_mask"]), Integers(3));
  EXPECT_EQ(flags(batch["graphs_mask"]), Integers(2));
}

TEST(SampleWriter, PointsThePaddingOfEdgesAndListsAtPaddingOfTheirOwnTypes) {
  const auto schema = std::make_shared<Schema>();
  schema->add(Dimension{"users", DimensionKind::Nodes});
  schema->add(Dimension{"items", DimensionKind::Nodes});
  const int edges = schema->add(Dimension{"edges", DimensionKind::Edges});
  const int links = schema->add(Dimension{"links", DimensionKind::Own});
  schema->add(Field{"edge_index", {DType::Int64, {2}, {}}, edges, {1, 0}});
  schema->add(Field{"link_index", {DType::Int64, {2}, {}}, links, {0, 1}});
  const Sample sample{
      {{{{5}}, 1}, {{{7, 8}}, 1}}, {{{{0}}, 1, 0, {1}, {0}}}, {{{{0, 1}}, 0, 1, {0, 0}, {0, 0}}}};
  const auto write = [&](std::int64_t slots) {
    const Padding padding{{{{"users", 2}, {"items", 4}, {"edges", 3}, {"links", slots}}},
                          Strategy::TrimNodesAndEdges};
    return SampleWriter(schema, padding, default_outputs(*schema)).write(sample, GraphColumns(2));
  };
  const Batch batch = write(4);
  EXPECT_EQ(integers(batch["edge_index"]), (Integers{1, 2, 3, 0, 1, 1}));
  EXPECT_EQ(integers(batch["link_index"]), (Integers{0, 0, 1, 1, 0, 0, 2, 3}));
  EXPECT_EQ(flags(batch["links_mask"]), (Integers{1, 1, 0, 0}));
  EXPECT_TRUE(throws<OverSizeError>([&] { return write(1); }, "2 links"));
}

/// The id -1 and the padding both give the pad value.
template <typename T>
void expect_gather(const ValueType& type, std::int64_t count) {
  constexpr std::int64_t kRows = 50;
  const std::int64_t width = type.row_size();
  const auto value = [&](std::int64_t plane, std::int64_t row, std::int64_t i) {
    return static_cast<T>(row < 0 ? 9 : (((plane * kRows) + row) * width) + i);
  };
  const Features features(kRows, type, T{});
  std::mt19937_64 random(count);
  Sample sample = make_sample(0, 0, {}, {});
  Integers ids = sample.nodes[0].ids = draw_many(random, count, -1, kRows - 1);
  ids.resize(count + 3, -1);
  Padding padding{budget_of(count + 3, 0, 2)};
  padding.options.node_pad_value = std::int64_t{9};
  const Batch batch = features.write(sample, padding);
  ASSERT_EQ(batch["x"].shape, type.shape(count + 3));
  const T* actual = batch["x"].values<T>().data();
  std::int64_t wrong = 0;
  for (const std::int64_t plane : range(type.planes())) {
    for (const std::int64_t id : ids) {
      for (std::int64_t i = 0; i < width; ++i) wrong += *actual++ == value(plane, id, i) ? 0 : 1;
    }
  }
  EXPECT_EQ(wrong, 0) << to_string(type);
}

TEST(SampleWriter, GathersRowsOfAnyWidth) {
  for (const std::int64_t width : {0, 1, 2, 4, 8, 13, 64, 1000}) {
    expect_gather<std::uint8_t>({DType::UInt8, {}, {width}}, 200);
  }
  expect_gather<float>({DType::Float32, {3}, {2, 2}}, 200);
}

TEST(SampleWriter, GathersArraysOfOverFourMegabytes) {
  // Only rows of whole cache lines are streamed.
  expect_gather<std::int64_t>({DType::Int64, {2}, {72}}, 7501);
  expect_gather<std::int64_t>({DType::Int64, {}, {71}}, 7501);
}

TEST(SampleWriter, SharesAHugeBatchOutAmongThreads) {
  const int before = num_threads();
  set_num_threads(3);
  expect_gather<std::int64_t>({DType::Int64, {2}, {128}}, 17'001);
  set_num_threads(before);
}

TEST(SampleWriter, TrimsOnlyWhatItsStrategyAllowsAndCountsIt) {
  const auto write = [](std::int64_t nodes, std::int64_t edges, Strategy strategy) {
    return Features(9).write(forest(2, {3, 3}), Padding{budget_of(nodes, edges, 2), strategy});
  };
  EXPECT_EQ(write(9, 6, Strategy::TrimNodesAndEdges).trimmed.graphs, 0);
  for (const Batch& batch : {write(5, 6, Strategy::TrimNodes), write(9, 2, Strategy::TrimEdges),
                             write(5, 3, Strategy::TrimNodesAndEdges)}) {
    EXPECT_EQ(batch.trimmed.graphs, 1);
    EXPECT_EQ(batch.trimmed.rows, (Integers{4, 4}));
    EXPECT_EQ(batch.sample.real_rows, (Integers{4, 2}));
    EXPECT_EQ(slice(integers(batch["x"]), 0, 4), slice(integers(batch["n_id"]), 0, 4));
  }
  for (const Strategy strategy : {Strategy::Error, Strategy::Skip, Strategy::TrimEdges}) {
    EXPECT_TRUE(throws<OverSizeError>([&] { return write(8, 6, strategy); }, "at least 9"));
  }
  EXPECT_TRUE(throws<OverSizeError>([&] { return write(9, 5, Strategy::TrimNodes); }, "6 edges"));
  EXPECT_TRUE(throws<OverSizeError>([&] { return write(2, 6, Strategy::TrimNodesAndEdges); },
                                    "cannot trim that far"));
}

TEST(SampleWriter, ReportsTheClustersThatItSkips) {
  Sample sample = make_sample(6, 6, {0, 5}, {1, 0});
  sample.cluster_sizes = {1, 4, 1};
  const Batch batch = Features(6).write(sample, Padding{budget_of(4, 1, 2), Strategy::Skip});
  EXPECT_EQ(batch.sample.skipped, Integers{1});
  EXPECT_EQ(integers(batch["n_id"]), (Integers{0, 5, -1, -1}));
  EXPECT_EQ(integers(batch["edge_index"]), (Integers{1, 0}));
}

TEST(SampleWriter, RejectsASampleOrColumnsThatContradictTheSchema) {
  Features features(8);
  const auto writing = [&](const Sample& sample) {
    return [&features, sample] { return features.write(sample, Padding{budget_of(9, 9, 3)}); };
  };
  EXPECT_TRUE(throws<InvalidGraphError>(writing(two_graphs()), "needs row 8"));
  EXPECT_TRUE(throws<InvalidGraphError>(writing(make_sample(1, 1, {1}, {0})), "source 1"));
  Sample sample = forest(1, {1});
  sample.num_graphs = 3;
  EXPECT_TRUE(throws<OverSizeError>(writing(sample), "graphs"));
  sample.edges.clear();
  EXPECT_TRUE(throws<Invalid>(writing(sample), "the schema's dimensions"));
  const auto valid = writing(forest(1, {1}));
  features.columns[0] =
      Column::from_vector({DType::Float32}, Offsets::uniform(1, 8), std::vector<float>(8));
  EXPECT_TRUE(throws<Invalid>(valid, "'x' needs a column"));
  features.columns.pop_back();
  EXPECT_TRUE(throws<Invalid>(valid, "4 fields, not 3"));
}

TEST(SampleWriter, RejectsOutputsThatASampleLacks) {
  const Features features(9);
  const auto write = [&](Output::Kind kind, int index) {
    return SampleWriter(features.schema, std::nullopt, {{kind, index, "output"}})
        .write(two_graphs(), features.columns);
  };
  EXPECT_TRUE(throws<Invalid>([&] { return write(Output::Kind::Increments, 1); }, "no increments"));
  EXPECT_TRUE(throws<Invalid>([&] { return write(Output::Kind::Batch, kEdges); }, "its nodes"));
  EXPECT_TRUE(throws<Invalid>([&] { return write(Output::Kind::Ptr, kNodes); }, "several graphs"));
}

}  // namespace
}  // namespace isobatch::testing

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

TEST(SampleWriter, RejectsPaddingThatItWouldIgnore) {
  Padding padding{budget_of(5, 5, 2)};
  padding.options.pairs_spare_nodes = true;
  const auto write = [&] { return Features(20).write(make_sample(1, 0, {}, {}), padding); };
  EXPECT_TRUE(throws<Invalid>(write, "cannot pair"));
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

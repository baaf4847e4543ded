#include "isobatch/loaders/collator.hpp"

#include <algorithm>

#include "isobatch/core/machine.hpp"
#include "isobatch/core/parallel.hpp"
#include "support.hpp"

namespace isobatch::testing {
namespace {

std::vector<Graph> two_graphs() { return {{3, {0, 1, 2, 0}, {1, 2, 0, 1}}, {2, {0}, {1}}}; }

Batch pad(const GraphTable& table, const Padding& padding) {
  return Collator(table.schema(), padding).collate(table, range(table.num_graphs()));
}

struct Reference {
  Integers x;
  Integers sources;
  Integers targets;
  Integers batch;
};

// The contract, written as plainly as possible.
Reference pad_plainly(const std::vector<Graph>& graphs, const Integers& chosen, std::int64_t nodes,
                      std::int64_t edges, std::int64_t slots) {
  Reference result;
  std::int64_t slot = 0;
  for (const std::int64_t index : chosen) {
    const Graph& graph = graphs[index];
    for (const std::int64_t node : graph.sources)
      result.sources.push_back(node + std::ssize(result.x));
    for (const std::int64_t node : graph.targets)
      result.targets.push_back(node + std::ssize(result.x));
    for (const std::int64_t node : range(graph.nodes))
      result.x.push_back(graph.first_feature + node);
    result.batch.resize(result.x.size(), slot++);
  }
  const std::int64_t real = std::ssize(result.x);
  const std::int64_t spare_edges = edges - std::ssize(result.sources);
  for (const std::int64_t edge : range(spare_edges)) {
    result.sources.push_back(real + (edge * (nodes - real) / spare_edges));
    result.targets.push_back(result.sources.back());
  }
  for (const std::int64_t dealt : range(nodes - real))
    result.batch.push_back(slots - 1 - (dealt % (slots - slot)));
  std::ranges::sort(result.batch);
  result.x.resize(nodes, -7);
  return result;
}

template <typename Index>
void check_against_reference(std::uint64_t seed, std::int64_t count, std::int64_t most_nodes) {
  std::mt19937_64 random(seed);
  const auto graphs = random_graphs(random, count, most_nodes);
  Integers chosen(draw(random, count / 2, count));
  std::int64_t nodes = draw(random, 1, 20);
  std::int64_t edges = draw(random, 0, 40);
  for (std::int64_t& index : chosen) {
    index = draw(random, 0, count - 1);
    nodes += graphs[index].nodes;
    edges += std::ssize(graphs[index].sources);
  }
  FixedSizeOptions options = budget_of(nodes, edges, std::ssize(chosen) + draw(random, 1, 5));
  options.num_graphs = std::max<std::int64_t>(options.num_graphs, 2);
  options.node_pad_value = -7.0;
  const GraphTable table = make_table<Index>(graphs);
  const Batch batch = Collator(table.schema(), Padding{options}).collate(table, chosen);

  Reference expected = pad_plainly(graphs, chosen, nodes, edges, options.num_graphs);
  expected.sources.insert(expected.sources.end(), expected.targets.begin(), expected.targets.end());
  ASSERT_EQ(integers(batch["x"]), expected.x) << "seed " << seed;
  ASSERT_EQ(integers<Index>(batch["edge_index"]), expected.sources) << "seed " << seed;
  ASSERT_EQ(integers(batch["nodes_batch"]), expected.batch) << "seed " << seed;
}

TEST(Collator, JoinsPairsOfSpareNodesWithinPaddingGraphs) {
  const GraphTable table = make_table(two_graphs());
  FixedSizeOptions options = budget_of(10, 9, 4);
  options.pairs_spare_nodes = true;
  const Batch batch = pad(table, {options});
  EXPECT_EQ(integers(batch["edge_index"]),
            (Integers{0, 1, 2, 0, 3, 5, 5, 7, 7, 1, 2, 0, 1, 4, 6, 6, 8, 8}));
  EXPECT_EQ(integers(batch["nodes_batch"]), (Integers{0, 0, 0, 1, 1, 2, 2, 3, 3, 3}));
  options.slots["nodes"] = 6;
  EXPECT_THROW(pad(table, {options}), OverSizeError);
}

class EveryIsa : public ::testing::TestWithParam<Isa> {
 protected:
  void SetUp() override { set_active_isa(GetParam()); }
  void TearDown() override { set_active_isa(supported_isas().back()); }
};

INSTANTIATE_TEST_SUITE_P(Collator, EveryIsa, ::testing::ValuesIn(supported_isas()),
                         [](const auto& test) { return std::string(name_of(test.param)); });

TEST_P(EveryIsa, MatchesAPlainLoop) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    check_against_reference<std::int64_t>(seed, 1 + static_cast<std::int64_t>(2 * seed), 30);
    check_against_reference<std::int32_t>(seed, 12, 30);
    check_against_reference<std::int16_t>(seed, 12, 30);
  }
}

TEST_P(EveryIsa, MatchesAPlainLoopOnAnyNumberOfThreads) {
  for (const int threads : {1, 2, 4}) {
    set_num_threads(threads);
    check_against_reference<std::int64_t>(threads, 300, 1000);
  }
}

TEST_P(EveryIsa, NamesAnIndexOutsideItsGraphWhereverItIs) {
  for (const std::int64_t bad : Integers{2, -1, 1LL << 30, -(1LL << 31)}) {
    for (const std::int64_t position : range(37)) {
      std::vector<Graph> graphs{{2}, {2, Integers(37), Integers(37)}, {5}};
      graphs[1].targets[position] = bad;
      const std::string text =
          message("graph 1: 'edge_index' holds ", bad, " at position ", position);
      for (const GraphTable& table : {make_table(graphs), make_table<std::int32_t>(graphs)}) {
        ASSERT_TRUE(throws<InvalidGraphError>(
            [&] { return Collator(table.schema()).collate(table, range(3)); }, text));
      }
    }
  }
}

TEST(Collator, LaysOutTheDocumentedExample) {
  const Batch batch = pad(make_table(two_graphs()), {budget_of(8, 8, 4)});
  EXPECT_EQ(integers(batch["edge_index"]),
            (Integers{0, 1, 2, 0, 3, 5, 6, 7, 1, 2, 0, 1, 4, 5, 6, 7}));
  EXPECT_EQ(integers(batch["nodes_batch"]), (Integers{0, 0, 0, 1, 1, 2, 3, 3}));
  EXPECT_EQ(integers(batch["nodes_ptr"]), (Integers{0, 3, 5, 6, 8}));
  EXPECT_EQ(integers<bool>(batch["nodes_mask"]), (Integers{1, 1, 1, 1, 1, 0, 0, 0}));
  EXPECT_EQ(integers<bool>(batch["edges_mask"]), (Integers{1, 1, 1, 1, 1, 0, 0, 0}));
  EXPECT_EQ(integers<bool>(batch["graphs_mask"]), (Integers{1, 1, 0, 0}));
  EXPECT_EQ(integers(batch["y"]), (Integers{0, 1, 0, 0}));
  EXPECT_EQ(batch.padding_degree, 1);
}

TEST(Collator, WithoutPaddingIsAsLargeAsItsGraphs) {
  const GraphTable table = make_table(two_graphs());
  const Batch batch = Collator(table.schema()).collate(table, Integers{1, 0});
  EXPECT_EQ(integers(batch["edge_index"]), (Integers{0, 2, 3, 4, 2, 1, 3, 4, 2, 3}));
  EXPECT_EQ(batch["x"].shape, Shape{5});
}

TEST(Collator, MakesAFullyMaskedBatchOfNoGraphs) {
  const GraphTable table = make_table(two_graphs());
  const Batch batch = Collator(table.schema(), Padding{budget_of(3, 2, 2)}).collate(table, {});
  EXPECT_EQ(integers(batch["nodes_batch"]), (Integers{0, 1, 1}));
  EXPECT_EQ(integers<bool>(batch["graphs_mask"]), (Integers{0, 0}));
}

TEST(Collator, AcceptsAnExactFitOnlyWhenAskedAndNoEdgeNeedsANode) {
  const GraphTable table = make_table(two_graphs());
  const Batch batch = pad(table, {budget_of(5, 5, 3), OverSizeStrategy::Error, true});
  EXPECT_EQ(integers(batch["nodes_ptr"]), (Integers{0, 3, 5, 5}));
  EXPECT_TRUE(
      throws<OverSizeError>([&] { return pad(table, {budget_of(5, 5, 3)}); }, "has 5 nodes"));
  EXPECT_TRUE(throws<OverSizeError>(
      [&] { return pad(table, {budget_of(5, 6, 3), OverSizeStrategy::Error, true}); },
      "at least 6"));
  EXPECT_TRUE(throws<OverSizeError>([&] { return pad(table, {budget_of(9, 9, 2)}); }, "2 graphs"));
  const Batch full = pad(table, {budget_of(5, 5, 2), OverSizeStrategy::Error, true});
  EXPECT_EQ(integers(full["nodes_ptr"]), (Integers{0, 3, 5}));
  EXPECT_TRUE(throws<OverSizeError>(
      [&] { return pad(table, {budget_of(6, 5, 2), OverSizeStrategy::Error, true}); }, "2 graphs"));
}

TEST(Collator, OffsetsEachEndOfAnEdgeTypeByItsOwnNodes) {
  const ValueType pairs{DType::Int64, {2}, {}};
  const auto schema = std::make_shared<Schema>();
  const int users = schema->add(Dimension{"users"});
  const int items = schema->add(Dimension{"items"});
  schema->add(
      Field{"buys", pairs, schema->add(Dimension{"edges", DimensionKind::Edges}), {users, items}});
  const Offsets one = Offsets::uniform(2, 1);
  const GraphTable table(schema, 2, {one, Offsets::uniform(2, 3), one},
                         {Column::from_vector(pairs, one, Integers{0, 0, 2, 1})});
  const Batch batch =
      pad(table, {{.slots = {{"users", 3}, {"items", 8}, {"edges", 4}}, .num_graphs = 3}});
  EXPECT_EQ(integers(batch["buys"]), (Integers{0, 1, 2, 2, 2, 4, 6, 7}));
}

TEST(Collator, RefusesAnIndexThatOverflowsItsDtype) {
  const GraphTable table = make_table<std::uint8_t>({{200}, {100, {55}, {56}}});
  EXPECT_TRUE(
      throws<InvalidGraphError>([&] { return Collator(table.schema()).collate(table, range(2)); },
                                "graph 1: 'edge_index' holds 56, which overflows uint8"));
}

TEST(Collator, RefusesForeignTablesAndGraphs) {
  const GraphTable table = make_table(two_graphs());
  const Collator collator(table.schema());
  EXPECT_TRUE(
      throws<std::out_of_range>([&] { return collator.collate(table, Integers{2}); }, "index 2"));
  EXPECT_TRUE(throws<std::invalid_argument>(
      [&] { return collator.collate(make_table(two_graphs()), {}); }, "one schema"));
}

std::string bytes_of(const Array& array) {
  return {reinterpret_cast<const char*>(array.data.get()),
          static_cast<std::size_t>(volume(array.shape) * item_size(array.dtype))};
}

TEST(Collator, JoinsTheBatchesOfAStepEndToEnd) {
  std::mt19937_64 random(0);
  const GraphTable table = make_table(random_graphs(random, 20, 6));
  const Collator collator(table.schema(), Padding{budget_of(25, 200, 4)});
  const Plan plan = Plan::chunks(range(20), 3);
  Plan filled = plan;
  filled.resize(9);
  ASSERT_EQ(plan.num_steps(3), 3);
  for (const std::int64_t step : range(3)) {
    const Batch joined = collator.collate_step(table, plan, step, 3);
    EXPECT_EQ(joined["edge_index"].shape, (Shape{6, 200}));
    EXPECT_EQ(joined.num_real_graphs, step < 2 ? 9 : 2);
    for (const Output& output : *joined.outputs) {
      std::string expected;
      for (const std::int64_t part : range(3)) {
        const Batch one = collator.collate(table, filled.batch((3 * step) + part));
        expected += bytes_of(one[output.name]);
      }
      EXPECT_EQ(bytes_of(joined[output.name]), expected) << output.name;
    }
  }
  EXPECT_TRUE(throws<std::out_of_range>([&] { return collator.collate_step(table, plan, 3, 3); },
                                        "step 3"));
  EXPECT_TRUE(throws<std::invalid_argument>(
      [&] { return collator.collate_step(table, plan, 0, 0); }, "at least 1"));
  EXPECT_TRUE(throws<std::invalid_argument>(
      [&] { return Collator(table.schema()).collate_step(table, plan, 0, 2); }, "without padding"));
}

TEST(Collator, KeepsAnIgnoredIndexAndPadsWithWholeRows) {
  const ValueType pairs{DType::Int64, {}, {2}};
  const auto schema = std::make_shared<Schema>();
  schema->add(Dimension{"nodes", DimensionKind::Nodes});
  schema->add(
      Field{.name = "mate", .type = {DType::Int64}, .offset_by = {kNodes}, .ignore_index = -1});
  schema->add(Field{.name = "pos", .type = pairs, .fill_values = {std::int64_t{7}, 8.0}});
  const Offsets nodes = Offsets::uniform(2, 2);
  const GraphTable table(schema, 2, {nodes},
                         {Column::from_vector({DType::Int64}, nodes, Integers{1, -1, -1, 0}),
                          Column::from_vector(pairs, nodes, Integers(8))});
  const Batch batch = Collator(schema, Padding{{.slots = {{"nodes", 6}}, .num_graphs = 3}})
                          .collate(table, range(2));
  EXPECT_EQ(integers(batch["mate"]), (Integers{1, -1, -1, 2, -1, -1}));
  EXPECT_EQ(integers(batch["pos"]), (Integers{0, 0, 0, 0, 0, 0, 0, 0, 7, 8, 7, 8}));
}

}  // namespace
}  // namespace isobatch::testing

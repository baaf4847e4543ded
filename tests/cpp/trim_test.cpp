#include "isobatch/loaders/trim.hpp"

#include "isobatch/loaders/collator.hpp"
#include "support.hpp"

namespace isobatch::testing {
namespace {

using enum OverSizeStrategy;

Batch trimmed(const std::vector<Graph>& graphs, const FixedSizeOptions& options,
              OverSizeStrategy strategy) {
  const GraphTable table = make_table(graphs);
  return Collator(table.schema(), Padding{options, strategy})
      .collate(table, range(table.num_graphs()));
}

TEST(Trim, TakesNodesFromTheLargestGraphsWithTheirEdges) {
  const Batch batch =
      trimmed({{5, {0, 4, 1}, {1, 0, 2}}, {2, {0}, {1}}, {4}}, budget_of(8, 4, 4), TrimNodes);
  EXPECT_EQ(integers(batch["nodes_ptr"]), (Integers{0, 3, 5, 7, 8}));
  EXPECT_EQ(integers(batch["edge_index"]), (Integers{0, 1, 3, 7, 1, 2, 4, 7}));
  EXPECT_EQ(integers(batch["edge_attr"]), (Integers{0, 2, 0, 0}));
  EXPECT_EQ(batch.trimmed.graphs, 2);
  EXPECT_EQ(batch.trimmed.rows, (Integers{4, 1, 0}));
}

TEST(Trim, ThinsEdgesOutEvenly) {
  const Batch batch = trimmed({{2, Integers(8), Integers(8)}}, budget_of(3, 4, 2), TrimEdges);
  EXPECT_EQ(integers(batch["edge_attr"]), (Integers{0, 2, 4, 6}));
}

TEST(Trim, FailsWhereTheStrategyIsNotEnough) {
  const std::vector<Graph> graphs{{3, Integers(5), Integers(5)}, {3}};
  EXPECT_TRUE(throws<OverSizeError>([&] { return trimmed(graphs, budget_of(6, 9, 3), TrimEdges); },
                                    "6 nodes"));
  EXPECT_TRUE(throws<OverSizeError>([&] { return trimmed(graphs, budget_of(6, 4, 3), TrimNodes); },
                                    "5 edges"));
  EXPECT_TRUE(
      throws<OverSizeError>([&] { return trimmed(graphs, budget_of(2, 9, 3), TrimNodesAndEdges); },
                            "cannot trim that far"));
}

TEST(Trim, DoesNotHideAnInvalidIndex) {
  EXPECT_TRUE(throws<InvalidGraphError>(
      [] { return trimmed({{4, {0}, {9}}}, budget_of(3, 4, 2), TrimNodes); }, "holds 9"));
}

void check_edges_are_original(const std::vector<Graph>& graphs, const Batch& batch,
                              std::int64_t edges) {
  const Integers ptr = integers(batch["nodes_ptr"]);
  const Integers owner = integers(batch["nodes_batch"]);
  const Integers ends = integers(batch["edge_index"]);
  const Integers original = integers(batch["edge_attr"]);
  const Integers real = integers<bool>(batch["edges_mask"]);
  for (std::int64_t edge = 0; edge < edges && real[edge] == 1; ++edge) {
    const std::int64_t graph = owner[ends[edge]];
    ASSERT_EQ(owner[ends[edges + edge]], graph);
    ASSERT_EQ(ends[edge] - ptr[graph], graphs[graph].sources[original[edge]]);
    ASSERT_EQ(ends[edges + edge] - ptr[graph], graphs[graph].targets[original[edge]]);
  }
}

TEST(Trim, KeepsANodeOfEachGraphAndOnlyItsOwnEdges) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto graphs = random_graphs(random, draw(random, 1, 6), 12);
    const std::int64_t count = std::ssize(graphs);
    const std::int64_t nodes = draw(random, count + 1, 30);
    const std::int64_t edges = draw(random, 0, 30);
    const Batch batch = trimmed(graphs, budget_of(nodes, edges, count + 1), TrimNodesAndEdges);
    const Integers ptr = integers(batch["nodes_ptr"]);
    std::int64_t total = 0;
    for (const std::int64_t graph : range(count)) {
      ASSERT_GE(ptr[graph + 1] - ptr[graph], std::min<std::int64_t>(graphs[graph].nodes, 1));
      total += graphs[graph].nodes;
    }
    ASSERT_EQ(ptr[count], std::min(total, nodes - 1));
    check_edges_are_original(graphs, batch, edges);
  }
}

}  // namespace
}  // namespace isobatch::testing

#include "isobatch/core/options.hpp"

#include "support.hpp"

namespace isobatch::testing {
namespace {

std::vector<Graph> graphs() { return {{3, {0, 1}, {1, 2}}, {5, {4}, {0}}}; }

::testing::AssertionResult refuses(const FixedSizeOptions& options, const std::string& text,
                                   const GraphTable& table = make_table(graphs())) {
  return throws<std::invalid_argument>([&] { return Budget(*table.schema(), options); }, text);
}

TEST(FixedSizeOptions, FromTableHoldsTheLargestGraphs) {
  const auto options = FixedSizeOptions::from_table(make_table(graphs()), 4);
  EXPECT_EQ(options.slots, budget_of(16, 7, 4).slots);
  EXPECT_EQ(options.num_graphs, 4);
}

TEST(Budget, HoldsBackANodeButNoEdge) {
  const Budget budget(*make_table(graphs()).schema(), budget_of(8, 6, 3));
  EXPECT_EQ(budget.capacity(kNodes), 7);
  EXPECT_EQ(budget.capacity(kEdges), 6);
}

TEST(Budget, RefusesImpossibleOptions) {
  EXPECT_TRUE(refuses(budget_of(8, 8, 1), "num_graphs"));
  EXPECT_TRUE(refuses(budget_of(0, 8, 2), "at least 1"));
  EXPECT_TRUE(refuses(budget_of(8, -1, 2), "at least 0"));
  EXPECT_TRUE(refuses({.slots = {{"nodes", 8}}}, "no budget for edges"));
  EXPECT_TRUE(refuses(budget_of(100'000, 9'999'900'000, 2), "too large to allocate"));
  EXPECT_TRUE(refuses(budget_of(300, 8, 2), "overflows", make_table<std::uint8_t>(graphs())));
  FixedSizeOptions options = budget_of(8, 8, 2);
  options.node_pad_value = 0.5;
  EXPECT_TRUE(refuses(options, "'x' is int64, which cannot hold the pad value 0.5"));
}

TEST(Budget, RefusesABatchBeyondMemory) {
  Schema schema;
  schema.add(Field{"x", {DType::Float32, {}, {1'000'000}}, schema.add(Dimension{"nodes"})});
  EXPECT_TRUE(throws<std::invalid_argument>(
      [&] { return Budget(schema, budget_of(1'000'000'000, 0, 2)); }, "GB of memory"));
}

}  // namespace
}  // namespace isobatch::testing

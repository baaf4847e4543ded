#include "isobatch/loaders/planner.hpp"

#include "isobatch/loaders/collator.hpp"
#include "isobatch/loaders/packing.hpp"
#include "support.hpp"

namespace isobatch::testing {
namespace {

GraphTable some_graphs() {
  std::mt19937_64 random(0);
  return make_table(random_graphs(random, 2000, 40));
}

TEST(Planner, MeetsTheAverageAndFillsTheSlots) {
  const GraphTable table = some_graphs();
  const FixedSizeOptions options = plan_budget(BudgetRequest::from_table(table), 20);
  const auto batches =
      tight_pack(PackingProblem::from_table(table, options), range(2000), 99).num_batches();
  EXPECT_NEAR(2000.0 / static_cast<double>(batches), 20, 1);
  EXPECT_GT(100 * table.sizes(kNodes).total(), 97 * batches * options.slots.at("nodes"));
  EXPECT_GT(100 * table.sizes(kEdges).total(), 97 * batches * options.slots.at("edges"));
}

TEST(Planner, CountsTheBytesOfARealBatchAndStaysBelowALimit) {
  const GraphTable table = some_graphs();
  BudgetRequest request = BudgetRequest::from_table(table);
  request.max_bytes = 20'000;
  request.multiple_of = 8;
  const FixedSizeOptions options = plan_budget(request, 500);
  std::int64_t bytes = 0;
  for (const Array& array : Collator(table.schema(), Padding{options}).collate(table, {}).arrays) {
    bytes += volume(array.shape) * item_size(array.dtype);
  }
  EXPECT_EQ(batch_bytes(request, options), static_cast<double>(bytes));
  EXPECT_LE(bytes, 20'000);
  EXPECT_GT(bytes, 18'000);
  for (const auto& [name, slots] : options.slots) EXPECT_EQ(slots % 8, 0) << name;
  EXPECT_EQ(options.num_graphs % 8, 0);
}

TEST(Planner, KeepsAGivenGraphBudget) {
  const GraphTable table = some_graphs();
  for (const Packing packing : {Packing::Stream, Packing::Tight}) {
    const FixedSizeOptions options =
        plan_budget_within(BudgetRequest::from_table(table), 33, packing);
    EXPECT_EQ(options.num_graphs, 33);
    EXPECT_NEAR(static_cast<double>(options.slots.at("nodes")), 20 * 29, 20 * 4);
  }
}

TEST(Planner, RefusesWhatCannotBePlanned) {
  BudgetRequest request = BudgetRequest::from_table(some_graphs());
  EXPECT_TRUE(
      throws<std::invalid_argument>([&] { return plan_budget(request, 0.5); }, "at least 1"));
  EXPECT_TRUE(throws<std::invalid_argument>([] { return plan_budget({}, 4); }, "no graphs"));
  request.max_bytes = 100;
  EXPECT_TRUE(
      throws<std::invalid_argument>([&] { return plan_budget(request, 4); }, "largest graph"));
}

}  // namespace
}  // namespace isobatch::testing

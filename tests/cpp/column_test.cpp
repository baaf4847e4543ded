#include "isobatch/core/column.hpp"

#include "support.hpp"

namespace isobatch::testing {
namespace {

Column pairs() {
  return Column::from_vector({DType::Int64, {2}, {}}, Offsets::from_sizes(Integers{2, 0, 1}),
                             Integers{1, 2, 3, 11, 12, 13});
}

TEST(Offsets, RefusesBadSizesAndBounds) {
  EXPECT_TRUE(throws<InvalidGraphError>([] { return Offsets::from_sizes(Integers{1, -2}); },
                                        "graph 1 has the size -2"));
  EXPECT_TRUE(
      throws<InvalidGraphError>([] { return Offsets::from_sizes(Integers{kMaxRows, 1}); }, "2^48"));
  EXPECT_TRUE(throws<InvalidGraphError>([] { return Offsets::view(Integers{0, 5, 3}, {}); },
                                        "graph 1 begins at row 5 but ends at row 3"));
  EXPECT_TRUE(
      throws<InvalidGraphError>([] { return Offsets::view(Integers{1, 5}, {}); }, "start at 0"));
}

TEST(Offsets, ComparesAcrossRepresentations) {
  EXPECT_EQ(Offsets::uniform(3, 2).first_difference(Offsets::from_sizes(Integers{2, 2, 2})),
            std::nullopt);
  EXPECT_EQ(Offsets::uniform(3, 2).first_difference(Offsets::from_sizes(Integers{2, 3, 1})), 1);
  EXPECT_EQ(Offsets::uniform(3, 2).first_difference(Offsets::uniform(3, 1)), 0);
}

TEST(Column, TakesJoinsAndCompacts) {
  const Column taken = pairs().take(Integers{2, 1, 0, 2});
  EXPECT_EQ(integers(taken.to_array()), (Integers{3, 1, 2, 3, 13, 11, 12, 13}));
  const Column joined = Column::concat(std::vector{pairs().take(Integers{2}), pairs()}).compact();
  EXPECT_EQ(integers(joined.to_array()), (Integers{3, 1, 2, 3, 13, 11, 12, 13}));
  EXPECT_EQ(joined.to_array().shape, (Shape{2, 4}));
  EXPECT_TRUE(throws<std::out_of_range>([] { return pairs().take(Integers{3}); }, "index 3"));
}

TEST(Column, ReadsStridedMemory) {
  const Integers transposed{1, 11, 2, 12, 3, 13};
  const Piece whole{reinterpret_cast<const std::byte*>(transposed.data()), 8, 16};
  const Column column = Column::flat(pairs().type(), pairs().offsets(), whole, 3, {});
  EXPECT_EQ(integers(column.to_array()), (Integers{1, 2, 3, 11, 12, 13}));
}

TEST(Column, ImpliesSizesFromItsIndices) {
  EXPECT_EQ(pairs().implied_sizes().first_difference(Offsets::from_sizes(Integers{13, 0, 14})),
            std::nullopt);
}

TEST(Column, NoticesBorrowedOffsetsThatChange) {
  Integers bounds{0, 1, 2};
  const Column column =
      Column::from_vector({DType::Int64}, Offsets::view(bounds, {}), Integers{5, 6});
  bounds[1] = 1000;
  EXPECT_TRUE(throws<InvalidGraphError>([&] { return column.to_array(); }, "graph 0 changed"));
}

TEST(Column, RefusesTooLittleMemory) {
  EXPECT_TRUE(throws<InvalidGraphError>(
      [] { return Column::from_vector({DType::Int64}, Offsets::uniform(2, 2), Integers{1, 2, 3}); },
      "take 32 bytes, not 24"));
}

TEST(GraphTable, NamesTheGraphWhoseRowsDisagree) {
  const auto schema = std::make_shared<Schema>();
  schema->add(
      Field{"edge_index", pairs().type(), schema->add(Dimension{"edges", DimensionKind::Edges})});
  const auto build = [&] {
    return GraphTable(schema, 3, {Offsets::from_sizes(Integers{2, 1, 0})}, {pairs()}, {7, 8, 9});
  };
  EXPECT_TRUE(throws<InvalidGraphError>(
      build, "graph 8: 'edge_index' has 0 rows, but the graph has 1 edges"));
}

TEST(Schema, RefusesFieldsThatCannotWork) {
  Schema schema;
  schema.add(Dimension{"nodes"});
  const auto refuses = [&](const Field& field, const char* text) {
    return throws<std::invalid_argument>([&] { return schema.add(field); }, text);
  };
  EXPECT_TRUE(refuses({"a", {}, 1}, "dimension 1"));
  EXPECT_TRUE(refuses({"a", {DType::Bool}, 0, {0}}, "cannot take offsets"));
  EXPECT_TRUE(refuses({"a", {DType::Int64, {3}}, 0, {0, 0}}, "1 or 3 dimensions"));
  EXPECT_TRUE(refuses({"a", {DType::Int64}, 0, {0}, true, 1.0}, "Drop its fill"));
}

}  // namespace
}  // namespace isobatch::testing

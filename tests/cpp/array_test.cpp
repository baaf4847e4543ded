#include "isobatch/core/array.hpp"

#include "support.hpp"

namespace isobatch::testing {
namespace {

bool is_row_major(const Shape& shape, const Shape& strides) {
  ArrayView view(nullptr, DType::Float32, shape);
  view.strides = strides;
  return view.is_row_major();
}

TEST(ArrayView, SharesTheMemoryOfAVectorOrAnArray) {
  const std::vector<std::int32_t> values(24);
  const ArrayView view(values, {2, 3, 4});
  EXPECT_EQ(view.data, values.data());
  EXPECT_EQ(view.dtype, DType::Int32);
  EXPECT_EQ(view.strides, (Shape{12, 4, 1}));
  EXPECT_EQ(ArrayView(values).shape, Shape{24});

  const Array array{DType::Float16, {3, 2}, allocate_buffer(12)};
  const ArrayView whole = array;
  EXPECT_EQ(whole.data, array.data.get());
  EXPECT_EQ(whole.dtype, DType::Float16);
  EXPECT_EQ(whole.strides, (Shape{2, 1}));
}

TEST(ArrayView, RefusesAShapeThatDoesNotCoverTheValues) {
  const Integers values(6);
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return ArrayView(values, {2, 2}); },
                                            "6 values cannot have the shape [2, 2]"));
  EXPECT_TRUE(throws<std::invalid_argument>([&] { return ArrayView(values, {-2, -3}); },
                                            "cannot have the extent -3"));
}

TEST(ArrayView, IsRowMajorByTheStridesThatMatter) {
  EXPECT_TRUE(is_row_major({}, {}));
  EXPECT_TRUE(is_row_major({2, 3}, {3, 1}));
  EXPECT_TRUE(is_row_major({2, 1, 3}, {3, 99, 1}));
  EXPECT_TRUE(is_row_major({0, 3}, {7, 7}));
  EXPECT_FALSE(is_row_major({2, 3}, {1, 2}));
  EXPECT_FALSE(is_row_major({2, 3}, {4, 1}));
  EXPECT_FALSE(is_row_major({2, 3}, {0, 1}));
  EXPECT_FALSE(is_row_major({3}, {-1}));
}

}  // namespace
}  // namespace isobatch::testing

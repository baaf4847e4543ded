#include "isobatch/core/dtype.hpp"

#include <cstring>
#include <limits>

#include "support.hpp"

namespace isobatch::testing {
namespace {

template <typename T>
std::optional<T> encoded(const Scalar& value, DType dtype) {
  const auto bytes = encode(value, dtype);
  if (!bytes) return std::nullopt;
  T result;
  std::memcpy(&result, bytes->data(), sizeof result);
  return result;
}

TEST(DType, NamesRoundTrip) {
  for (int i = 0; i <= static_cast<int>(DType::Complex128); ++i) {
    EXPECT_EQ(dtype_named(name_of(static_cast<DType>(i))), static_cast<DType>(i));
  }
  EXPECT_EQ(name_of(dtype_of<std::uint16_t>()), "uint16");
  EXPECT_EQ(name_of(dtype_of<std::int64_t>()), "int64");
  EXPECT_TRUE(throws<std::invalid_argument>([] { return dtype_named("float7"); }, "'float7'"));
}

TEST(DType, EncodesWhatItCanHold) {
  constexpr std::int64_t kLargest = std::numeric_limits<std::int64_t>::max();
  EXPECT_EQ(encoded<std::int64_t>(kLargest, DType::Int64), kLargest);
  EXPECT_EQ(encoded<std::int8_t>(-100.0, DType::Int8), -100);
  EXPECT_EQ(encoded<bool>(1.0, DType::Bool), true);
  EXPECT_EQ(encoded<std::uint16_t>(1.0, DType::Float16), 0x3c00);
  EXPECT_EQ(encoded<std::uint16_t>(-2.0, DType::BFloat16), 0xc000);
  EXPECT_EQ(encoded<std::uint16_t>(std::numeric_limits<double>::infinity(), DType::Float16),
            0x7c00);
  EXPECT_EQ((encoded<std::array<float, 2>>(1.5, DType::Complex64)), (std::array{1.5F, 0.0F}));
}

TEST(DType, RefusesWhatItCannotHold) {
  EXPECT_FALSE(encode(0.5, DType::Int64));
  EXPECT_FALSE(encode(std::numeric_limits<double>::quiet_NaN(), DType::Int64));
  EXPECT_FALSE(encode(0x1p63, DType::Int64));
  EXPECT_FALSE(encode(-1.0, DType::UInt8));
  EXPECT_FALSE(encode(2.0, DType::Bool));
  EXPECT_FALSE(encode(1e5, DType::Float16));
  EXPECT_FALSE(encode(1e39, DType::Float32));
}

}  // namespace
}  // namespace isobatch::testing

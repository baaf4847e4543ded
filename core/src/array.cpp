#include "isobatch/core/array.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace isobatch {

std::int64_t volume(std::span<const std::int64_t> shape) {
  // Leaves room to multiply by any item size.
  constexpr std::int64_t kLargest = std::int64_t{1} << 58;
  std::int64_t product = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail("a shape cannot have the extent ", extent);
    if (__builtin_mul_overflow(product, extent, &product) || product > kLargest) {
      fail("an array cannot have more than 2^58 elements");
    }
  }
  return product;
}

std::string to_string(const Shape& shape) {
  std::string text = "[";
  for (const std::int64_t extent : shape) text += message(text.size() > 1 ? ", " : "", extent);
  return text + "]";
}

std::optional<std::int64_t> narrow_to_int32(Array& array) {
  const auto values = array.values<std::int64_t>();
  // Adding 2^31 clears the upper half of exactly those values that fit. This form vectorises.
  std::uint64_t bits = 0;
  for (const std::int64_t value : values) bits |= static_cast<std::uint64_t>(value) + (1U << 31U);
  if (bits >> 32U != 0) {
    return *std::ranges::find_if_not(
        values, [](std::int64_t value) { return std::in_range<std::int32_t>(value); });
  }
  std::array<std::int32_t, 256> narrow{};
  for (std::size_t done = 0; done < values.size(); done += narrow.size()) {
    const std::size_t count = std::min(narrow.size(), values.size() - done);
    std::ranges::transform(values.subspan(done, count), narrow.begin(),
                           [](std::int64_t value) { return static_cast<std::int32_t>(value); });
    std::memcpy(array.data.get() + (done * sizeof narrow[0]), narrow.data(),
                count * sizeof narrow[0]);
  }
  array.dtype = DType::Int32;
  return std::nullopt;
}

ArrayView::ArrayView(const void* first, DType type, Shape extents)
    : data(first), dtype(type), shape(std::move(extents)), strides(shape.size()) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides[axis] = volume(std::span(shape).subspan(axis + 1));
  }
}

bool ArrayView::is_row_major() const {
  if (volume(shape) == 0) return true;
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
    if (shape[axis] > 1 && strides[axis] != expected) return false;
  }
  return true;
}

Shape ValueType::shape(std::int64_t rows) const {
  Shape result;
  result.reserve(before.size() + 1 + after.size());
  result.insert(result.end(), before.begin(), before.end());
  result.push_back(rows);
  result.insert(result.end(), after.begin(), after.end());
  return result;
}

std::string to_string(const ValueType& type) {
  std::string text = message(name_of(type.dtype), " [");
  for (const std::int64_t extent : type.before) text += message(extent, ", ");
  text += '*';
  for (const std::int64_t extent : type.after) text += message(", ", extent);
  return text + "]";
}

}  // namespace isobatch

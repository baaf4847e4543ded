#include "isobatch/core/array.hpp"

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

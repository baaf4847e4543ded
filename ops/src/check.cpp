#include "check.hpp"

#include <algorithm>

#include "isobatch/core/machine.hpp"

namespace isobatch::ops {

void Check::shape(std::string_view name, const ArrayView& array, const Shape& expected) const {
  const auto matches = [](std::int64_t extent, std::int64_t wanted) {
    return extent >= 0 && (wanted == kAny || extent == wanted);
  };
  if (!std::ranges::equal(array.shape, expected, matches)) {
    std::string text;
    for (const std::int64_t extent : expected) {
      text += message(text.empty() ? "" : ", ", extent == kAny ? "*" : message(extent));
    }
    fail(name, " must have the shape [", text, "], not ", to_string(array.shape));
  }
  if (array.strides.size() != array.shape.size()) fail(name, " needs one stride for each axis");
  if (array.data == nullptr && volume(array.shape) > 0) fail(name, " has no memory");
}

void Check::values(std::string_view name, const ArrayView& array, const Shape& expected) const {
  if (!is_floating(array.dtype)) fail(name, " must be floating-point, not ", name_of(array.dtype));
  shape(name, array, expected);
}

void Check::indices(std::string_view name, const ArrayView& array, const Shape& expected) const {
  if (array.dtype != DType::Int32 && array.dtype != DType::Int64) {
    fail(name, " must be int32 or int64, not ", name_of(array.dtype));
  }
  shape(name, array, expected);
}

void Check::flags(std::string_view name, const ArrayView& array, const Shape& expected) const {
  if (array.dtype != DType::Bool) fail(name, " must be bool, not ", name_of(array.dtype));
  shape(name, array, expected);
}

void Check::at_least(std::string_view name, std::int64_t value, std::int64_t least) const {
  if (value < least) fail(name, " must be at least ", least, ", not ", value);
}

void Check::fits(const Shape& shape, DType dtype) const {
  static const std::int64_t memory = memory_bytes();
  auto bytes = static_cast<double>(item_size(dtype));
  for (const std::int64_t extent : shape) bytes *= std::max(1.0, static_cast<double>(extent));
  if (bytes > static_cast<double>(memory)) {
    fail("an array of the shape ", to_string(shape), " would not fit in this machine's ",
         memory >> 20, " MiB of memory");
  }
}

}  // namespace isobatch::ops

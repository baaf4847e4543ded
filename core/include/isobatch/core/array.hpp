#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "isobatch/core/buffer.hpp"
#include "isobatch/core/dtype.hpp"

namespace isobatch {

using Shape = std::vector<std::int64_t>;

/// The number of elements. Throws if an extent is negative or the product overflows.
[[nodiscard]] std::int64_t volume(std::span<const std::int64_t> shape);
/// For example "[2, 3]".
[[nodiscard]] std::string to_string(const Shape& shape);

/// A row-major array that owns its memory.
struct Array {
  DType dtype = DType::Float32;
  Shape shape;
  Buffer data;

  /// The elements, which must be of type `T`.
  template <typename T>
  [[nodiscard]] std::span<T> values() const {
    if (dtype != dtype_of<T>()) {
      fail("the array holds ", name_of(dtype), ", not ", name_of(dtype_of<T>()));
    }
    return {reinterpret_cast<T*>(data.get()), static_cast<std::size_t>(volume(shape))};
  }
};

/// Turns an int64 array into an int32 one, within its own buffer. If a value does not fit, it
/// returns the first such, and leaves the array as it was.
[[nodiscard]] std::optional<std::int64_t> narrow_to_int32(Array& array);

/// Someone else's array, with any strides. The memory must outlive the view.
struct ArrayView {
  const void* data = nullptr;
  DType dtype = DType::Float32;
  Shape shape;
  /// In elements.
  Shape strides;

  ArrayView() = default;
  /// Row-major.
  ArrayView(const void* first, DType type, Shape extents);
  // NOLINTNEXTLINE(misc-explicit-constructor): a view converts as a span does.
  ArrayView(const Array& array) : ArrayView(array.data.get(), array.dtype, array.shape) {}
  /// Row-major. `extents` must cover exactly the given values.
  template <typename T>
  ArrayView(const std::vector<T>& values, Shape extents)
      : ArrayView(values.data(), dtype_of<T>(), std::move(extents)) {
    if (volume(shape) != std::ssize(values)) {
      fail(values.size(), " values cannot have the shape ", to_string(shape));
    }
  }
  template <typename T>
  // NOLINTNEXTLINE(misc-explicit-constructor)
  ArrayView(const std::vector<T>& values) : ArrayView(values, {std::ssize(values)}) {}

  [[nodiscard]] bool is_row_major() const;
};

/// One graph's value of a field: shape `before` + [rows] + `after`, where only the number of rows
/// differs between graphs. `x` is {{}, {features}} and `edge_index` is {{2}, {}}.
struct ValueType {
  DType dtype = DType::Float32;
  Shape before{};
  Shape after{};

  /// The number of planes: a plane holds all rows for one position in `before`.
  [[nodiscard]] std::int64_t planes() const { return volume(before); }
  /// The elements in one row of one plane.
  [[nodiscard]] std::int64_t row_size() const { return volume(after); }
  [[nodiscard]] std::int64_t row_bytes() const { return row_size() * item_size(dtype); }
  [[nodiscard]] Shape shape(std::int64_t rows) const;

  bool operator==(const ValueType&) const = default;
};

/// For example "int64 [2, *]".
[[nodiscard]] std::string to_string(const ValueType& type);

}  // namespace isobatch

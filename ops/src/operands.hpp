#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "check.hpp"
#include "isobatch/core/array.hpp"
#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// From a pool that all ops share.
[[nodiscard]] Buffer allocate(std::int64_t bytes);
[[nodiscard]] Array allocate(DType dtype, Shape shape);

/// Uninitialised working memory.
template <typename T>
class Scratch {
 public:
  Scratch() = default;
  explicit Scratch(std::int64_t count) : buffer_(allocate(count * sizeof(T))) {}

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(buffer_.get()); }
  T& operator[](std::int64_t i) const { return data()[i]; }

 private:
  Buffer buffer_;
};

/// An argument as row-major values of one dtype. It is copied only if it is not that already.
class RawInput {
 public:
  RawInput() = default;
  /// Converts among the floating-point dtypes, and from bool, uint8 and signed ints to int64.
  RawInput(const ArrayView& view, DType dtype);

  [[nodiscard]] const void* bytes() const { return data_; }

 private:
  const void* data_ = nullptr;
  Buffer copy_;
};

template <typename T>
class Input : public RawInput {
 public:
  Input() = default;
  explicit Input(const ArrayView& view) : RawInput(view, dtype_of<T>()) {}

  [[nodiscard]] const T* data() const { return static_cast<const T*>(bytes()); }
  const T& operator[](std::int64_t i) const { return data()[i]; }
};

/// Its data is null if the argument is absent.
template <typename T>
Input<T> optional_input(const std::optional<ArrayView>& view) {
  return view ? Input<T>(*view) : Input<T>();
}

/// What the backward pass of an op that may end in a ReLU needs of its result.
template <typename T>
Input<T> relu_result(const Check& check, bool relu, const std::optional<ArrayView>& result,
                     const Shape& shape) {
  if (!relu) return {};
  if (!result) check.fail("the gradient of a ReLU needs its result");
  check.values("result", *result, shape);
  return Input<T>(*result);
}

/// Between floating-point dtypes.
[[nodiscard]] Array converted(Array array, DType dtype);

/// A result that is computed as `T`.
template <typename T>
class Output {
 public:
  explicit Output(Shape shape) : array_(allocate(dtype_of<T>(), std::move(shape))) {}

  [[nodiscard]] T* data() const { return reinterpret_cast<T*>(array_.data.get()); }
  [[nodiscard]] Array finish(DType dtype = dtype_of<T>()) {
    return converted(std::move(array_), dtype);
  }

 private:
  Array array_;
};

/// The kernels for rows of this width. Narrower rows gain from AVX-512 at only some widths.
template <typename Table>
Table row_kernels(std::int64_t channels) {
  return kernels<Table>(channels >= 32);
}

/// Calls `body(T{})` with the type that values of `dtype` are computed in.
template <typename Body>
auto with_precision(DType dtype, const Body& body) {
  return dtype == DType::Float64 ? body(double{}) : body(float{});
}

}  // namespace isobatch::ops

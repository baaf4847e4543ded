#pragma once

#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "isobatch/ops/segments.hpp"
#include "support.hpp"

namespace isobatch::testing {

using Reals = std::vector<double>;
using Results = std::vector<Array>;

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();

/// A reference's input or result.
struct Tensor {
  Tensor(Shape extents, Reals elements) : shape(std::move(extents)), values(std::move(elements)) {}
  /// Zeros.
  explicit Tensor(Shape extents) : shape(std::move(extents)), values(volume(shape)) {}
  explicit Tensor(const Array& array);

  /// The second position runs over the last axis, and the first over all the others.
  double& operator()(std::int64_t i, std::int64_t j) { return values[(i * shape.back()) + j]; }
  double operator()(std::int64_t i, std::int64_t j) const { return values[(i * shape.back()) + j]; }
  [[nodiscard]] Array as(DType dtype) const;

  Shape shape;
  Reals values;
};

/// Values that float32 holds exactly, so that one reference serves both precisions.
Tensor uniform(std::mt19937_64& random, const Shape& shape, double least = -1, double most = 1);
/// The same in [-1, 1], with many ties.
Tensor with_ties(std::mt19937_64& random, const Shape& shape);
/// Each in [0, limit).
Integers random_indices(std::mt19937_64& random, std::int64_t count, std::int64_t limit);
/// The rows of `first`, then those of `second`.
Tensor stacked(const Tensor& first, const Tensor& second);

/// An array that is asked for, but absent, throws.
template <typename... Arrays>
Results results(Arrays... arrays) {
  Results all;
  const auto add = [&](std::optional<Array> array) {
    if (!array) fail("a result is missing");
    all.push_back(std::move(*array));
  };
  (add(std::move(arrays)), ...);
  return all;
}

/// The tolerance is relative to `1 + |expected|`. NaN matches NaN.
::testing::AssertionResult is_close(const Array& actual, const Tensor& expected, double tolerance);
/// Whether the last bytes of `whole` are those of `tail`.
::testing::AssertionResult ends_with(const Array& whole, const Array& tail);
::testing::AssertionResult same_bits(const Array& a, const Array& b);

void on_every_isa(const std::function<void()>& body);

/// Checks `call(dtype)` in float32 and float64, on every instruction set, and that two threads give
/// the bits of one. Each dtype's tolerance is `slack` times its usual one.
void expect_results(const std::function<Results(DType)>& call, const std::vector<Tensor>& expected,
                    double slack = 1);

/// One way to tell an op about segments.
struct Grouping {
  std::string name;
  /// Each row's segment, or -1.
  Integers index;
  std::int64_t count = 0;
  /// Empty if the op is given the index.
  Integers ptr{};

  [[nodiscard]] std::int64_t rows() const { return std::ssize(index); }
  [[nodiscard]] ops::Segments segments() const;
  /// Each segment's rows, in ascending order.
  [[nodiscard]] std::vector<Integers> members() const;
};

/// A sorted, a locally disordered and a random index, a ptr, and a ptr that leaves rows out.
std::vector<Grouping> groupings(std::mt19937_64& random, const Integers& sizes);

/// Calls `body(random, grouping, channels)` on sizes around every threshold of the segment ops.
void for_each_segment_case(
    const std::function<void(std::mt19937_64&, const Grouping&, std::int64_t)>& body);

}  // namespace isobatch::testing

/// `call` must throw an `Error` whose message holds `text`.
#define EXPECT_FAILS(Error, call, text) \
  EXPECT_TRUE(::isobatch::testing::throws<Error>([&] { return call; }, text))
#define EXPECT_INVALID(call, text) EXPECT_FAILS(std::invalid_argument, call, text)
#define EXPECT_OUT_OF_RANGE(call, text) EXPECT_FAILS(std::out_of_range, call, text)

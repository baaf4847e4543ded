#include "op_support.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "isobatch/core/machine.hpp"
#include "isobatch/core/parallel.hpp"

namespace isobatch::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

double from_half(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double size = std::ldexp(fraction + (exponent > 0 ? 1024 : 0), std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction == 0 ? kInf : kNan;
  return bits >= 0x8000 ? -size : size;
}

double from_bfloat(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

std::int64_t bytes_of(const Array& array) { return volume(array.shape) * item_size(array.dtype); }

Results run_on(int threads, const std::function<Results(DType)>& call, DType dtype) {
  const int before = num_threads();
  set_num_threads(threads);
  Results found = call(dtype);
  set_num_threads(before);
  return found;
}

}  // namespace

Tensor::Tensor(const Array& array) : Tensor(array.shape) {
  const std::span halves(reinterpret_cast<const std::uint16_t*>(array.data.get()), values.size());
  switch (array.dtype) {
    case DType::Bool: std::ranges::copy(array.values<bool>(), values.begin()); break;
    case DType::Int64: std::ranges::copy(array.values<std::int64_t>(), values.begin()); break;
    case DType::Float16: std::ranges::transform(halves, values.begin(), from_half); break;
    case DType::BFloat16: std::ranges::transform(halves, values.begin(), from_bfloat); break;
    case DType::Float32: std::ranges::copy(array.values<float>(), values.begin()); break;
    default: std::ranges::copy(array.values<double>(), values.begin());
  }
}

Array Tensor::as(DType dtype) const {
  const std::int64_t size = item_size(dtype);
  Array array{dtype, shape, allocate_buffer(volume(shape) * size)};
  if (dtype == DType::Float64) {
    std::ranges::copy(values, array.values<double>().begin());
  } else if (dtype == DType::Float32) {
    std::ranges::copy(values, array.values<float>().begin());
  } else {
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      const auto element = encode(values[i], dtype);
      if (!element) fail(name_of(dtype), " cannot hold ", values[i]);
      std::memcpy(array.data.get() + (i * size), element->data(), size);
    }
  }
  return array;
}

Tensor uniform(std::mt19937_64& random, const Shape& shape, double least, double most) {
  Tensor tensor(shape);
  for (double& value : tensor.values) {
    const double unit = static_cast<double>(random() >> 11) * 0x1p-53;
    value = static_cast<float>(least + ((most - least) * unit));
  }
  return tensor;
}

Tensor with_ties(std::mt19937_64& random, const Shape& shape) {
  Tensor tensor = uniform(random, shape);
  for (double& value : tensor.values) {
    if (random() % 3 == 0) value = std::round(4 * value) / 4;
  }
  return tensor;
}

Integers random_indices(std::mt19937_64& random, std::int64_t count, std::int64_t limit) {
  Integers indices(count);
  for (std::int64_t& index : indices) index = draw(random, 0, limit - 1);
  return indices;
}

Tensor stacked(const Tensor& first, const Tensor& second) {
  Tensor both = first;
  both.shape[0] += second.shape[0];
  both.values.insert(both.values.end(), second.values.begin(), second.values.end());
  return both;
}

AssertionResult is_close(const Array& actual, const Tensor& expected, double tolerance) {
  if (actual.shape != expected.shape) {
    return AssertionFailure() << "the shape is " << to_string(actual.shape) << ", not "
                              << to_string(expected.shape);
  }
  const Tensor found(actual);
  for (std::size_t i = 0; i < found.values.size(); ++i) {
    const double a = found.values[i];
    const double b = expected.values[i];
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (std::isfinite(b) && std::abs(a - b) <= tolerance * (1 + std::abs(b))) continue;
    return AssertionFailure() << "element " << i << " of " << to_string(actual.shape) << " is " << a
                              << ", not " << b;
  }
  return AssertionSuccess();
}

AssertionResult ends_with(const Array& whole, const Array& tail) {
  const std::int64_t skipped = bytes_of(whole) - bytes_of(tail);
  if (whole.dtype != tail.dtype || skipped < 0) return AssertionFailure() << "the types differ";
  if (std::memcmp(whole.data.get() + skipped, tail.data.get(), bytes_of(tail)) != 0) {
    return AssertionFailure() << "the bits differ";
  }
  return AssertionSuccess();
}

AssertionResult same_bits(const Array& a, const Array& b) {
  return a.shape == b.shape ? ends_with(a, b) : AssertionFailure() << "the shapes differ";
}

void on_every_isa(const std::function<void()>& body) {
  const Isa before = active_isa();
  for (const Isa isa : supported_isas()) {
    SCOPED_TRACE(name_of(isa));
    set_active_isa(isa);
    body();
  }
  set_active_isa(before);
}

void expect_results(const std::function<Results(DType)>& call, const std::vector<Tensor>& expected,
                    double slack) {
  on_every_isa([&] {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      const Results serial = run_on(1, call, dtype);
      const Results threaded = run_on(2, call, dtype);
      ASSERT_EQ(serial.size(), expected.size());
      for (std::size_t i = 0; i < expected.size(); ++i) {
        SCOPED_TRACE(message("result ", i, " in ", name_of(dtype)));
        const double tolerance = slack * (dtype == DType::Float32 ? 1e-4 : 1e-11);
        EXPECT_TRUE(serial[i].dtype == dtype || !is_floating(serial[i].dtype));
        EXPECT_TRUE(is_close(serial[i], expected[i], tolerance));
        EXPECT_TRUE(same_bits(serial[i], threaded[i]));
      }
    }
  });
}

ops::Segments Grouping::segments() const {
  return ptr.empty() ? ops::Segments::by_index(index, count) : ops::Segments::by_ptr(ptr);
}

std::vector<Integers> Grouping::members() const {
  std::vector<Integers> lists(count);
  for (std::int64_t row = 0; row < rows(); ++row) {
    if (index[row] >= 0) lists[index[row]].push_back(row);
  }
  return lists;
}

std::vector<Grouping> groupings(std::mt19937_64& random, const Integers& sizes) {
  const std::int64_t count = std::ssize(sizes);
  Integers sorted;
  Integers ptr{0};
  for (std::int64_t s = 0; s < count; ++s) {
    sorted.insert(sorted.end(), sizes[s], s);
    ptr.push_back(std::ssize(sorted));
  }
  Integers local = sorted;
  for (std::span rest(local); !rest.empty();) {
    const std::size_t step = std::min<std::size_t>(rest.size(), 50);
    std::ranges::shuffle(rest.first(step), random);
    rest = rest.subspan(step);
  }
  Integers shuffled = sorted;
  std::ranges::shuffle(shuffled, random);
  Grouping inner{"ptr that leaves rows out", sorted, count, ptr};
  inner.index.insert(inner.index.begin(), 3, -1);
  inner.index.insert(inner.index.end(), 2, -1);
  for (std::int64_t& start : inner.ptr) start += 3;
  return {{"sorted index", sorted, count},
          {"locally disordered index", local, count},
          {"random index", shuffled, count},
          {"ptr", sorted, count, ptr},
          inner};
}

void for_each_segment_case(
    const std::function<void(std::mt19937_64&, const Grouping&, std::int64_t)>& body) {
  std::mt19937_64 random(0);
  const std::vector<std::pair<Integers, Integers>> sizes_and_channels{
      {{}, {0, 1, 9}},
      {{0, 0}, {1, 9}},
      {{0, 1, 2, 3, 0, 7, 63, 64, 65, 127, 128, 129, 0}, {0, 1, 2, 3, 4, 5, 8, 9, 33}},
      {{2, 0, 64, 65, 1, 9}, {65, 127, 257}},
      {{384, 385, 1023, 1024, 1025, 0, 2}, {3, 9}},
      {{4096, 4097, 2}, {1, 5}},
      {{3, 4100}, {17}},
      {random_indices(random, 2000, 5), {1, 9}}};
  for (const auto& [sizes, widths] : sizes_and_channels) {
    for (const Grouping& grouping : groupings(random, sizes)) {
      for (const std::int64_t channels : widths) {
        SCOPED_TRACE(message(grouping.name, ", ", grouping.rows(), " rows, ", channels, " wide"));
        body(random, grouping, channels);
        if (::testing::Test::HasFailure()) return;
      }
    }
  }
}

}  // namespace isobatch::testing

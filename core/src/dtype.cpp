#include "isobatch/core/dtype.hpp"

#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

namespace isobatch {
namespace {

struct Traits {
  std::string_view name;
  std::int64_t size;
};

constexpr auto kTraits = std::to_array<Traits>({
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
});

template <typename T>
ElementBytes bytes_of(T value) {
  ElementBytes bytes{};
  std::memcpy(bytes.data(), &value, sizeof value);
  return bytes;
}

std::optional<std::int64_t> as_integer(const Scalar& value) {
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return *integer;
  const double real = std::get<double>(value);
  if (real != std::trunc(real) || real < -0x1p63 || real >= 0x1p63) return std::nullopt;
  return static_cast<std::int64_t>(real);
}

template <typename T>
std::optional<ElementBytes> encode_integer(const Scalar& value) {
  const auto integer = as_integer(value);
  if (!integer || !std::in_range<T>(*integer)) return std::nullopt;
  return bytes_of(static_cast<T>(*integer));
}

template <typename T>
std::optional<ElementBytes> encode_real(const Scalar& value) {
  const double real = std::visit([](auto number) { return static_cast<double>(number); }, value);
  const auto largest = static_cast<double>(Eigen::NumTraits<T>::highest());
  if (std::isfinite(real) && std::abs(real) > largest) return std::nullopt;
  return bytes_of(static_cast<T>(real));
}

}  // namespace

std::int64_t item_size(DType dtype) { return kTraits[static_cast<std::size_t>(dtype)].size; }

std::string_view name_of(DType dtype) { return kTraits[static_cast<std::size_t>(dtype)].name; }

DType dtype_named(std::string_view name) {
  for (std::size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].name == name) return static_cast<DType>(i);
  }
  fail("'", name, "' is not a supported dtype");
}

std::optional<ElementBytes> encode(const Scalar& value, DType dtype) {
  switch (dtype) {
    case DType::Bool: {
      const auto integer = as_integer(value);
      if (integer != 0 && integer != 1) return std::nullopt;
      return bytes_of(integer == 1);
    }
    case DType::Int8: return encode_integer<std::int8_t>(value);
    case DType::Int16: return encode_integer<std::int16_t>(value);
    case DType::Int32: return encode_integer<std::int32_t>(value);
    case DType::Int64: return encode_integer<std::int64_t>(value);
    case DType::UInt8: return encode_integer<std::uint8_t>(value);
    case DType::UInt16: return encode_integer<std::uint16_t>(value);
    case DType::UInt32: return encode_integer<std::uint32_t>(value);
    case DType::UInt64: return encode_integer<std::uint64_t>(value);
    case DType::Float16: return encode_real<Eigen::half>(value);
    case DType::BFloat16: return encode_real<Eigen::bfloat16>(value);
    // The imaginary part is the zero bytes that follow the real part.
    case DType::Float32:
    case DType::Complex64: return encode_real<float>(value);
    case DType::Float64:
    case DType::Complex128: return encode_real<double>(value);
  }
  return std::nullopt;
}

void fill_with(std::span<std::byte> out, std::span<const std::byte> pattern) {
  if (out.empty()) return;
  if (std::ranges::all_of(pattern, [](std::byte byte) { return byte == std::byte{}; })) {
    std::memset(out.data(), 0, out.size());
    return;
  }
  // Copies from a prefix that doubles in length, up to a size that stays in the cache.
  constexpr std::size_t kLongestPrefix = 4096;
  std::memcpy(out.data(), pattern.data(), std::min(pattern.size(), out.size()));
  for (std::size_t done = pattern.size(), prefix = done; done < out.size();) {
    const std::size_t step = std::min(prefix, out.size() - done);
    std::memcpy(out.data() + done, out.data(), step);
    done += step;
    if (done <= kLongestPrefix) prefix = done;
  }
}

void fill_with(std::byte* out, std::int64_t bytes, const ElementBytes& element, std::int64_t size) {
  fill_with(std::span(out, bytes), std::span(element).first(size));
}

std::string to_string(const Scalar& value) {
  return std::visit([](auto number) { return message(number); }, value);
}

}  // namespace isobatch

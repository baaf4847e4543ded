#include "values.hpp"

#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "poplar/detail/Half.hpp"

namespace poplar {
namespace detail {
namespace {

struct TypeFacts {
  std::string_view name;
  std::size_t size;
};

const TypeFacts& facts_of(TypeCode code) {
  static constexpr auto kFacts = std::to_array<TypeFacts>({{"bool", 1},
                                                           {"char", 1},
                                                           {"signed char", 1},
                                                           {"unsigned char", 1},
                                                           {"short", 2},
                                                           {"unsigned short", 2},
                                                           {"int", 4},
                                                           {"unsigned int", 4},
                                                           {"long long", 8},
                                                           {"unsigned long long", 8},
                                                           {"quarter", 1},
                                                           {"half", 2},
                                                           {"float", 4},
                                                           {"double", 8},
                                                           {"an unsupported type", 1}});
  return kFacts.at(static_cast<std::size_t>(code));
}

template <typename Visitor>
auto visit_type(TypeCode code, const Visitor& visitor) {
  switch (code) {
    case TypeCode::Bool: return visitor(bool{});
    case TypeCode::Char: return visitor(char{});
    case TypeCode::SignedChar: return visitor(std::int8_t{});
    case TypeCode::UnsignedChar: return visitor(std::uint8_t{});
    case TypeCode::Short: return visitor(std::int16_t{});
    case TypeCode::UnsignedShort: return visitor(std::uint16_t{});
    case TypeCode::Int: return visitor(std::int32_t{});
    case TypeCode::UnsignedInt: return visitor(std::uint32_t{});
    case TypeCode::LongLong: return visitor(std::int64_t{});
    case TypeCode::UnsignedLongLong: return visitor(std::uint64_t{});
    case TypeCode::Half: return visitor(half{});
    case TypeCode::Float: return visitor(float{});
    case TypeCode::Double: return visitor(double{});
    default: fail<type_error>("numbers cannot be converted to or from ", facts_of(code).name);
  }
}

template <typename T>
bool can_hold(long double value) {
  if constexpr (std::is_integral_v<T>) {
    return value == std::trunc(value) && value >= std::numeric_limits<T>::min() &&
           value <= std::numeric_limits<T>::max();
  } else {
    return !std::isfinite(value) || std::isfinite(static_cast<double>(static_cast<T>(value)));
  }
}

}  // namespace

std::size_t size_of(TypeCode code) { return facts_of(code).size; }

long double number_at(const std::byte* element, TypeCode code) {
  return visit_type(code, [&](auto value) {
    std::memcpy(&value, element, sizeof value);
    return static_cast<long double>(value);
  });
}

Bytes convert(HostValues values, TypeCode to, std::string_view what) {
  if (values.data == nullptr && values.count > 0)
    fail<type_error>(what, " is given a null pointer");
  const auto* const from = static_cast<const std::byte*>(values.data);
  const std::size_t size = size_of(values.code);
  if (values.code == to) return {from, from + (values.count * size)};
  Bytes bytes(values.count * size_of(to));
  visit_type(to, [&]<typename T>(T) {
    for (std::size_t i = 0; i < values.count; ++i) {
      const long double value = number_at(from + (i * size), values.code);
      if (!can_hold<T>(value)) {
        fail<type_error>(what, " has the type ", Type(to), ", which cannot hold ", value);
      }
      const auto element = static_cast<T>(value);
      std::memcpy(&bytes[i * sizeof element], &element, sizeof element);
    }
  });
  return bytes;
}

std::string shape_text(std::span<const std::size_t> shape) {
  std::string text;
  for (const std::size_t extent : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return '[' + text + ']';
}

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7F) {
      out += {'\\', 'x', kDigits[byte / 16], kDigits[byte % 16]};
    } else {
      out += c;
    }
  }
  return out;
}

std::string quote(std::string_view text) { return '\'' + printable(text) + '\''; }

}  // namespace detail

std::string Type::toString() const { return std::string(detail::facts_of(code_).name); }

std::ostream& operator<<(std::ostream& out, const Type& type) { return out << type.toString(); }

}  // namespace poplar

#pragma once

#include <iosfwd>
#include <string>

#include "poplar/detail/TypeCode.hpp"

namespace poplar {

/// The type of a tensor's elements.
class Type {
 public:
  constexpr Type() = default;
  constexpr explicit Type(detail::TypeCode value) : code_(value) {}

  /// As codelet source spells it, such as "unsigned int".
  std::string toString() const;
  constexpr bool isFloatingPoint() const { return code_ >= detail::TypeCode::Quarter; }
  constexpr detail::TypeCode code() const { return code_; }

  constexpr bool operator==(const Type& other) const { return code_ == other.code_; }
  constexpr bool operator!=(const Type& other) const { return code_ != other.code_; }
  constexpr bool operator<(const Type& other) const { return code_ < other.code_; }

 private:
  detail::TypeCode code_ = detail::TypeCode::Bool;
};

std::ostream& operator<<(std::ostream& out, const Type& type);

constexpr Type BOOL{detail::TypeCode::Bool};
constexpr Type CHAR{detail::TypeCode::Char};
constexpr Type SIGNED_CHAR{detail::TypeCode::SignedChar};
constexpr Type UNSIGNED_CHAR{detail::TypeCode::UnsignedChar};
constexpr Type SHORT{detail::TypeCode::Short};
constexpr Type UNSIGNED_SHORT{detail::TypeCode::UnsignedShort};
constexpr Type INT{detail::TypeCode::Int};
constexpr Type UNSIGNED_INT{detail::TypeCode::UnsignedInt};
constexpr Type LONGLONG{detail::TypeCode::LongLong};
constexpr Type UNSIGNED_LONGLONG{detail::TypeCode::UnsignedLongLong};
/// Can be stored, copied and streamed, but has no arithmetic.
constexpr Type QUARTER{detail::TypeCode::Quarter};
constexpr Type HALF{detail::TypeCode::Half};
constexpr Type FLOAT{detail::TypeCode::Float};

}  // namespace poplar

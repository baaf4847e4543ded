#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "isobatch/core/error.hpp"
#include "poplar/Type.hpp"
#include "poplar/exceptions.hpp"

namespace poplar::detail {

using isobatch::fail;
using isobatch::message;
using Bytes = std::vector<std::byte>;

[[nodiscard]] std::size_t size_of(TypeCode code);
[[nodiscard]] inline std::size_t size_of(Type type) { return size_of(type.code()); }

/// The values as another type. Throws a `type_error` that names `what` if one does not fit.
[[nodiscard]] Bytes convert(HostValues values, TypeCode to, std::string_view what);
/// One element of any type but `QUARTER`.
[[nodiscard]] long double number_at(const std::byte* element, TypeCode code);

/// For example "[2, 3]".
[[nodiscard]] std::string shape_text(std::span<const std::size_t> shape);
/// A user's text on one line, with control characters escaped.
[[nodiscard]] std::string printable(std::string_view text);
/// The same in quotes.
[[nodiscard]] std::string quote(std::string_view text);

}  // namespace poplar::detail

#pragma once

#include <cstdint>
#include <string_view>

#include "isobatch/core/array.hpp"

namespace isobatch::ops {

/// In an expected shape, any extent.
inline constexpr std::int64_t kAny = -1;

/// Checks one op's arguments. Every error starts with the op's name.
class Check {
 public:
  explicit Check(std::string_view op) : op_(op) {}

  template <typename Error = std::invalid_argument, typename... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    isobatch::fail<Error>(op_, ": ", parts...);
  }

  void shape(std::string_view name, const ArrayView& array, const Shape& expected) const;
  void values(std::string_view name, const ArrayView& array, const Shape& expected) const;
  void indices(std::string_view name, const ArrayView& array, const Shape& expected) const;
  void flags(std::string_view name, const ArrayView& array, const Shape& expected) const;
  void at_least(std::string_view name, std::int64_t value, std::int64_t least) const;
  /// Refuses a result that this machine could never hold.
  void fits(const Shape& shape, DType dtype) const;

 private:
  std::string_view op_;
};

}  // namespace isobatch::ops

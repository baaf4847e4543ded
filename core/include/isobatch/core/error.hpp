#pragma once

#include <limits>
#include <sstream>
#include <stdexcept>
#include <string>

namespace isobatch {

/// A graph's data contradicts its own sizes or the schema.
class InvalidGraphError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

/// A graph or a batch does not fit the budget.
class OverSizeError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A table on disk is damaged, or newer than this library.
class InvalidTableError : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};

template <typename... Parts>
std::string message(const Parts&... parts) {
  std::ostringstream text;
  text.precision(std::numeric_limits<double>::digits10);
  (text << ... << parts);
  return text.str();
}

template <typename Error = std::invalid_argument, typename... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Error(message(parts...));
}

}  // namespace isobatch

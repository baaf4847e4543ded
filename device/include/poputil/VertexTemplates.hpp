#pragma once

#include <initializer_list>
#include <sstream>
#include <string>

#include "poplar/Type.hpp"

namespace poputil {

/// `templateVertex("Scale", poplar::FLOAT, 3)` is "Scale<float,3>".
template <typename First, typename... Rest>
std::string templateVertex(const std::string& name, const First& first, const Rest&... rest) {
  std::ostringstream text;
  text << std::boolalpha << name << '<' << first;
  static_cast<void>(std::initializer_list<int>{(text << ',' << rest, 0)...});
  return text.str() + '>';
}

}  // namespace poputil

#pragma once

#include <stdexcept>
#include <string>

namespace poputil {

/// A library function was given bad arguments. As in PopLibs, this is no `poplar_error`.
struct poplibs_error : std::runtime_error {
  explicit poplibs_error(const std::string& message) : std::runtime_error(message) {}
};

}  // namespace poputil

#pragma once

#include <string>
#include <vector>

#include "isobatch/core/array.hpp"
#include "python_support.hpp"

namespace isobatch::python {

/// A writable NumPy array that takes the memory over. NumPy has no bfloat16, so that is uint16.
[[nodiscard]] py::array to_numpy(Array array);

/// Hands the arrays of a batch to NumPy.
struct NumpyBridge {
  /// One for each array, for messages.
  std::vector<std::string> names;
  bool narrow_to_int32 = false;

  /// Throws `std::overflow_error` for a value that narrowing would change.
  [[nodiscard]] py::list wrap(std::vector<Array> arrays) const;
};

}  // namespace isobatch::python

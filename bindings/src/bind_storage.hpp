#pragma once

#include "python_support.hpp"

namespace isobatch::python {

void bind_storage(py::module_& module);

}  // namespace isobatch::python

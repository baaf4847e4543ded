#pragma once

#include "poplar/detail/Half.hpp"

// Codelets use the name without a namespace, as a built-in type.
using poplar::half;  // NOLINT(misc-unused-using-decls)

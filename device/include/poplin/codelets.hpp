#pragma once

#include "popops/codelets.hpp"

namespace poplin {

/// Adds those of `popops` too.
void addCodelets(poplar::Graph& graph);

}  // namespace poplin

#pragma once

#include "poplar/Graph.hpp"
#include "poputil/exceptions.hpp"

namespace popops {

/// They are compiled in, and need no compiler at run time.
void addCodelets(poplar::Graph& graph);

}  // namespace popops

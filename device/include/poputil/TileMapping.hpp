#pragma once

#include "poplar/Graph.hpp"
#include "poputil/exceptions.hpp"

namespace poputil {

/// Splits the flattened tensor evenly over the tiles from 0 on, in whole grains, and uses fewer
/// tiles where they would get less than the minimum.
void mapTensorLinearly(poplar::Graph& graph, const poplar::Tensor& t, unsigned minElementsPerTile,
                       unsigned grainSize);
/// With at least 128 bytes a tile, and one vector as the grain.
void mapTensorLinearly(poplar::Graph& graph, const poplar::Tensor& t);

}  // namespace poputil

#include <algorithm>

#include "isobatch/core/rounding.hpp"
#include "library.hpp"
#include "poputil/TileMapping.hpp"

void poputil::mapTensorLinearly(poplar::Graph& graph, const poplar::Tensor& t,
                                unsigned minElementsPerTile, unsigned grainSize) {
  if (grainSize == 0) isobatch::tiles::Check("mapTensorLinearly").fail("grainSize cannot be 0");
  const poplar::Tensor flat = t.flatten();
  const std::size_t size = flat.numElements();
  const std::size_t grains = isobatch::divide_up(size, grainSize);
  const std::size_t least =
      isobatch::divide_up(std::max<std::size_t>(minElementsPerTile, 1), grainSize);
  const auto tiles = std::clamp<std::size_t>(grains / least, 1, graph.getTarget().getNumTiles());
  const auto start = [&](std::size_t tile) {
    return std::min(size, isobatch::divide_up(tile * grains, tiles) * grainSize);
  };
  for (unsigned tile = 0; tile < tiles; ++tile) {
    graph.setTileMapping(flat.slice(start(tile), start(tile + 1)), tile);
  }
}

void poputil::mapTensorLinearly(poplar::Graph& graph, const poplar::Tensor& t) {
  constexpr std::size_t kLeastBytes = 128;
  const poplar::Target& target = graph.getTarget();
  mapTensorLinearly(graph, t, kLeastBytes / target.getTypeSize(t.elementType()),
                    target.getVectorWidth(t.elementType()));
}

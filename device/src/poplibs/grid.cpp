#include "grid.hpp"

#include <tuple>

#include "isobatch/core/rounding.hpp"

namespace isobatch::tiles {
namespace {

// What planning charges for a second step, and for each tile, so that small work stays on few.
constexpr double kStepCycles = 400;
constexpr double kCyclesPerTile = 0.1;

struct Division {
  std::size_t parts;
  std::size_t size;
};

/// Each distinct size that at most `most` parts give, by the number of parts.
std::vector<Division> divisions(std::size_t extent, std::size_t grain, std::size_t most) {
  std::vector<Division> all{{1, extent}};
  for (std::size_t parts = 2; parts <= most && all.back().size > grain; ++parts) {
    const std::size_t size = divide_up(extent, parts * grain) * grain;
    if (size < all.back().size) all.push_back({divide_up(extent, size), size});
  }
  return all;
}

Interval part_of(std::size_t extent, std::size_t size, std::size_t i) {
  return {std::min(extent, i * size), std::min(extent, (i + 1) * size)};
}

unsigned first_tile_of(const Graph& graph, const Tensor& tensor) {
  const auto mapping = graph.getTileMapping(tensor.flatten().slice(0, 1));
  return std::ranges::find_if(mapping, [](const auto& own) { return !own.empty(); }) -
         mapping.begin();
}

std::array<Division, 3> best_cut(const poplar::Target& target, Extents extents, Grid::Limits limits,
                                 const std::function<Cost(const Cut&)>& cost) {
  const std::size_t tiles = target.getNumTiles();
  const double room = limits.memory_proportion * target.getBytesPerTile();
  const auto by_columns = divisions(extents.columns, limits.column_grain, tiles);
  const auto by_depth = divisions(extents.depth, 1, tiles);
  std::array<Division, 3> best{};
  std::pair least(kHighest<double>, kHighest<double>);
  for (const Division& rows : divisions(extents.rows, 1, tiles)) {
    for (const Division& columns : by_columns) {
      for (const Division& depth : by_depth) {
        const std::size_t used = rows.parts * columns.parts * depth.parts;
        if (used > tiles) break;
        const auto [cycles, bytes] =
            cost({static_cast<double>(rows.size), static_cast<double>(columns.size),
                  static_cast<double>(depth.size), static_cast<double>(depth.parts)});
        const std::pair score(std::max(bytes, room),
                              cycles + (bytes / target.getExchangeBytesPerCycle()) +
                                  (depth.parts > 1 ? kStepCycles : 0) +
                                  (kCyclesPerTile * static_cast<double>(used)));
        if (score < least)
          std::tie(least, best) = std::pair(score, std::array{rows, columns, depth});
      }
    }
  }
  return best;
}

}  // namespace

Grid::Grid(const Graph& graph, const Tensor& result, Extents extents, Limits limits,
           const std::function<Cost(const Cut&)>& cost)
    : extents_(extents) {
  if (result.numElements() == 0) return;
  const auto [rows, columns, depth] = best_cut(graph.getTarget(), extents, limits, cost);
  layers_ = depth.parts;
  const std::size_t first_tile = first_tile_of(graph, result) & ~1U;
  for (std::size_t r = 0; r < rows.parts; ++r) {
    const Interval own = part_of(extents.rows, rows.size, r);
    for (std::size_t layer = 0; layer < layers_; ++layer) {
      const Interval share = part_of(own.size(), divide_up(own.size(), layers_), layer);
      for (std::size_t c = 0; c < columns.parts; ++c) {
        // Neighbouring tiles differ only in their rows, so they share a bus for the other operand.
        const std::size_t tile = first_tile + (((layer * columns.parts) + c) * rows.parts) + r;
        cells_.push_back({own,
                          part_of(extents.columns, columns.size, c),
                          part_of(extents.depth, depth.size, layer),
                          (r * columns.parts) + c,
                          layer,
                          static_cast<unsigned>(tile % graph.getTarget().getNumTiles()),
                          {own.begin() + share.begin(), own.begin() + share.end()}});
      }
    }
  }
}

Tensor Grid::add_partials(Graph& graph, Type type, const DebugContext& name) const {
  Tensor partials =
      graph.addVariable(type, {layers_, extents_.rows * extents_.columns}, {name, "partials"});
  for (const Cell& cell : cells_) graph.setTileMapping(partial_of(partials, cell), cell.tile);
  return partials;
}

Tensor Grid::partial_of(const Tensor& partials, const Cell& cell) const {
  return block_of(partials, {cell.layer, cell.layer + 1},
                  {offset_of(cell), offset_of(cell) + cell.size()})
      .reshape({cell.rows.size(), cell.columns.size()});
}

Tensor Grid::partials_for(const Tensor& partials, const Cell& cell) const {
  const std::size_t begin =
      offset_of(cell) + ((cell.share.begin() - cell.rows.begin()) * cell.columns.size());
  return partials.slice(begin, begin + (cell.share.size() * cell.columns.size()), 1);
}

}  // namespace isobatch::tiles

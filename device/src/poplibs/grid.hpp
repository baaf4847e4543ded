#pragma once

#include <cmath>
#include <functional>
#include <vector>

#include "library.hpp"

namespace isobatch::tiles {

inline constexpr double kMemoryProportion = 0.4;

/// A result of rows and columns, each element of which depends on all of a third dimension.
struct Extents {
  std::size_t rows;
  std::size_t columns;
  std::size_t depth;
};

/// One way to cut up the extents: a cell's size, and the cells along the depth.
struct Cut {
  double rows;
  double columns;
  double depth;
  double layers;

  /// The elements that a tile receives to finish the result, or 0 if there is one layer.
  [[nodiscard]] double partials() const {
    return layers > 1 ? layers * std::ceil(rows / layers) * columns : 0;
  }
};

/// For one tile. The bytes pass through the exchange, so the planner adds their cycles.
struct Cost {
  double cycles;
  double bytes;
};

struct Cell {
  Interval rows;
  Interval columns;
  Interval depth;
  /// Numbers the cell among those of its layer.
  std::size_t place;
  std::size_t layer;
  unsigned tile;
  /// The part of `rows` that this tile finishes from the partials of all layers. It may be empty.
  Interval share;

  [[nodiscard]] std::size_t size() const { return rows.size() * columns.size(); }
};

[[nodiscard]] inline Tensor block_of(const Tensor& matrix, Interval rows, Interval columns) {
  return matrix.slice({rows.begin(), columns.begin()}, {rows.end(), columns.end()});
}

/// Gives each tile a cell of the extents. Exchange is fixed when a program is built, so an op whose
/// reads depend on data looks at each layer of the depth on a tile of its own, and then combines
/// the layers' partial results in a second step.
class Grid {
 public:
  struct Limits {
    /// Columns are cut at multiples of this.
    std::size_t column_grain = 1;
    double memory_proportion = kMemoryProportion;
  };

  /// Takes the quickest cut that fits, or else the smallest. Its tiles start at those of `result`.
  Grid(const Graph& graph, const Tensor& result, Extents extents, Limits limits,
       const std::function<Cost(const Cut&)>& cost);

  [[nodiscard]] const std::vector<Cell>& cells() const { return cells_; }
  [[nodiscard]] std::size_t layers() const { return layers_; }
  [[nodiscard]] Cut cut_of(const Cell& cell) const {
    return {static_cast<double>(cell.rows.size()), static_cast<double>(cell.columns.size()),
            static_cast<double>(cell.depth.size()), static_cast<double>(layers_)};
  }

  /// Room for every cell's partial result, on its own tile.
  [[nodiscard]] Tensor add_partials(Graph& graph, Type type, const DebugContext& name) const;
  /// [rows, columns] of the cell.
  [[nodiscard]] Tensor partial_of(const Tensor& partials, const Cell& cell) const;
  /// [layers, share * columns].
  [[nodiscard]] Tensor partials_for(const Tensor& partials, const Cell& cell) const;

 private:
  [[nodiscard]] std::size_t offset_of(const Cell& cell) const {
    return (cell.rows.begin() * extents_.columns) + (cell.columns.begin() * cell.rows.size());
  }

  Extents extents_;
  std::size_t layers_ = 1;
  std::vector<Cell> cells_;
};

}  // namespace isobatch::tiles

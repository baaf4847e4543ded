#pragma once

#include "grid.hpp"
#include "popops/Reduce.hpp"

namespace isobatch::tiles {

/// The matrix that a grid's cells compute: directly if there is one layer, else through partials.
class PartialResults {
 public:
  PartialResults(Graph& graph, const Grid& grid, Tensor result, const DebugContext& name)
      : grid_(&grid), result_(std::move(result)) {
    if (grid.layers() > 1) partials_ = grid.add_partials(graph, result_.elementType(), name);
  }

  /// What the cell writes, flattened.
  [[nodiscard]] Tensor of(const Cell& cell) const {
    return (partials_.valid() ? grid_->partial_of(partials_, cell)
                              : block_of(result_, cell.rows, cell.columns))
        .flatten();
  }
  /// Adds the step that reduces the layers, if there are several.
  void finish(Graph& graph, popops::Operation op, Sequence& prog, const DebugContext& name) const;

 private:
  const Grid* grid_;
  Tensor result_;
  Tensor partials_;
};

}  // namespace isobatch::tiles

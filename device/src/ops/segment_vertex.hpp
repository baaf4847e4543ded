#pragma once

#include <span>

#include "arguments.hpp"

namespace isobatch::device {

/// The base of codelets that order the rows of some segments. Any row may be theirs, so each sees
/// the whole index, and has room for every row's number.
struct SegmentVertex : poplar::SupervisorVertex {
  In<unsigned> index;
  Out<unsigned> workspace;
  unsigned first = 0;

  void segment_fields(FieldNamer name) const {
    name("index", index), name("workspace", workspace), name("first", first);
  }

  /// Calls `visit(i, rows)` for each of the `count` segments from `first`, with ascending rows.
  void for_each_segment(std::size_t count, const auto& visit) const {
    unsigned* end = workspace.begin();
    for_each_hit(index, first, count, [&](std::size_t row, std::size_t) { *end++ = row; });
    const unsigned* const segment_of = index.data();
    std::sort(workspace.begin(), end, [=](unsigned a, unsigned b) {
      return std::pair(segment_of[a], a) < std::pair(segment_of[b], b);
    });
    unsigned* begin = workspace.begin();
    for (std::size_t i = 0; i < count; ++i) {
      unsigned* const next =
          std::find_if(begin, end, [&](unsigned row) { return segment_of[row] != first + i; });
      visit(i, std::span(begin, next));
      begin = next;
    }
  }
};

/// Cuts [segments, columns] over the tiles, and adds a `SegmentVertex` for each cell.
class SegmentStage {
 public:
  /// A vertex reads `words` of each row for each of its columns, and writes `results` for each of
  /// its segments and columns.
  struct Load {
    std::size_t columns;
    double words;
    double results;
  };

  SegmentStage(const Builder& op, const char* codelet, const Segments& segments, std::size_t rows,
               const Tensor& result, Load load)
      : index_(checked_index(op, segments, rows)),
        load_(load),
        segments_(static_cast<double>(segments.count)),
        grid_(op.graph, result, {segments.count, load.columns, 1}, {},
              [&](const Cut& cut) {
                const double words =
                    (static_cast<double>(rows) * (2 + (load.words * cut.columns))) +
                    (cut.rows * cut.columns * load.results);
                return Cost{cycles(cut.rows, cut.columns), 4 * words};
              }),
        stage_(op.graph, codelet, op.prog, op.name) {}

  [[nodiscard]] const std::vector<Cell>& cells() const { return grid_.cells(); }

  // NOLINTNEXTLINE(modernize-use-nodiscard): few callers need the vertex.
  poplar::VertexRef add(const Builder& op, const Cell& cell,
                        std::vector<Graph::ConnectionDesc> fields) const {
    const Tensor workspace =
        op.graph.addVariable(poplar::UNSIGNED_INT, index_.shape(), {op.name, "workspace"});
    op.graph.setTileMapping(workspace, cell.tile);
    fields.insert(fields.end(),
                  {{"index", index_}, {"workspace", workspace}, {"first", cell.rows.begin()}});
    return stage_.add(cell.tile, fields,
                      vertex_cycles(cycles(cell.rows.size(), cell.columns.size())));
  }

 private:
  static Tensor checked_index(const Builder& op, const Segments& segments, std::size_t rows) {
    Tensor index = op.indices("index", segments.index, {rows}, segments.mask);
    validate_indices(op.graph, index, segments.count, kStrict, false, op.prog, op.name);
    return index;
  }

  /// If the segments are of one size.
  [[nodiscard]] double cycles(double segments, double columns) const {
    const auto all = static_cast<double>(index_.dim(0));
    const double own = all * segments / segments_;
    const double passes =
        std::log2(own + 2) + (columns * load_.words * std::log2((all / segments_) + 2));
    return all + (kCompareCycles * own * passes) + (segments * columns * load_.results);
  }

  Tensor index_;
  Load load_;
  double segments_;
  Grid grid_;
  Stage stage_;
};

}  // namespace isobatch::device

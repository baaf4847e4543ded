#pragma once

#include "../poplibs/cycles.hpp"
#include "../poplibs/indexing.hpp"
#include "isobatch/device/segments.hpp"
#include "popops/ElementWise.hpp"
#include "popops/Zero.hpp"

namespace isobatch::device {

using namespace tiles;

inline constexpr std::size_t kAny = Check::kAny;
/// The rules of `segments.hpp`.
inline constexpr IndexRules kStrict{
    .has_padding = true, .padding = static_cast<unsigned>(kNoRow), .validates = true};

inline IndexRules rules_of(const Segments& segments) {
  return segments.allows_no_row || segments.mask.valid() ? kStrict : IndexRules{.validates = true};
}

using Fields = std::vector<Graph::ConnectionDesc>;

/// What every operator is given.
struct Builder {
  Builder(std::string_view op, Graph& target, Sequence& program, const DebugContext& parent)
      : check(op), graph(target), prog(program), name(parent, std::string(op)) {
    popops::addCodelets(graph);
  }

  [[nodiscard]] Tensor as(Type type, const Tensor& tensor) const {
    return converted(graph, tensor, type, prog, name);
  }

  /// The indices as `UNSIGNED_INT`, with `kNoRow` where a mask is given and false.
  [[nodiscard]] Tensor indices(std::string_view what, const Tensor& index,
                               poplar::ArrayRef<std::size_t> shape, const Tensor& mask = {}) const {
    check.shape(what, index, shape);
    check.type(what, index.elementType(), {poplar::INT, poplar::UNSIGNED_INT});
    if (!mask.valid()) return as_bits(index);
    check_mask(mask, index.dim(0));
    return popops::select(graph, as_bits(index), no_row(), mask, prog, name);
  }

  [[nodiscard]] Tensor sources_of(const Edges& edges) const {
    Tensor source = indices("source", edges.source, {kAny}, edges.mask);
    check.shape("target", edges.target, source.shape());
    return source;
  }

  /// The edges' targets, without those whose source, from `sources_of`, is no row.
  [[nodiscard]] Segments targets_of(const Edges& edges, const Tensor& source) const {
    return {
        edges.target, edges.num_targets,
        popops::map(graph, popops::expr::BinaryOpType::NOT_EQUAL, source, no_row(), prog, name)};
  }

  void check_mask(const Tensor& mask, std::size_t rows) const {
    check.shape("the mask", mask, {rows});
    check.type("the mask", mask.elementType(), {poplar::BOOL});
  }

  /// A scalar.
  [[nodiscard]] Tensor no_row() const {
    Tensor none = graph.addConstant(poplar::UNSIGNED_INT, {}, kStrict.padding, {name, "no row"});
    graph.setTileMapping(none, 0);
    return none;
  }

  /// Adds a step with a vertex for each share of `rows` rows. `fields(share)` connects it, and a
  /// row costs `each`. It returns the vertices.
  // NOLINTNEXTLINE(modernize-use-nodiscard): few callers need them.
  std::vector<poplar::VertexRef> by_rows(const char* codelet, const Tensor& result,
                                         std::size_t rows, Cost each,
                                         const std::function<Fields(Interval)>& fields) const {
    const Grid grid(graph, result, {rows, 1, 1}, {}, [&](const Cut& cut) {
      return Cost{cut.rows * each.cycles, cut.rows * each.bytes};
    });
    const Stage stage(graph, codelet, prog, name);
    std::vector<poplar::VertexRef> vertices;
    for (const Cell& cell : grid.cells()) {
      vertices.push_back(stage.add(cell.tile, fields(cell.rows),
                                   vertex_cycles(grid.cut_of(cell).rows * each.cycles)));
    }
    return vertices;
  }

  /// Runs a check of `ops`, with this library's type of error.
  template <typename Call>
  static auto with_host_checks(const Call& call) {
    try {
      return call();
    } catch (const std::invalid_argument& error) {
      throw poputil::poplibs_error(error.what());
    }
  }

  Check check;
  Graph& graph;
  Sequence& prog;
  DebugContext name;
};

}  // namespace isobatch::device

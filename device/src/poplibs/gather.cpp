#include <cstring>

#include "cycles.hpp"
#include "indexing.hpp"

namespace isobatch::tiles {
namespace {

// What planning assumes for an index, an element of the table or of a partial result, and a second
// step. They are apart from the fitted rates, so that fitting those never changes a program. The
// measurements show PopLibs taking a second step before it pays, and so do these.
constexpr double kIndexCycles = 20;
constexpr double kTableCycles = 2;
constexpr double kPartialCycles = 3;
constexpr double kSecondStepCycles = 400;

/// Copies the rows that it has, from `first` on. The vertex with row 0 deals with stray indices.
template <typename Bits>
struct Gather : poplar::SupervisorVertex {
  In<unsigned> indices;
  InRows<Bits> table;
  OutRows<Bits> out;
  unsigned first = 0;
  unsigned rows = 0;
  std::uint64_t rules = 0;
  Bits fill = 0;

  void fields(FieldNamer name) const {
    name("indices", indices), name("table", table), name("out", out), name("first", first);
    name("rows", rows), name("rules", rules), name("fill", fill);
  }

  void compute() const {
    const Bits* const from = table.empty() ? nullptr : table[0].data();
    Bits* const to = out[0].data();
    with_width<Bits>(out[0].size(), [&](auto width) {
      const auto copy = [=, from_step = table.stride(), to_step = out.stride()](std::size_t i,
                                                                                std::size_t row) {
        std::memcpy(to + (i * to_step), from + (row * from_step), width * sizeof(Bits));
      };
      for_each_hit(indices, first, table.size(), copy);
    });
    if (first > 0) return;
    const auto mend = [&](std::size_t i, std::size_t) {
      if (IndexRules::unpacked(rules).is_remapped(indices[i], rows) && rows > 0) {
        std::ranges::copy(table[0], out[i].begin());
      } else {
        std::ranges::fill(out[i], fill);
      }
    };
    for (std::size_t i = 0; rows == 0 && i < indices.size(); ++i) mend(i, 0);
    for_each_hit(indices, rows, 0U - rows, mend);
  }
};

/// Takes each row from the layer that had it.
template <typename Bits>
struct Pick : poplar::SupervisorVertex {
  In<unsigned> indices;
  InRows<Bits> layers;
  OutRows<Bits> out;
  unsigned layer_rows = 1;
  unsigned rows = 0;

  void fields(FieldNamer name) const {
    name("indices", indices), name("layers", layers), name("out", out);
    name("layer_rows", layer_rows), name("rows", rows);
  }

  void compute() const {
    const Bits* const from = layers[0].data();
    Bits* const to = out[0].data();
    with_width<Bits>(out[0].size(), [&](auto width) {
      for (std::size_t i = 0; i < indices.size(); ++i) {
        const std::size_t layer = indices[i] < rows ? indices[i] / layer_rows : 0;
        std::memcpy(to + (i * out.stride()), from + (layer * layers.stride()) + (i * width),
                    width * sizeof(Bits));
      }
    });
  }
};

struct Validate : poplar::SupervisorVertex {
  In<unsigned> indices;
  unsigned rows = 0;
  std::uint64_t rules = 0;
  bool must_ascend = false;

  void fields(FieldNamer name) const {
    name("indices", indices), name("rows", rows), name("rules", rules),
        name("must_ascend", must_ascend);
  }

  void compute() const {
    for (const unsigned index : indices) {
      if (index >= rows) static_cast<void>(IndexRules::unpacked(rules).is_remapped(index, rows));
    }
    const unsigned* const drop = std::ranges::is_sorted_until(indices);
    if (must_ascend && drop != indices.end()) {
      fail("the indices must be sorted, but ", *drop, " follows ", drop[-1]);
    }
  }
};

}  // namespace

void describe_gather(CodeletSink& sink) {
  for_each_bits_type([&]<typename Bits>(Bits) {
    const bool is_calibrated = sizeof(Bits) == sizeof(float);
    add_codelet<Gather<Bits>>(sink, templateVertex("popops::Gather", kTypeOf<Bits>), is_calibrated);
    add_codelet<Pick<Bits>>(sink, templateVertex("popops::Pick", kTypeOf<Bits>), is_calibrated);
  });
  add_codelet<Validate>(sink, "popops::Validate");
}

Tensor gather_rows(Graph& graph, const Tensor& table, const Tensor& indices, IndexRules rules,
                   std::uint64_t fill, double memory_proportion, Sequence& prog,
                   const DebugContext& name) {
  const Extents extents{indices.dim(0), table.dim(1), table.dim(0)};
  Tensor result = spread(graph, table.elementType(), {extents.rows, extents.columns}, name);
  if (extents.columns == 0)
    validate_indices(graph, indices, extents.depth, rules, false, prog, name);
  const Tensor from = as_bits(table);
  const Tensor to = as_bits(result);
  const Type bits = to.elementType();
  const auto size = static_cast<double>(graph.getTarget().getTypeSize(bits));
  const Grid::Limits limits{graph.getTarget().getVectorWidth(bits), memory_proportion};
  const Grid grid(graph, result, extents, limits, [&](const Cut& cut) {
    const double elements = ((cut.depth + cut.rows) * cut.columns) + cut.partials();
    return Cost{(kIndexCycles * cut.rows) + (kTableCycles * cut.depth * cut.columns) +
                    (kPartialCycles * cut.partials()) + (cut.layers > 1 ? kSecondStepCycles : 0),
                (elements * size) + (4 * cut.rows)};
  });
  const bool has_layers = grid.layers() > 1;
  const Tensor partials = has_layers ? grid.add_partials(graph, bits, name) : Tensor();

  const Stage lookup(graph, templateVertex("popops::Gather", bits), prog, {name, "look up"});
  for (const Cell& cell : grid.cells()) {
    const Cut cut = grid.cut_of(cell);
    const double words = cut.columns * size / 4;
    const Work work{.steps = 1,
                    .indices = cut.rows,
                    .operand_words = cut.depth * words,
                    .result_words = cut.rows / cut.layers * words};
    lookup.add(cell.tile,
               {{"indices", indices.slice(cell.rows)},
                {"table", block_of(from, cell.depth, cell.columns)},
                {"out", has_layers ? grid.partial_of(partials, cell)
                                   : block_of(to, cell.rows, cell.columns)},
                {"first", cell.depth.begin()},
                {"rows", extents.depth},
                {"rules", rules.packed()},
                {"fill", fill}},
               fitted_cycles(lookup.set(), work, kGatherRates));
  }
  if (!has_layers) return result;

  const Stage pick(graph, templateVertex("popops::Pick", bits), prog, {name, "pick"});
  for (const Cell& cell : grid.cells()) {
    if (cell.share.size() == 0) continue;
    const Tensor layers = grid.partials_for(partials, cell);
    const Work work{.picking_steps = 1,
                    .partial_words = static_cast<double>(layers.numElements()) * size / 4};
    pick.add(cell.tile,
             {{"indices", indices.slice(cell.share)},
              {"layers", layers},
              {"out", block_of(to, cell.share, cell.columns)},
              {"layer_rows", grid.cells().front().depth.size()},
              {"rows", extents.depth}},
             fitted_cycles(pick.set(), work, kGatherRates));
  }
  return result;
}

void validate_indices(Graph& graph, const Tensor& indices, std::size_t rows, IndexRules rules,
                      bool must_ascend, Sequence& prog, const DebugContext& name) {
  const Tensor flat = indices.flatten();
  const Grid grid(graph, flat, {flat.dim(0), 1, 1}, {},
                  [](const Cut& cut) { return Cost{cut.rows, 4 * cut.rows}; });
  const Stage stage(graph, "popops::Validate", prog, {name, "validate"});
  for (const Cell& cell : grid.cells()) {
    // One more, to see the order across the boundary.
    const Tensor own = flat.slice(cell.rows.begin(), std::min(cell.rows.end() + 1, flat.dim(0)));
    stage.add(
        cell.tile,
        {{"indices", own}, {"rows", rows}, {"rules", rules.packed()}, {"must_ascend", must_ascend}},
        vertex_cycles(static_cast<double>(own.dim(0))));
  }
}

}  // namespace isobatch::tiles

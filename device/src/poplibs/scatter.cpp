#include <cstring>

#include "cycles.hpp"
#include "indexing.hpp"

namespace isobatch::tiles {
namespace {

// What planning assumes, as for a gather.
constexpr double kIndexCycles = 3;
constexpr double kUpdateCycles = 2;
constexpr double kFoundCycles = 3;
constexpr double kPartialCycles = 3;

/// Calls `body(identity, f)`.
template <typename T, typename Body>
void with_combiner(Combine combine, const Body& body) {
  switch (combine) {
    case Combine::Min: return body(kHighest<T>, [](T a, T b) { return smaller_of(a, b); });
    case Combine::Max: return body(kLowest<T>, [](T a, T b) { return larger_of(a, b); });
    case Combine::Assign: return body(T(0), [](T, T b) { return b; });
    case Combine::Product: return body(T(1), [](T a, T b) { return product_of(a, b); });
    default: return body(T(0), [](T a, T b) { return sum_of(a, b); });
  }
}

/// `row[c] = value(c)`. A row of constant width is stored at once, which lets it be vectorised.
template <typename T, typename Width, typename Value>
void transform_row(T* row, Width width, const Value& value) {
  if constexpr (std::is_integral_v<Width>) {
    for (std::size_t c = 0; c < width; ++c) row[c] = value(c);
  } else {
    std::array<T, Width::value> values;
    for (std::size_t c = 0; c < width; ++c) values[c] = value(c);
    std::memcpy(row, values.data(), sizeof values);
  }
}

/// Reduces its updates into a partial copy of the rows from `first` on, and counts them if asked.
/// A batch's edges stay within their graphs, so most vertices find none, and leave `partial` alone.
template <typename T>
struct Accumulate : poplar::SupervisorVertex {
  using Total = Wide<T>;

  In<unsigned> indices;
  InRows<T> updates;
  OutRows<Total> partial;
  poplar::Output<bool> is_used;
  Out<unsigned> counts;
  unsigned first = 0;
  unsigned rows = 0;
  std::uint64_t rules = 0;
  Combine combine{};

  void fields(FieldNamer name) const {
    name("indices", indices), name("updates", updates), name("partial", partial),
        name("counts", counts);
    name("is_used", is_used);
    name("first", first), name("rows", rows), name("rules", rules), name("combine", combine);
  }

  void accumulate(Total identity, auto width, const auto& f) const {
    bool& used = *is_used = false;
    std::ranges::fill(counts, 0);
    if (updates.empty()) return;
    const T* const from = updates[0].data();
    Total* const totals = partial[0].data();
    unsigned* const counted = counts.empty() ? nullptr : counts.data();
    const std::size_t size = partial.size() * width;
    const auto add = [=, &used, step = updates.stride()](std::size_t i, std::size_t row) {
      if (!used) [[unlikely]] {
        std::fill_n(totals, size, identity);
        used = true;
      }
      const T* const update = from + (i * step);
      Total* const total = totals + (row * width);
      transform_row(total, width, [&](std::size_t c) { return f(total[c], update[c]); });
      if (counted != nullptr) ++counted[row];
    };
    const IndexRules stray = IndexRules::unpacked(rules);
    if (first > 0 || !stray.remaps) {
      for_each_hit(indices, first, partial.size(), add);
      return;
    }
    for (std::size_t i = 0; i < indices.size(); ++i) {
      const unsigned row =
          indices[i] >= rows && stray.is_remapped(indices[i], rows) ? 0 : indices[i];
      if (row < partial.size()) add(i, row);
    }
  }

  void compute() const {
    if (const IndexRules stray = IndexRules::unpacked(rules); first == 0 && stray.validates) {
      for_each_hit(indices, rows, 0U - rows, [&](std::size_t i, std::size_t) {
        static_cast<void>(stray.is_remapped(indices[i], rows));
      });
    }
    with_combiner<Total>(combine, [&](Total identity, auto f) {
      with_width<T>(partial[0].size(), [&](auto width) { accumulate(identity, width, f); });
    });
  }
};

/// Combines the layers' partials into rows of the table. `old` is those rows, or none.
template <typename T>
struct Merge : poplar::SupervisorVertex {
  using Total = Wide<T>;
  static constexpr std::size_t kBatch = 256;

  InRows<Total> layers;
  In<bool> is_used;
  InRows<unsigned> counts;
  In<Total> scale;
  InRows<T> old;
  OutRows<T> out;
  Combine combine{};

  void fields(FieldNamer name) const {
    name("layers", layers), name("counts", counts), name("scale", scale), name("old", old);
    name("is_used", is_used), name("out", out), name("combine", combine);
  }

  void merge(std::size_t begin, std::size_t size, Total* totals, const auto& f) const {
    const std::size_t width = out[0].size();
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
      if (!is_used[layer]) continue;
      const Total* const partial = layers[layer].data() + begin;
      if (combine != Combine::Assign) {
        std::transform(totals, totals + size, partial, totals, f);
      } else {
        for (std::size_t i = 0; i < size; ++i) {
          if (counts[layer][(begin + i) / width] > 0) totals[i] = partial[i];
        }
      }
    }
  }

  void finish(std::size_t row, std::size_t column, std::span<const Total> totals,
              const auto& f) const {
    unsigned count = counts.empty() ? 1 : 0;
    for (const auto& layer : counts) count += layer[row];
    for (std::size_t i = 0; i < totals.size(); ++i) {
      Total total = count > 0 ? totals[i] : 0;
      if (combine == Combine::Mean && count > 1) total /= static_cast<Total>(count);
      // A row that nothing was added to stays as it is, even if the scale is not finite.
      if (!scale.empty() && total != 0) total = product_of(total, scale[0]);
      if (!old.empty()) {
        const Total before = old[row][column + i];
        total = count > 0 ? f(before, total) : before;
      }
      out[row][column + i] = total;
    }
  }

  void compute() const {
    const std::size_t width = out[0].size();
    const bool is_plain = counts.empty() && scale.empty() && old.empty();
    // A batch is whole rows, or part of one.
    const std::size_t columns = std::min(width, kBatch);
    const std::size_t rows = kBatch / columns;
    std::array<Total, kBatch> totals;
    with_combiner<Total>(combine, [&](Total identity, auto f) {
      for (std::size_t row = 0; row < out.size(); row += rows) {
        const std::size_t height = std::min(rows, out.size() - row);
        for (std::size_t column = 0; column < width; column += columns) {
          const std::size_t length = std::min(columns, width - column);
          std::fill_n(totals.begin(), height * length, identity);
          merge((row * width) + column, height * length, totals.data(), f);
          if (is_plain) {
            store(totals.data(), height, length, &out[row][column]);
            continue;
          }
          for (std::size_t r = 0; r < height; ++r)
            finish(row + r, column, {&totals[r * length], length}, f);
        }
      }
    });
  }

  void store(const Total* totals, std::size_t height, std::size_t length, T* to) const {
    with_width<T>(length, [=, step = out.stride()](auto width) {
      for (std::size_t r = 0; r < height; ++r) {
        transform_row(to + (r * step), width,
                      [&](std::size_t c) { return totals[(r * width) + c]; });
      }
    });
  }
};

template <typename T>
void describe_for(CodeletSink& sink) {
  add_codelet<Accumulate<T>>(sink, templateVertex("popops::Accumulate", kTypeOf<T>));
  add_codelet<Merge<T>>(sink, templateVertex("popops::Merge", kTypeOf<T>));
}

}  // namespace

void describe_scatter(CodeletSink& sink) {
  describe_for<float>(sink);
  describe_for<half>(sink);
  describe_for<int>(sink);
  describe_for<unsigned>(sink);
  // The case that was measured has names of its own, by which the profile knows it.
  add_codelet<Accumulate<float>>(sink, "popops::AccumulateSum<float>", true);
  add_codelet<Merge<float>>(sink, "popops::MergeSum<float>", true);
}

void scatter_rows(Graph& graph, const Tensor& table, const Tensor& updates, const Tensor& indices,
                  const Scatter& scatter, Sequence& prog, const DebugContext& name) {
  const Extents extents{table.dim(0), table.dim(1), indices.dim(0)};
  if (table.numElements() == 0) {
    validate_indices(graph, indices, extents.rows, scatter.rules, false, prog, name);
    return;
  }
  const Type type = table.elementType();
  const auto size = static_cast<double>(graph.getTarget().getTypeSize(type));
  const Grid::Limits limits{graph.getTarget().getVectorWidth(wide(type)),
                            scatter.memory_proportion};
  const Grid grid(graph, table, extents, limits, [&](const Cut& cut) {
    const double partials = (cut.rows * cut.columns) + cut.partials();
    const double found = cut.rows / static_cast<double>(extents.rows);
    const double by_update =
        kIndexCycles + (cut.columns * (kUpdateCycles + (kFoundCycles * found)));
    return Cost{(by_update * cut.depth) + (kPartialCycles * partials),
                (cut.depth * ((cut.columns * size) + 4)) + (4 * partials)};
  });
  const Tensor partials = grid.add_partials(graph, wide(type), name);
  const bool is_sum = scatter.combine == Combine::Add;
  const bool needs_counts = !is_sum && scatter.combine != Combine::Product;
  const Tensor counts = graph.addVariable(
      poplar::UNSIGNED_INT, {needs_counts ? grid.layers() : 0, extents.rows}, {name, "counts"});
  const Tensor is_used = graph.addVariable(
      poplar::BOOL, {grid.cells().size() / grid.layers(), grid.layers()}, {name, "is used"});
  const Tensor no_counts = nothing_like(counts);
  const std::string suffix = templateVertex(is_sum && type == poplar::FLOAT ? "Sum" : "", type);

  const Stage accumulate(graph, "popops::Accumulate" + suffix, prog, {name, "accumulate"});
  for (const Cell& cell : grid.cells()) {
    const bool does_count = needs_counts && cell.columns.begin() == 0;
    const Tensor own_counts = does_count ? counts[cell.layer].slice(cell.rows) : no_counts;
    const Tensor own_flag = is_used[cell.place][cell.layer];
    graph.setTileMapping(own_counts, cell.tile);
    graph.setTileMapping(own_flag, cell.tile);
    const Cut cut = grid.cut_of(cell);
    const Work work{.steps = 1,
                    .indices = cut.depth,
                    .operand_words = cut.depth * cut.columns * size / 4,
                    .partial_words = cut.rows * cut.columns};
    accumulate.add(cell.tile,
                   {{"indices", indices.slice(cell.depth)},
                    {"updates", block_of(updates, cell.depth, cell.columns)},
                    {"partial", grid.partial_of(partials, cell)},
                    {"is_used", own_flag},
                    {"counts", own_counts},
                    {"first", cell.rows.begin()},
                    {"rows", extents.rows},
                    {"rules", scatter.rules.packed()},
                    {"combine", scatter.combine}},
                   fitted_cycles(accumulate.set(), work, kScatterRates));
  }

  const Tensor scale = scatter.scale.valid() ? scatter.scale.flatten() : nothing_like(partials);
  const Stage merge(graph, "popops::Merge" + suffix, prog, {name, "merge"});
  for (const Cell& cell : grid.cells()) {
    if (cell.share.size() == 0) continue;
    const Tensor out = block_of(table, cell.share, cell.columns);
    const Tensor layers = grid.partials_for(partials, cell);
    const Work work{.steps = 1, .result_words = static_cast<double>(layers.numElements())};
    merge.add(cell.tile,
              {{"layers", layers},
               {"is_used", is_used[cell.place]},
               {"counts", counts.slice(cell.share, 1)},
               {"scale", scale},
               {"old", scatter.keeps_table ? out : out.slice(0, 0)},
               {"out", out},
               {"combine", scatter.combine}},
              fitted_cycles(merge.set(), work, kScatterRates));
  }
}

}  // namespace isobatch::tiles

#include "isobatch/loaders/trim.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "index_values.hpp"

namespace isobatch {
namespace {

using Counts = std::vector<std::int64_t>;
using Index = IndexValue<std::int64_t>;

std::int64_t sum(const Counts& counts) { return std::reduce(counts.begin(), counts.end()); }

// Lowers the largest counts to a common level, but none below its floor, so that they add up to
// `capacity`, which lies between the sums of the floors and of the counts.
Counts level_down(const Counts& counts, const Counts& floors, std::int64_t capacity) {
  const auto at_level = [&](std::int64_t level) {
    Counts result(counts.size());
    for (std::size_t i = 0; i < counts.size(); ++i) {
      result[i] = std::clamp(level, floors[i], counts[i]);
    }
    return result;
  };
  std::int64_t fitting = 0;
  for (std::int64_t too_high = std::ranges::max(counts); too_high - fitting > 1;) {
    const std::int64_t level = std::midpoint(fitting, too_high);
    (sum(at_level(level)) <= capacity ? fitting : too_high) = level;
  }
  Counts result = at_level(fitting);
  std::int64_t left = capacity - sum(result);
  for (std::size_t i = 0; i < counts.size() && left > 0; ++i) {
    if (result[i] == fitting && result[i] < counts[i]) {
      ++result[i];
      --left;
    }
  }
  return result;
}

class Trimmer {
 public:
  Trimmer(const GraphTable& table, std::span<const std::int64_t> graphs, const Budget& budget,
          OverSizeStrategy strategy)
      : table_(table),
        schema_(*table.schema()),
        graphs_(graphs),
        budget_(budget),
        strategy_(strategy),
        kept_(schema_.num_dimensions(), std::vector<Counts>(graphs.size())) {
    for (const std::int64_t graph : graphs) ids_.push_back(table.id(graph));
    for (int d = 0; d < schema_.num_dimensions(); ++d) {
      Counts& sizes = sizes_.emplace_back();
      for (const std::int64_t graph : graphs) sizes.push_back(table.sizes(d).size(graph));
    }
    counts_ = sizes_;
  }

  TrimResult run() {
    for (int d = 0; d < schema_.num_dimensions(); ++d) {
      if (kind(d) == DimensionKind::Nodes && is_over(d)) cut_nodes(d);
    }
    for (int d = 0; d < schema_.num_dimensions(); ++d) {
      if (kind(d) == DimensionKind::Nodes || !schema_.dimensions()[d].has_budget()) continue;
      if (is_over(d) && !trims(strategy_)) fail_on(d);
      drop_dangling(d);
      if (is_over(d)) thin_out(d);
    }
    check_references();
    return {build_table(), count_losses()};
  }

 private:
  [[nodiscard]] DimensionKind kind(int d) const { return schema_.dimensions()[d].kind; }
  [[nodiscard]] bool is_over(int d) const { return sum(counts_[d]) > budget_.capacity(d); }

  [[noreturn]] void fail_on(int d) const {
    fail_over_size(
        {schema_.dimensions()[d].name, ids_, sizes_[d], budget_.capacity(d), budget_.slots(d)},
        strategy_);
  }

  // Visits the in-range indices of a graph, as they are in the table. The collator reports others.
  template <typename Visitor>
  void for_each_reference(int field, std::size_t graph, const Visitor& visitor) const {
    const Field& spec = schema_.fields()[field];
    if (!spec.is_offset() || !is_integer(spec.type.dtype)) return;
    const std::int64_t rows = sizes_[spec.level][graph];
    const Piece piece = table_.column(field).piece(graphs_[graph], rows);
    visit_offset_type(spec.type.dtype, [&]<typename T>(T) {
      for_each_index<T>(spec, piece, rows, [&](IndexValue<T> index) {
        const auto value = static_cast<std::int64_t>(+index.value);
        if (value < 0 || value >= sizes_[index.target][graph]) return;
        visitor(Index{value, index.plane, index.row, index.element, index.target});
      });
    });
  }

  void cut_nodes(int d) {
    if (!trims_nodes(strategy_)) fail_on(d);
    Counts floors(graphs_.size());
    for (std::size_t graph = 0; graph < graphs_.size(); ++graph) {
      floors[graph] = std::min<std::int64_t>(sizes_[d][graph], 1);
      for (int field = 0; field < schema_.num_fields(); ++field) {
        if (kind(schema_.fields()[field].level) != DimensionKind::Graphs) continue;
        for_each_reference(field, graph, [&](const Index& index) {
          if (index.target == d) floors[graph] = std::max(floors[graph], index.value + 1);
        });
      }
    }
    if (sum(floors) > budget_.capacity(d)) fail_on(d);
    counts_[d] = level_down(sizes_[d], floors, budget_.capacity(d));
  }

  void drop_dangling(int d) {
    for (std::size_t graph = 0; graph < graphs_.size(); ++graph) {
      std::vector<bool> dangles(sizes_[d][graph]);
      for (int field = 0; field < schema_.num_fields(); ++field) {
        if (schema_.fields()[field].level != d) continue;
        for_each_reference(field, graph, [&](const Index& index) {
          if (kind(index.target) == DimensionKind::Nodes &&
              index.value >= counts_[index.target][graph]) {
            dangles[index.row] = true;
          }
        });
      }
      for (std::int64_t row = 0; row < sizes_[d][graph]; ++row) {
        if (!dangles[row]) kept_[d][graph].push_back(row);
      }
      counts_[d][graph] = std::ssize(kept_[d][graph]);
    }
  }

  void thin_out(int d) {
    const bool edge_like = kind(d) == DimensionKind::Edges || schema_.anchor(d).has_value();
    if (!trims_edges(strategy_) || !edge_like) fail_on(d);
    counts_[d] = level_down(counts_[d], Counts(graphs_.size()), budget_.capacity(d));
    for (std::size_t graph = 0; graph < graphs_.size(); ++graph) {
      Counts& rows = kept_[d][graph];
      const std::int64_t count = counts_[d][graph];
      for (std::int64_t i = 0; i < count; ++i) rows[i] = rows[i * std::ssize(rows) / count];
      rows.resize(count);
    }
  }

  [[nodiscard]] bool keeps(int d, std::size_t graph, std::int64_t row) const {
    const Counts& rows = kept_[d][graph];
    return rows.empty() ? row < counts_[d][graph] : std::ranges::binary_search(rows, row);
  }

  // Indices are never renumbered, so each that is kept must still name the row that it named.
  void check_references() const {
    for (int field = 0; field < schema_.num_fields(); ++field) {
      const Field& spec = schema_.fields()[field];
      for (std::size_t graph = 0; graph < graphs_.size(); ++graph) {
        for_each_reference(field, graph, [&](const Index& index) {
          const bool intact = index.value < counts_[index.target][graph] &&
                              source_row(index.target, graph, index.value) == index.value;
          if (intact || !keeps(spec.level, graph, index.row)) return;
          fail<OverSizeError>("graph ", ids_[graph], " is over budget, and its ",
                              schema_.dimensions()[index.target].name, " cannot be trimmed: '",
                              spec.name, "' refers to number ", index.value,
                              ". Raise the budget, or choose OverSizeStrategy.Skip");
        });
      }
    }
  }

  [[nodiscard]] std::int64_t source_row(int d, std::size_t graph, std::int64_t row) const {
    return kept_[d][graph].empty() ? row : kept_[d][graph][row];
  }

  [[nodiscard]] Column build_column(int field, const Offsets& offsets) const {
    const Field& spec = schema_.fields()[field];
    const std::int64_t row_bytes = spec.type.row_bytes();
    std::vector<std::byte> bytes;
    for (std::int64_t plane = 0; row_bytes > 0 && plane < spec.type.planes(); ++plane) {
      for (std::size_t graph = 0; graph < graphs_.size(); ++graph) {
        const Piece piece = table_.column(field).piece(graphs_[graph], sizes_[spec.level][graph]);
        for (std::int64_t row = 0; row < counts_[spec.level][graph]; ++row) {
          const std::byte* source = piece.row(plane, source_row(spec.level, graph, row));
          bytes.insert(bytes.end(), source, source + row_bytes);
        }
      }
    }
    return Column::from_vector(spec.type, offsets, std::move(bytes));
  }

  [[nodiscard]] GraphTable build_table() const {
    std::vector<Offsets> offsets(counts_.size());
    std::ranges::transform(counts_, offsets.begin(), Offsets::from_sizes);
    std::vector<Column> columns;
    columns.reserve(schema_.num_fields());
    for (int field = 0; field < schema_.num_fields(); ++field) {
      columns.push_back(build_column(field, offsets[schema_.fields()[field].level]));
    }
    return {table_.schema(), std::ssize(graphs_), std::move(offsets), std::move(columns), ids_};
  }

  [[nodiscard]] Trimmed count_losses() const {
    Trimmed trimmed{0, Counts(counts_.size())};
    for (std::size_t graph = 0; graph < graphs_.size(); ++graph) {
      std::int64_t lost = 0;
      for (std::size_t d = 0; d < counts_.size(); ++d) {
        trimmed.rows[d] += sizes_[d][graph] - counts_[d][graph];
        lost += sizes_[d][graph] - counts_[d][graph];
      }
      trimmed.graphs += lost > 0 ? 1 : 0;
    }
    return trimmed;
  }

  const GraphTable& table_;
  const Schema& schema_;
  std::span<const std::int64_t> graphs_;
  const Budget& budget_;
  OverSizeStrategy strategy_;
  Counts ids_;
  // By dimension and graph: the rows before and after trimming, and which are kept. Where `kept_`
  // is empty, they are the first rows.
  std::vector<Counts> sizes_;
  std::vector<Counts> counts_;
  std::vector<std::vector<Counts>> kept_;
};

}  // namespace

TrimResult trim(const GraphTable& table, std::span<const std::int64_t> graphs, const Budget& budget,
                OverSizeStrategy strategy) {
  check_graph_indices(graphs, table.num_graphs());
  return Trimmer(table, graphs, budget, strategy).run();
}

}  // namespace isobatch

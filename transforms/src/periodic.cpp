#include "isobatch/ops/periodic.hpp"

#include <array>
#include <cstring>

#include "editor.hpp"
#include "isobatch/transforms/transforms.hpp"

namespace isobatch::transforms {
namespace {

/// One graph's value of a column, which must have `Count` elements in any shape.
template <typename T, std::size_t Count>
std::array<T, Count> elements(const Editor& editor, std::string_view key, const Column& column,
                              std::int64_t graph) {
  const View<T> view(column, graph);
  const std::int64_t width = column.type().row_size();
  if (view.rows * width != Count) {
    editor.invalid(graph, "needs ", Count, " values in '", key, "', not ", view.rows * width);
  }
  std::array<T, Count> values{};
  for (std::int64_t row = 0; row < view.rows; ++row) {
    std::copy_n(view[row], width, values.begin() + (row * width));
  }
  return values;
}

std::vector<ops::PeriodicPairs> pairs_of(const Editor& editor, double r) {
  editor.require_dimensions(3);
  const Column pos = editor.floats("pos");
  const Column cell = editor.convert("cell", editor.need("cell"), DType::Float64);
  const Attribute* pbc = editor.find("pbc");
  if (!cell.type().before.empty()) editor.unsupported("cell");
  if (pbc != nullptr && pbc->column.type().dtype != DType::Bool) editor.unsupported("pbc");
  std::vector<ops::PeriodicPairs> found;
  for (std::int64_t graph = 0; !editor.sizes_only && graph < editor.graphs.size(); ++graph) {
    const auto vectors = elements<double, 9>(editor, "cell", cell, graph);
    std::array<std::uint8_t, 3> periodic{1, 1, 1};
    if (pbc != nullptr) periodic = elements<std::uint8_t, 3>(editor, "pbc", pbc->column, graph);
    const Array atoms = pos.slice(graph, graph + 1).to_array();
    const ops::Cells cells{{vectors.data(), DType::Float64, {1, 3, 3}},
                           {periodic.data(), DType::Bool, {1, 3}}};
    try {
      found.push_back(ops::periodic_pairs({atoms}, cells, r));
    } catch (const std::invalid_argument& error) {
      editor.invalid(graph, "failed in ", error.what());
    }
  }
  return found;
}

}  // namespace

Transform periodic_radius_graph(double r) {
  if (!std::isfinite(r) || r <= 0) fail("PeriodicRadiusGraph: r must be above 0, not ", r);
  const auto apply = [r](Editor& editor) {
    if (editor.find("batch") != nullptr) editor.unsupported("batch");
    const std::vector<ops::PeriodicPairs> found = pairs_of(editor, r);
    // Without values there is no bound, so this stands for a typical solid.
    constexpr std::int64_t kTypicalDegree = 32;
    const Offsets rows = editor.sizes([&](std::int64_t graph) {
      return editor.sizes_only ? kTypicalDegree * editor.graphs.nodes.size(graph)
                               : found[graph].shifts.shape[0];
    });
    const auto write_edges = [&](std::int64_t graph, Out<std::int64_t> out) {
      const std::int64_t* ends = found[graph].edge_index.values<std::int64_t>().data();
      for (const int end : {0, 1}) std::copy_n(ends + (end * out.rows), out.rows, out.plane(end));
    };
    const auto write_shifts = [&](std::int64_t graph, Out<std::int32_t> out) {
      std::ranges::copy(found[graph].shifts.values<std::int32_t>(), out.data);
    };
    std::erase_if(editor.graphs.attributes, [](const Attribute& old) {
      const auto is_in_key = [&](const char* word) {
        return old.key.find(word) != std::string::npos;
      };
      return old.level == Level::Edge && (is_in_key("shift") || is_in_key("offs"));
    });
    editor.outdate(Level::Edge);
    editor.set("edge_index", editor.make<std::int64_t>({DType::Int64, {2}}, rows, write_edges),
               Level::Edge);
    editor.set("shifts", editor.matrix<std::int32_t>(rows, 3, write_shifts), Level::Edge);
    editor.remove("edge_attr");
  };
  return {.name = "PeriodicRadiusGraph",
          .apply = apply,
          .searches = true,
          .sizes_need_values = true,
          .has_bound = false};
}

}  // namespace isobatch::transforms

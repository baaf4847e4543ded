#include <array>
#include <map>
#include <memory>
#include <numeric>

#include "editor.hpp"
#include "isobatch/ops/neighbors.hpp"
#include "isobatch/transforms/transforms.hpp"
#include "sampling/grouping.hpp"

namespace isobatch::transforms {
namespace {

using Ends = Out<std::int64_t>;

ValueType index_type() { return {DType::Int64, {2}, {}}; }

enum class Reduce : std::uint8_t { Sum, Mean, Min, Max, Product };

Reduce reduce_named(std::string_view transform, const std::string& name) {
  const std::map<std::string, Reduce> known{{"add", Reduce::Sum},   {"sum", Reduce::Sum},
                                            {"mean", Reduce::Mean}, {"min", Reduce::Min},
                                            {"amin", Reduce::Min},  {"max", Reduce::Max},
                                            {"amax", Reduce::Max},  {"mul", Reduce::Product}};
  const auto found = known.find(name);
  if (found == known.end()) {
    fail<UnsupportedError>(transform, " has no native form for the reduction '", name, "'");
  }
  return found->second;
}

/// For each row of a new column, in all graphs, the rows of its own graph that it is made of.
struct Groups {
  std::vector<std::int64_t> starts{0};
  std::vector<std::int64_t> rows;
};

/// Integers wrap around, as in PyG. `ops::` reduces only floats.
template <typename T>
T reduce_group(Reduce reduce, const View<T>& in, std::span<const std::int64_t> rows,
               std::int64_t channel) {
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  if (rows.empty()) return static_cast<T>(reduce == Reduce::Product);
  T result = in[rows[0]][channel];
  for (const std::int64_t row : rows.subspan(1)) {
    const T value = in[row][channel];
    if (reduce == Reduce::Min || reduce == Reduce::Max) {
      const bool wins = reduce == Reduce::Min ? value < result : value > result;
      if (wins || std::isnan(value)) result = value;
    } else {
      const auto a = static_cast<Wide>(+result);
      const auto b = static_cast<Wide>(+value);
      result = static_cast<T>(reduce == Reduce::Product ? a * b : a + b);
    }
  }
  return reduce == Reduce::Mean ? static_cast<T>(result / static_cast<T>(rows.size())) : result;
}

/// As in PyG, a mean of integers is float32.
void prepare_for(Reduce reduce, const Editor& editor, Attribute& attribute) {
  if (reduce == Reduce::Mean && is_integer(attribute.column.type().dtype)) {
    attribute.column = editor.convert(attribute.key, attribute.column, DType::Float32);
  }
}

Column reduced(const Editor& editor, const Attribute& attribute, const Groups& groups,
               const Offsets& rows, Reduce reduce) {
  const ValueType& type = attribute.column.type();
  if (!can_offset(type.dtype) || !type.before.empty()) editor.unsupported(attribute.key);
  return visit_offset_type(type.dtype, [&]<typename T>(T) {
    return editor.make<T>(type, rows, [&](std::int64_t graph, Out<T> out) {
      const View<T> in(attribute.column, graph);
      const std::int64_t* starts = groups.starts.data() + rows.begin(graph);
      for (std::int64_t row = 0; row < out.rows; ++row) {
        const std::span group(groups.rows.data() + starts[row], starts[row + 1] - starts[row]);
        for (std::int64_t i = 0; i < out.row_stride; ++i) {
          out[row][i] = reduce_group(reduce, in, group, i);
        }
      }
    });
  });
}

/// The edges in both directions, sorted and each once. `groups` gets the edges behind each.
Column undirected(const Editor& editor, const Column& edges, Groups* groups = nullptr) {
  if (editor.sizes_only) {
    const auto twice = [&](std::int64_t graph) { return 2 * edges.offsets().size(graph); };
    return Editor::without_values(index_type(), editor.sizes(twice));
  }
  SortedEdges sorted;
  std::vector<std::pair<std::int64_t, std::int64_t>> pairs;
  pairs.reserve(2 * edges.offsets().total());
  const Offsets rows = editor.sizes([&](std::int64_t graph) {
    const std::int64_t num_nodes = editor.graphs.nodes.size(graph);
    const std::int64_t first = std::ssize(pairs);
    sorted.sort({editor, edges, graph, num_nodes}, num_nodes, true);
    for (std::int64_t source = 0; source < num_nodes; ++source) {
      std::int64_t previous = -1;
      for (const auto [target, edge] : sorted.from(source)) {
        const bool is_new = std::exchange(previous, target) != target;
        if (is_new) pairs.emplace_back(source, target);
        if (groups == nullptr) continue;
        if (is_new) groups->starts.push_back(groups->starts.back());
        groups->rows.push_back(edge);
        ++groups->starts.back();
      }
    }
    return std::ssize(pairs) - first;
  });
  return editor.make<std::int64_t>(index_type(), rows, [&](std::int64_t graph, Ends out) {
    for (std::int64_t edge = 0; edge < out.rows; ++edge) {
      std::tie(out.plane(0)[edge], out.plane(1)[edge]) = pairs[rows.begin(graph) + edge];
    }
  });
}

/// Each node's incoming edges.
Groups incoming(const Editor& editor, const Column& edges) {
  Groups groups;
  std::vector<std::pair<std::int64_t, std::int64_t>> by_target;
  for (std::int64_t graph = 0; !editor.sizes_only && graph < editor.graphs.size(); ++graph) {
    const Indices ends(editor, edges, graph, editor.graphs.nodes.size(graph));
    for (std::int64_t edge = 0; edge < ends.size(); ++edge) {
      by_target.emplace_back(editor.graphs.nodes.begin(graph) + ends(1, edge), edge);
    }
  }
  groups.starts = group_by(
      by_target, [](const auto& edge) { return edge.first; },
      editor.sizes_only ? 0 : editor.graphs.nodes.total());
  for (const auto& [target, edge] : by_target) groups.rows.push_back(edge);
  return groups;
}

/// Adds int64 rows to an attribute of integers, which keeps its dtype if that can hold `highest`.
void extend_integers(Editor& editor, std::string_view key, const Column& tail,
                     std::int64_t highest) {
  const Column head = editor.need(key);
  if (!encode(highest, head.type().dtype)) editor.unsupported(key);
  editor.set(key, editor.stacked(head, editor.convert(key, tail, head.type().dtype)), Level::Edge);
}

Column neighbors_of(const Editor& editor, const ops::NeighborSearch& search) {
  const Column pos = editor.floats("pos");
  const Offsets& points = pos.offsets();
  if (editor.find("batch") != nullptr) editor.unsupported("batch");
  if (editor.sizes_only) {
    return Editor::without_values(index_type(), editor.sizes([&](std::int64_t graph) {
      const std::int64_t count = points.size(graph);
      return count == 0 ? 0 : count * std::min(search.k, count - (search.skip_self ? 1 : 0));
    }));
  }
  std::vector<std::int64_t> batch(points.total());
  for (std::int64_t graph = 0; graph < points.num_graphs(); ++graph) {
    std::fill_n(batch.begin() + points.begin(graph), points.size(graph), graph);
  }
  const Array coordinates = pos.to_array();
  const ops::Points cloud{coordinates, ArrayView(batch)};
  const auto pairs = std::make_shared<Array>(ops::neighbors(cloud, cloud, search));
  const std::span values = pairs->values<std::int64_t>();
  const std::span sources = values.first(values.size() / 2);
  // The pairs are ordered by graph, and need only lose their graph's offset.
  std::int64_t begin = 0;
  const Offsets rows = editor.sizes([&](std::int64_t graph) {
    const std::int64_t offset = points.begin(graph);
    const auto is_own = [&](std::int64_t point) { return point < points.begin(graph + 1); };
    const std::int64_t end =
        std::partition_point(sources.begin() + begin, sources.end(), is_own) - sources.begin();
    for (const std::span ends : {sources, values.last(sources.size())}) {
      for (std::int64_t& point : ends.subspan(begin, end - begin)) point -= offset;
    }
    return end - std::exchange(begin, end);
  });
  return Column::contiguous(index_type(), rows, std::as_bytes(values), pairs);
}

Transform searching(std::string name, const ops::NeighborSearch& search, bool force_undirected) {
  const auto apply = [=](Editor& editor) {
    const Column edges = neighbors_of(editor, search);
    editor.outdate(Level::Edge);
    editor.set("edge_index", force_undirected ? undirected(editor, edges) : edges, Level::Edge);
    editor.remove("edge_attr");
  };
  return {.name = std::move(name),
          .apply = apply,
          .searches = true,
          .sizes_need_values = force_undirected || search.radius.has_value()};
}

/// The edges to the virtual node get the next unused type, and those from it the one after.
void add_virtual_types(Editor& editor, const Offsets& added) {
  const Column types = editor.convert("edge_type", editor.need("edge_type"), DType::Int64);
  const ValueType own = editor.need("edge_type").type();
  if (!is_integer(own.dtype) || own != ValueType{own.dtype}) editor.unsupported("edge_type");
  const auto write = [&](std::int64_t graph, Ends out) {
    const View<std::int64_t> known(types, graph);
    std::int64_t last = known.rows > 0 ? *known[0] : 0;
    for (std::int64_t edge = 1; edge < known.rows; ++edge) last = std::max(last, *known[edge]);
    if (last >= kMaxRows || !encode(last + 2, own.dtype)) {
      editor.invalid(graph, "has no room in 'edge_type' for two types after ", last);
    }
    std::fill_n(std::fill_n(out.data, out.rows / 2, last + 1), out.rows / 2, last + 2);
  };
  extend_integers(editor, "edge_type", editor.make<std::int64_t>(types.type(), added, write), 0);
}

}  // namespace

Transform add_self_loops(std::string key, LoopFill fill) {
  const auto* name = std::get_if<std::string>(&fill);
  const Reduce reduce = name != nullptr ? reduce_named("AddSelfLoops", *name) : Reduce::Sum;
  const auto apply = [key = std::move(key), fill = std::move(fill), reduce](Editor& editor) {
    if (editor.find("edge_index") == nullptr) return;
    const Column edges = editor.indices("edge_index");
    const Offsets& nodes = editor.graphs.nodes;
    editor.outdate(Level::Edge);
    if (Attribute* attribute = editor.find(key)) {
      prepare_for(reduce, editor, *attribute);
      const Column& known = attribute->column;
      if (!known.type().before.empty()) editor.unsupported(key);
      editor.check_rows(key, edges.offsets(), "edges");
      const auto* row = std::get_if<0>(&fill);
      const Column loops =
          row != nullptr ? editor.filled(key, known.type(), nodes, *row)
                         : reduced(editor, *attribute, incoming(editor, edges), nodes, reduce);
      editor.set(key, editor.stacked(known, loops), Level::Edge);
    }
    const Column loops = editor.make<std::int64_t>(index_type(), nodes, [](std::int64_t, Ends out) {
      for (const int end : {0, 1}) std::iota(out.plane(end), out.plane(end) + out.rows, 0);
    });
    extend_integers(editor, "edge_index", loops, nodes.largest());
  };
  return {"AddSelfLoops", apply};
}

Transform to_undirected(const std::string& reduce) {
  const auto apply = [how = reduce_named("ToUndirected", reduce)](Editor& editor) {
    if (editor.find("edge_index") == nullptr) return;
    editor.require_up_to_date(true);
    Groups groups;
    const Column edges = undirected(editor, editor.indices("edge_index"), &groups);
    for (Attribute& attribute : editor.graphs.attributes) {
      if (attribute.key == "edge_index") {
        attribute.column = editor.convert(attribute.key, edges, attribute.column.type().dtype);
      } else if (attribute.level == Level::Edge) {
        prepare_for(how, editor, attribute);
        attribute.column = reduced(editor, attribute, groups, edges.offsets(), how);
      }
    }
  };
  return {.name = "ToUndirected", .apply = apply, .sizes_need_values = true};
}

Transform face_to_edge(bool remove_faces) {
  const auto apply = [=](Editor& editor) {
    const Column face = editor.indices("face");
    const std::int64_t corners = face.type().planes();
    if (corners != 3 && corners != 4) {
      editor.invalid(0, "needs 'face' with 3 or 4 rows, not ", corners);
    }
    if (editor.graphs.counted_by == "edge_index") editor.unsupported("edge_index");
    const Offsets rows = editor.sizes([&](std::int64_t graph) {
      return face.offsets().size(graph) * corners * (corners - 1) / 2;
    });
    const auto write = [&](std::int64_t graph, Ends out) {
      const View<std::int64_t> faces(face, graph);
      std::int64_t* next = out.data;
      for (std::int64_t a = 0; a < corners; ++a) {
        for (std::int64_t b = a + 1; b < corners; ++b) {
          for (std::int64_t row = 0; row < faces.rows; ++row, ++next) {
            next[0] = *faces.at(a, row);
            next[out.plane_stride] = *faces.at(b, row);
          }
        }
      }
    };
    const Column edges = undirected(editor, editor.make<std::int64_t>(index_type(), rows, write));
    editor.outdate(Level::Edge);
    editor.set("edge_index", editor.convert("face", edges, editor.need("face").type().dtype),
               Level::Edge);
    if (remove_faces) editor.remove("face");
  };
  return {.name = "FaceToEdge", .apply = apply, .sizes_need_values = true};
}

Transform knn_graph(std::int64_t k, bool loop, bool force_undirected, bool source_to_target,
                    bool cosine) {
  require_at_least("KNNGraph", "k", k, 1);
  return searching("KNNGraph", {k, std::nullopt, cosine, !loop, source_to_target},
                   force_undirected);
}

Transform radius_graph(double r, bool loop, std::int64_t max_num_neighbors, bool source_to_target) {
  require_at_least("RadiusGraph", "max_num_neighbors", max_num_neighbors, 1);
  if (r < 0 || std::isnan(r)) fail("RadiusGraph: r must be at least 0, not ", r);
  return searching("RadiusGraph", {max_num_neighbors, r, false, !loop, source_to_target}, false);
}

Transform virtual_node() {
  const auto apply = [](Editor& editor) {
    const Offsets edges = editor.indices("edge_index").offsets();
    const Offsets nodes = editor.graphs.nodes;
    editor.require_up_to_date(true);
    if (editor.find("batch") != nullptr) editor.unsupported("batch");
    if (editor.find("edge_type") == nullptr) {
      const ValueType type{editor.need("edge_index").type().dtype};
      editor.set("edge_type", editor.filled("edge_type", type, edges, std::array{0.0}),
                 Level::Edge);
    }
    editor.check_rows("edge_type", edges, "edges");
    const Offsets added = editor.sizes([&](std::int64_t graph) { return 2 * nodes.size(graph); });
    const Offsets one = Offsets::uniform(editor.graphs.size(), 1);
    for (auto& [key, column, level] : editor.graphs.attributes) {
      const bool grows = level == Level::Node || level == Level::Edge;
      if (!grows || key == "edge_index" || key == "edge_type") continue;
      const std::array fill{key == "edge_weight" ? 1.0 : 0.0};
      const Offsets& rows = level == Level::Node ? one : added;
      column = editor.stacked(column, editor.filled(key, column.type(), rows, fill));
    }
    add_virtual_types(editor, added);
    const Column spokes =
        editor.make<std::int64_t>(index_type(), added, [](std::int64_t, Ends out) {
          const std::int64_t count = out.rows / 2;
          for (std::int64_t node = 0; node < count; ++node) {
            out.plane(0)[node] = out.plane(1)[count + node] = node;
            out.plane(1)[node] = out.plane(0)[count + node] = count;
          }
        });
    extend_integers(editor, "edge_index", spokes, nodes.largest());
    editor.graphs.nodes = editor.sizes([&](std::int64_t graph) { return nodes.size(graph) + 1; });
  };
  return {"VirtualNode", apply};
}

}  // namespace isobatch::transforms

#include <algorithm>

#include "isobatch/core/rounding.hpp"
#include "passes.hpp"

namespace poplar::detail {
namespace {

using Kind = FieldSetting::Kind;
constexpr std::uint32_t kWhole = FieldSetting::kWhole;

// In elements touched or cycles, whichever is more.
constexpr std::uint64_t kVertexWork = 32;
constexpr std::uint64_t kLeastTaskWork = 65536;
constexpr std::uint64_t kMostTasks = 32;

std::string declaration_of(const FieldType& type) {
  const bool has_vectors = type.nesting == Nesting::Vector || type.nesting == Nesting::Vectors;
  std::string text = Type(type.element).toString();
  if (has_vectors) text = "Vector<" + text + '>';
  if (type.access == Access::State) return text;
  constexpr std::array kAccesses{"Input<", "Output<", "InOut<"};
  text = kAccesses.at(static_cast<std::size_t>(type.access)) + text + '>';
  return type.nesting >= Nesting::Scalars ? "Vector<" + text + '>' : text;
}

/// Turns the settings of one field of one vertex into ports.
class FieldBinder {
 public:
  FieldBinder(const GraphState& graph, Step& step, PlacedVertex& vertex, const Codelet& codelet,
              const CodeletField& field)
      : graph_(graph), step_(step), vertex_(vertex), codelet_(codelet), field_(field) {}

  void bind(std::span<const FieldSetting* const> settings) {
    // A setting of the whole field replaces all before it.
    const FieldSetting* whole = nullptr;
    std::span<const FieldSetting* const> entries = settings;
    for (std::size_t i = 0; i < settings.size(); ++i) {
      check_kind(*settings[i]);
      if (settings[i]->entry != kWhole) continue;
      if (whole != nullptr && settings[i]->kind == Kind::Size && whole->kind != Kind::Size &&
          settings[i]->size == (whole->kind == Kind::Tensor ? whole->rows : whole->size)) {
        continue;
      }
      whole = settings[i];
      entries = settings.subspan(i + 1);
    }
    if (field_.type.access == Access::State) {
      bind_state(whole, entries);
    } else if (settings.empty()) {
      refuse<graph_connection_error>("is not connected");
    } else if (whole != nullptr && whole->kind == Kind::Tensor) {
      if (std::ranges::any_of(entries, [](const auto* s) { return s->entry != kWhole; })) {
        refuse<graph_connection_error>("is connected both as a whole and by entry");
      }
      bind_tensor(*whole, field_.type.nesting, kWhole);
    } else {
      bind_entries(whole, entries);
    }
  }

 private:
  template <typename Error, typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    const std::string name = field_.name.empty() ? message("a field at byte ", field_.offset)
                                                 : "the field " + quote(field_.name);
    fail<Error>(vertex_text(vertex_, codelet_, step_.profile.name), ": ", name, ", of type ",
                declaration_of(field_.type), ", ", parts...);
  }

  void check_kind(const FieldSetting& setting) const {
    const bool is_state = field_.type.access == Access::State;
    if (setting.kind != Kind::Size && is_state == (setting.kind == Kind::Tensor)) {
      refuse<type_error>(is_state ? "takes setInitialValue, not a tensor"
                                  : "takes a tensor, not setInitialValue");
    }
    const bool needs_vector =
        setting.entry != kWhole || setting.kind == Kind::Size || setting.kind == Kind::Numbers;
    if (needs_vector && field_.type.nesting == Nesting::Scalar) refuse<type_error>("is no vector");
    if (is_state && field_.type.nesting == Nesting::Vector &&
        (setting.kind == Kind::Number) == (setting.entry == kWhole)) {
      refuse<type_error>("takes a vector of numbers, or one number for an entry");
    }
  }

  [[nodiscard]] Port new_port() const {
    return {.offset = static_cast<std::uint32_t>(field_.offset),
            .access = field_.type.access,
            .item_size = static_cast<std::uint8_t>(size_of(field_.type.element))};
  }

  void store(const FieldSetting& setting, std::size_t position) {
    try {
      const Bytes bytes =
          convert({setting.type, graph_.numbers.data() + setting.first, setting.size},
                  field_.type.element, "it");
      std::ranges::copy(bytes, step_.set.values.begin() + position);
    } catch (const type_error& error) {
      refuse<type_error>("cannot be set: ", error.what());
    }
  }

  void check_entry(const FieldSetting& setting, std::size_t size) const {
    if (setting.entry < size) return;
    refuse<index_error>("has ", size, " entries by setFieldSize, and so no entry ", setting.entry);
  }

  void bind_state(const FieldSetting* whole, std::span<const FieldSetting* const> entries) {
    if (whole == nullptr && entries.empty()) return;
    Bytes& values = step_.set.values;
    Port port = new_port();
    const std::size_t alignment = std::max<std::size_t>(port.item_size, field_.type.alignment);
    port.width = whole != nullptr ? whole->size : 0;
    port.first = isobatch::divide_up(values.size(), alignment) * alignment;
    values.resize(port.first + port.bytes());
    if (whole != nullptr && whole->kind != Kind::Size) store(*whole, port.first);
    for (const FieldSetting* entry : entries) {
      if (entry->entry == kWhole) continue;
      check_entry(*entry, port.width);
      store(*entry, port.first + (std::size_t{entry->entry} * port.item_size));
    }
    (field_.type.nesting == Nesting::Scalar ? vertex_.numbers : vertex_.ports).push_back(port);
  }

  void bind_entries(const FieldSetting* size, std::span<const FieldSetting* const> settings) {
    std::vector<const FieldSetting*> entries(size != nullptr ? size->size : 0);
    for (const FieldSetting* setting : settings) {
      check_entry(*setting, entries.size());
      entries[setting->entry] = setting;
    }
    if (const auto gap = std::ranges::find(entries, nullptr); gap != entries.end()) {
      refuse<graph_connection_error>("has nothing connected to entry ", gap - entries.begin());
    }
    if (field_.type.nesting == Nesting::Vector) {
      Port port = new_port();
      port.first = step_.set.blocks.size();
      port.width = entries.size();
      for (const FieldSetting* entry : entries) take_blocks(*entry, Nesting::Scalar);
      add_port(port);
      return;
    }
    std::uint32_t row =
        vertex_.tables.empty() ? 0 : vertex_.tables.back().first_row + vertex_.tables.back().rows;
    vertex_.tables.push_back({new_port().offset, row, static_cast<std::uint32_t>(entries.size())});
    const bool has_vectors = field_.type.nesting == Nesting::Vectors;
    for (const FieldSetting* entry : entries) {
      bind_tensor(*entry, has_vectors ? Nesting::Vector : Nesting::Scalar, row++);
    }
  }

  void take_blocks(const FieldSetting& tensor, Nesting nesting) {
    const BlockSpan blocks = BlockSpan(graph_.blocks).subspan(tensor.first, tensor.num_blocks);
    const auto name = [&] {
      return blocks.empty() ? "an empty tensor" : graph_.tensor_text(blocks.front().variable);
    };
    if (tensor.type != field_.type.element) {
      refuse<type_error>("is connected to ", name(), " of type ", Type(tensor.type));
    }
    const bool fits = nesting == Nesting::Scalar
                          ? tensor.size == 1
                          : tensor.rank == (nesting == Nesting::Vectors ? 2U : 1U);
    if (!fits) {
      refuse<graph_connection_error>("is connected to ", name(), " through a view of rank ",
                                     tensor.rank, " with ", tensor.size, " elements");
    }
    for (const Block& block : blocks) {
      if (field_.type.access != Access::Input && graph_.variables[block.variable].is_constant) {
        refuse<graph_connection_error>("would write the constant ",
                                       graph_.tensor_text(block.variable));
      }
      step_.set.blocks.push_back(block);
    }
  }

  void bind_tensor(const FieldSetting& tensor, Nesting nesting, std::uint32_t table_row) {
    Port port = new_port();
    port.table_row = table_row;
    port.first = step_.set.blocks.size();
    port.is_matrix = nesting >= Nesting::Scalars;
    port.rows = port.is_matrix ? tensor.rows : 1;
    port.width = port.rows > 0 ? tensor.size / port.rows : 0;
    take_blocks(tensor, nesting);
    add_port(port);
  }

  /// The port's blocks are the last of the set's.
  void add_port(Port port) {
    port.num_blocks = step_.set.blocks.size() - port.first;
    port.stride = port.width;
    if (const BlockSpan blocks = step_.set.blocks_of(port); !blocks.empty()) {
      const Block& block = blocks.front();
      const std::size_t step = block.count > 1 ? block.stride : port.width;
      const std::size_t alignment = std::max(field_.type.alignment, 1U);
      const bool lies_as_rows = block.count == 1 || (port.is_matrix && block.count == port.rows);
      port.is_staged = blocks.size() > 1 || !lies_as_rows ||
                       (std::size_t{block.offset} * port.item_size) % alignment != 0 ||
                       (port.rows > 1 && (step * port.item_size) % alignment != 0);
      if (!port.is_staged) port.stride = step;
    }
    vertex_.ports.push_back(port);
  }

  const GraphState& graph_;
  Step& step_;
  PlacedVertex& vertex_;
  const Codelet& codelet_;
  const CodeletField& field_;
};

void bind_fields(const GraphState& graph, Step& step, PlacedVertex& vertex,
                 const Codelet& codelet) {
  const std::vector<FieldSetting>& all = graph.vertices[vertex.id].settings;
  for (const FieldSetting& setting : all) {
    const std::string& name = graph.field_names[setting.name];
    if (std::ranges::find(codelet.fields, name, &CodeletField::name) == codelet.fields.end()) {
      fail<unknown_field>(vertex_text(vertex, codelet, step.profile.name), " has no public field ",
                          quote(name));
    }
  }
  std::vector<const FieldSetting*> settings;
  vertex.ports.reserve(codelet.fields.size());
  for (const CodeletField& field : codelet.fields) {
    settings.clear();
    for (const FieldSetting& setting : all) {
      if (graph.field_names[setting.name] == field.name) settings.push_back(&setting);
    }
    FieldBinder(graph, step, vertex, codelet, field).bind(settings);
  }
}

template <typename Visit>
void for_each_block(const VertexSet& set, const PlacedVertex& vertex, bool written,
                    const Visit& visit) {
  for (const Port& port : vertex.ports) {
    if ((port.access != Access::Input) != written) continue;
    for (const Block& block : set.blocks_of(port)) visit(block);
  }
}

[[noreturn]] void fail_conflict(const GraphState& graph, const std::vector<Codelet>& codelets,
                                const Step& step, const PlacedVertex& vertex, const Block& block,
                                std::string_view verb) {
  const auto text = [&](const PlacedVertex& v) {
    return vertex_text(v, codelets[v.codelet], step.profile.name);
  };
  ElementSet contested;
  contested.insert(block);
  for (const PlacedVertex& other : step.set.vertices) {
    if (&other == &vertex) continue;
    for_each_block(step.set, other, true, [&](const Block& written) {
      if (!contested.intersects(written)) return;
      fail<graph_cycle_error>(text(vertex), ' ', verb, " elements of ",
                              graph.tensor_text(block.variable), " that ", text(other), " writes");
    });
  }
  fail<graph_cycle_error>(text(vertex), " writes elements of ", graph.tensor_text(block.variable),
                          " twice");
}

/// Inputs are exchanged before the compute, so a vertex must not see its own writes in them.
void stage_overwritten_inputs(const VertexSet& set, PlacedVertex& vertex,
                              const ElementSet& written) {
  for (Port& port : vertex.ports) {
    const auto is_written = [&](const Block& block) { return written.intersects(block); };
    if (port.access != Access::Input || std::ranges::none_of(set.blocks_of(port), is_written))
      continue;
    port.is_staged = true;
    port.stride = port.width;
  }
}

void check_conflicts(const GraphState& graph, const std::vector<Codelet>& codelets, Step& step) {
  ElementSet written;
  for (const PlacedVertex& vertex : step.set.vertices) {
    for_each_block(step.set, vertex, true, [&](const Block& block) {
      if (!written.insert(block)) fail_conflict(graph, codelets, step, vertex, block, "writes");
    });
  }
  for (PlacedVertex& vertex : step.set.vertices) {
    bool is_suspect = false;
    for_each_block(step.set, vertex, false, [&](const Block& block) {
      is_suspect = is_suspect || written.intersects(block);
    });
    if (!is_suspect) continue;
    // A vertex may read what it writes itself.
    stage_overwritten_inputs(step.set, vertex, written);
    for_each_block(step.set, vertex, true, [&](const Block& block) { written.erase(block); });
    for_each_block(step.set, vertex, false, [&](const Block& block) {
      if (written.intersects(block)) fail_conflict(graph, codelets, step, vertex, block, "reads");
    });
    for_each_block(step.set, vertex, true, [&](const Block& block) { written.insert(block); });
  }
}

/// Tiles go in the order of their first vertices, which tends to be that of their data.
void group_by_tile(std::vector<PlacedVertex>& vertices, unsigned tiles) {
  std::vector<std::uint32_t> first(tiles, UINT32_MAX);
  for (const PlacedVertex& vertex : vertices) {
    first[vertex.tile] = std::min(first[vertex.tile], vertex.id);
  }
  const auto place = [&](const PlacedVertex& v) { return std::pair(first[v.tile], v.id); };
  if (!std::ranges::is_sorted(vertices, {}, place)) std::ranges::sort(vertices, {}, place);
}

void cut_tasks(const GraphState& graph, VertexSet& set) {
  std::vector<std::uint64_t> done{0};
  for (const PlacedVertex& vertex : set.vertices) {
    std::uint64_t elements = kVertexWork;
    for (const Port& port : vertex.ports) elements += std::uint64_t{port.rows} * port.width;
    done.push_back(done.back() + std::max(elements, graph.vertices[vertex.id].cycles.value_or(0)));
  }
  const std::uint64_t share = std::max(kLeastTaskWork, done.back() / kMostTasks);
  set.tasks = {0};
  for (std::size_t i = 1; i < set.vertices.size(); ++i) {
    const bool starts_tile = set.vertices[i].tile != set.vertices[i - 1].tile;
    if (starts_tile && done[i] - done[set.tasks.back()] >= share) set.tasks.push_back(i);
  }
  set.tasks.push_back(set.vertices.size());
}

}  // namespace

Step place_vertices(const GraphState& graph, const std::vector<Codelet>& codelets,
                    const ComputeSetRecord& compute_set) {
  Step step;
  step.profile.name = compute_set.name;
  VertexSet& set = step.set;
  set.vertices.reserve(compute_set.vertices.size());
  for (const std::uint32_t id : compute_set.vertices) {
    PlacedVertex vertex{id, graph.vertices[id].class_name, graph.vertices[id].tile};
    const Codelet& codelet = codelets[vertex.codelet];
    if (vertex.tile == kUnmapped) {
      fail<invalid_tile_mapping>(vertex_text(vertex, codelet, compute_set.name),
                                 " is not mapped to a tile");
    }
    bind_fields(graph, step, vertex, codelet);
    for (const Port& port : vertex.ports) {
      for (const Block& block : set.blocks_of(port)) {
        if (port.access != Access::Output) step.reads.blocks.push_back(block);
        if (port.access != Access::Input) step.writes.blocks.push_back(block);
      }
    }
    set.vertices.push_back(std::move(vertex));
  }
  group_by_tile(set.vertices, graph.target.getNumTiles());
  check_conflicts(graph, codelets, step);
  cut_tasks(graph, set);
  return step;
}

}  // namespace poplar::detail

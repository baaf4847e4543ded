#include <algorithm>
#include <atomic>

#include "graph_state.hpp"
#include "isobatch/core/rounding.hpp"
#include "view.hpp"

namespace poplar {
namespace detail {

void GraphState::check_owner(std::uint32_t graph, std::string_view what) const {
  if (graph != id) fail<graph_connection_error>("the ", what, " does not belong to this graph");
}

Region GraphState::region_of(const Tensor& tensor) const {
  check_owner(tensor.view().graph, "tensor");
  return {tensor.elementType(), blocks_of(tensor.view())};
}

Region GraphState::writable_region_of(const Tensor& tensor, std::string_view writer) const {
  Region region = region_of(tensor);
  for (const Block& block : region.blocks) {
    if (variables[block.variable].is_constant) {
      fail<graph_connection_error>(writer, " writes the constant ", tensor_text(block.variable));
    }
  }
  if (has_aliases(region.blocks)) {
    fail<graph_cycle_error>(writer, " writes an element twice, through a view of ",
                            tensor_text(region.blocks.front().variable));
  }
  return region;
}

std::string GraphState::tensor_text(std::uint32_t variable) const {
  return "tensor " + quote(variables[variable].name);
}

}  // namespace detail

namespace {

using detail::Block;
using detail::fail;
using detail::FieldSetting;
using detail::GraphState;
using detail::quote;

constexpr std::size_t kLeastLinearBytes = 1024;
constexpr std::size_t kMostEntries = std::size_t{1} << 24;
constexpr std::uint64_t kMostEstimate = std::uint64_t{1} << 40;

std::string name_or(const DebugContext& context, std::string_view kind, std::size_t number) {
  return context.getPathName().empty() ? detail::message(kind, ' ', number) : context.getPathName();
}

Tensor add_variable(GraphState& graph, Type type, ArrayRef<std::size_t> shape, bool is_constant,
                    const DebugContext& context) {
  if (FLOAT < type) fail<type_error>("a tensor cannot have the type ", type);
  const auto size = static_cast<std::uint32_t>(detail::checked_volume(shape));
  const auto number = static_cast<std::uint32_t>(graph.variables.size());
  graph.variables.push_back({name_or(context, is_constant ? "constant" : "variable", number), type,
                             size, is_constant, detail::TileMap(size)});
  return Tensor(std::make_shared<const detail::View>(
      detail::view_of_variable(graph.id, number, is_constant, type, shape)));
}

/// Maps the next elements of the newest variable, and moves `position` past them.
void map_next(GraphState& graph, std::uint32_t& position, std::size_t count, std::uint32_t tile) {
  graph.variables.back().tiles.assign({0, position, static_cast<std::uint32_t>(count)}, tile);
  position += count;
}

void check_tile(const GraphState& graph, std::size_t tile) {
  if (tile >= graph.target.getNumTiles()) {
    fail<invalid_tile_mapping>("there is no tile ", tile, ": the target has ",
                               graph.target.getNumTiles());
  }
}

void check_entries(const FieldRef& field, std::size_t count) {
  if (count > kMostEntries) {
    fail<index_error>("the field ", quote(field.name()), " cannot have more than 2^24 entries");
  }
}

detail::VertexRecord& vertex_of(GraphState& graph, detail::Handle vertex) {
  graph.check_owner(vertex.graph, "vertex");
  return graph.vertices[vertex.index];
}

void add_setting(GraphState& graph, const FieldRef& field, FieldSetting setting) {
  detail::VertexRecord& vertex = vertex_of(graph, field.vertex());
  if (!detail::is_identifier(field.name())) {
    fail<unknown_field>(quote(field.name()), " is not the name of a field");
  }
  setting.name = graph.field_names.number_of(field.name());
  if (field.isIndexed()) setting.entry = field.getIndex();
  vertex.settings.push_back(setting);
}

DataStream add_stream(GraphState& graph, detail::Stream stream) {
  static_cast<void>(detail::checked_volume({&stream.size, 1}));
  if (std::ranges::count(graph.streams, stream.handle, &detail::Stream::handle) > 0) {
    fail<stream_connection_error>("there is a stream ", quote(stream.handle), " already");
  }
  graph.streams.push_back(std::move(stream));
  return {{graph.id, static_cast<std::uint32_t>(graph.streams.size() - 1)},
          graph.streams.back().handle};
}

void add_handle(std::map<std::string, detail::Region>& handles, const std::string& handle,
                const detail::Region& region) {
  if (!handles.try_emplace(handle, region).second) {
    fail<tensor_io_state_error>("the handle ", quote(handle), " is in use already");
  }
}

}  // namespace

FieldRef FieldRef::operator[](std::size_t i) const {
  if (isIndexed_) fail<index_error>("the field ", quote(name_), " can be indexed only once");
  check_entries(*this, std::max(i, i + 1));
  FieldRef entry = *this;
  entry.isIndexed_ = true;
  entry.index_ = i;
  return entry;
}

Graph::Graph(const Target& target) : state_(std::make_unique<GraphState>()) {
  static std::atomic<std::uint32_t> created{0};
  state_->id = ++created;
  state_->target = target;
}

Graph::Graph(Graph&&) noexcept = default;
Graph& Graph::operator=(Graph&&) noexcept = default;
Graph::~Graph() = default;

const GraphState& Graph::state() const {
  if (!state_) fail<poplar_error>("this Graph has been moved from");
  return *state_;
}

GraphState& Graph::edit() {
  static_cast<void>(state());
  return *state_;
}

const Target& Graph::getTarget() const { return state().target; }

std::size_t Graph::countOf(ArrayRef<std::size_t> shape) { return detail::checked_volume(shape); }

Tensor Graph::addVariable(const Type& type, ArrayRef<std::size_t> shape,
                          const DebugContext& debugContext) {
  return add_variable(edit(), type, shape, false, debugContext);
}

Tensor Graph::addVariable(const Type& type, ArrayRef<std::size_t> shape,
                          VariableMappingMethod method, const DebugContext& debugContext) {
  Tensor tensor = addVariable(type, shape, debugContext);
  if (method == VariableMappingMethod::NONE) return tensor;
  GraphState& graph = edit();
  const std::size_t size = tensor.numElements();
  const std::size_t tiles = graph.target.getNumTiles();
  const std::size_t grain = graph.target.getVectorWidth(type);
  const std::size_t share = std::max(kLeastLinearBytes / detail::size_of(type),
                                     isobatch::divide_up<std::size_t>(size, tiles * grain) * grain);
  for (std::uint32_t position = 0; position < size;) {
    map_next(graph, position, std::min(share, size - position), graph.next_tile);
    graph.next_tile = (graph.next_tile + 1) % tiles;
  }
  return tensor;
}

Tensor Graph::addConstant(const Type& type, ArrayRef<std::size_t> shape, detail::HostValues values,
                          bool isRepeated, const DebugContext& debugContext) {
  GraphState& graph = edit();
  const std::string what =
      "the constant " + quote(name_or(debugContext, "constant", graph.variables.size()));
  if (!isRepeated && values.count != countOf(shape)) {
    fail<index_error>(what, " has the shape ", detail::shape_text(shape), " but ", values.count,
                      " values");
  }
  detail::Bytes bytes = convert(values, type.code(), what);
  Tensor tensor = add_variable(graph, type, shape, true, debugContext);
  graph.initial_values.push_back({graph.region_of(tensor), std::move(bytes)});
  return tensor;
}

Tensor Graph::clone(const Tensor& tensor, const DebugContext& debugContext) {
  return clone(tensor.elementType(), tensor, debugContext);
}

Tensor Graph::clone(const Type& type, const Tensor& tensor, const DebugContext& debugContext) {
  GraphState& graph = edit();
  const detail::Region original = graph.region_of(tensor);
  Tensor copy = addVariable(type, tensor.shape(), debugContext);
  std::uint32_t position = 0;
  graph.walk(original.blocks, [&](std::uint32_t tile, std::size_t count) {
    map_next(graph, position, count, tile);
  });
  return copy;
}

void Graph::setTileMapping(const Tensor& tensor, unsigned tile) {
  GraphState& graph = edit();
  check_tile(graph, tile);
  for (const Block& block : graph.region_of(tensor).blocks) {
    graph.variables[block.variable].tiles.assign(block, tile);
  }
}

void Graph::setTileMapping(const Tensor& tensor, const TileToTensorMapping& mapping) {
  const Tensor flat = tensor.flatten();
  for (unsigned tile = 0; tile < mapping.size(); ++tile) {
    for (const Interval& interval : mapping[tile]) setTileMapping(flat.slice(interval), tile);
  }
}

void Graph::setTileMapping(VertexRef vertex, unsigned tile) {
  check_tile(state(), tile);
  vertex_of(edit(), vertex.handle()).tile = tile;
}

Graph::TileToTensorMapping Graph::getTileMapping(const Tensor& tensor, bool requireComplete) const {
  const GraphState& graph = state();
  TileToTensorMapping mapping(graph.target.getNumTiles());
  std::size_t position = 0;
  for (const Block& block : graph.region_of(tensor).blocks) {
    graph.walk({&block, 1}, [&](std::uint32_t tile, std::size_t count) {
      const std::size_t begin = std::exchange(position, position + count);
      if (tile == detail::kUnmapped) {
        if (!requireComplete) return;
        fail<invalid_tile_mapping>(graph.tensor_text(block.variable),
                                   " has elements that are not mapped to a tile");
      }
      std::vector<Interval>& intervals = mapping[tile];
      if (intervals.empty() || intervals.back().end() != begin)
        intervals.emplace_back(begin, begin);
      intervals.back() = {intervals.back().begin(), position};
    });
  }
  return mapping;
}

void Graph::addCodelets(const std::string& path) {
  edit().sources.push_back(detail::read_codelet_source(path));
}

void Graph::addCodelets(void (*describe)(detail::CodeletSink&)) {
  auto& built_in = edit().built_in;
  if (describe == nullptr) fail<graph_program_compilation_error>("addCodelets is given null");
  if (std::ranges::count(built_in, describe) == 0) built_in.push_back(describe);
}

ComputeSet Graph::addComputeSet(const DebugContext& debugContext) {
  GraphState& graph = edit();
  const auto number = static_cast<std::uint32_t>(graph.compute_sets.size());
  graph.compute_sets.push_back({name_or(debugContext, "compute set", number), {}});
  return ComputeSet({graph.id, number});
}

VertexRef Graph::addVertex(ComputeSet computeSet, const std::string& className,
                           ArrayRef<ConnectionDesc> connections) {
  GraphState& graph = edit();
  graph.check_owner(computeSet.handle().graph, "compute set");
  if (!detail::is_class_name(className)) {
    fail<unknown_vertex_type>(quote(className), " is not the name of a class");
  }
  const VertexRef vertex({graph.id, static_cast<std::uint32_t>(graph.vertices.size())});
  graph.vertices.push_back({graph.class_names.number_of(className)});
  graph.vertices.back().settings.reserve(connections.size());
  graph.compute_sets[computeSet.getId()].vertices.push_back(vertex.getId());
  for (const ConnectionDesc& connection : connections) {
    if (connection.code_ == detail::TypeCode::Unsupported) {
      connect(vertex[connection.field_], connection.tensor_);
    } else {
      setValues(vertex[connection.field_], {connection.code_, &connection.bits_, 1}, false);
    }
  }
  return vertex;
}

void Graph::connect(const FieldRef& field, const Tensor& tensor) {
  GraphState& graph = edit();
  graph.check_owner(tensor.view().graph, "tensor");
  const std::size_t first = graph.blocks.size();
  append_blocks(tensor.view(), graph.blocks);
  add_setting(graph, field,
              {.kind = FieldSetting::Kind::Tensor,
               .type = tensor.elementType().code(),
               .rank = tensor.rank(),
               .rows = static_cast<std::uint32_t>(tensor.rank() > 0 ? tensor.dim(0) : 1),
               .size = static_cast<std::uint32_t>(tensor.numElements()),
               .first = first,
               .num_blocks = static_cast<std::uint32_t>(graph.blocks.size() - first)});
}

void Graph::connect(const FieldRef& field, ArrayRef<Tensor> tensors) {
  setFieldSize(field, tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) connect(field[i], tensors[i]);
}

void Graph::setFieldSize(const FieldRef& field, std::size_t size) {
  if (field.isIndexed())
    fail<index_error>("an entry of ", quote(field.name()), " has no size to set");
  check_entries(field, size);
  add_setting(edit(), field, {.size = static_cast<std::uint32_t>(size)});
}

void Graph::setValues(const FieldRef& field, detail::HostValues values, bool isVector) {
  GraphState& graph = edit();
  check_entries(field, values.count);
  add_setting(graph, field,
              {.kind = isVector ? FieldSetting::Kind::Numbers : FieldSetting::Kind::Number,
               .type = values.code,
               .size = static_cast<std::uint32_t>(values.count),
               .first = graph.numbers.size()});
  const auto* const bytes = static_cast<const std::byte*>(values.data);
  graph.numbers.insert(graph.numbers.end(), bytes, bytes + (values.count * size_of(values.code)));
}

void Graph::setValues(const Tensor& tensor, detail::HostValues values) {
  GraphState& graph = edit();
  detail::Region region = graph.writable_region_of(tensor, "setInitialValue");
  if (values.count != tensor.numElements()) {
    fail<index_error>("setInitialValue: a tensor of shape ", tensor.shapeToString(), " is given ",
                      values.count, " values");
  }
  if (values.count == 0) return;
  detail::Bytes bytes =
      convert(values, region.type.code(), graph.tensor_text(region.blocks.front().variable));
  graph.initial_values.push_back({std::move(region), std::move(bytes)});
}

void Graph::setPerfEstimate(VertexRef vertex, std::uint64_t cycles, std::uint64_t flops) {
  if (cycles > kMostEstimate) {
    fail<poplar_error>("setPerfEstimate: ", cycles, " cycles are over the limit of 2^40");
  }
  detail::VertexRecord& record = vertex_of(edit(), vertex.handle());
  record.cycles = cycles;
  record.flops = flops;
}

void Graph::createHostWrite(const std::string& handle, const Tensor& tensor) {
  add_handle(edit().host_writes, handle,
             state().writable_region_of(tensor, "the host write " + quote(handle)));
}

void Graph::createHostRead(const std::string& handle, const Tensor& tensor) {
  add_handle(edit().host_reads, handle, state().region_of(tensor));
}

DataStream Graph::addHostToDeviceFIFO(const std::string& handle, const Type& type,
                                      std::size_t numElements) {
  return add_stream(edit(), {handle, type, numElements, false});
}

DataStream Graph::addDeviceToHostFIFO(const std::string& handle, const Type& type,
                                      std::size_t numElements) {
  return add_stream(edit(), {handle, type, numElements, true});
}

}  // namespace poplar

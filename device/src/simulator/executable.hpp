#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "../api/graph_state.hpp"
#include "../codelets/catalog.hpp"
#include "isobatch/device/profile.hpp"

namespace poplar::detail {

using isobatch::device::StepKind;

/// A tensor that is connected to a field, or to one entry of a field.
struct Port {
  /// Of the field, within the vertex.
  std::uint32_t offset = 0;
  /// Its row in the vertex's tables, or `kWhole`.
  std::uint32_t table_row = FieldSetting::kWhole;
  Access access = Access::Input;
  /// Whether it is a matrix in a nested field.
  bool is_matrix = false;
  /// Whether the vertex needs a copy, since the elements do not lie as the field does.
  bool is_staged = false;
  std::uint8_t item_size = 0;
  std::uint32_t rows = 1;
  std::uint32_t width = 0;
  std::uint32_t stride = 0;
  /// In `VertexSet::blocks`; for `Access::State`, `first` is in `VertexSet::values`.
  std::uint32_t num_blocks = 0;
  std::size_t first = 0;

  [[nodiscard]] std::size_t bytes() const { return std::size_t{rows} * width * item_size; }
};

/// A nested field whose entries are connected one by one.
struct RowTable {
  std::uint32_t offset;
  std::uint32_t first_row;
  std::uint32_t rows;
};

struct PlacedVertex {
  std::uint32_t id = 0;
  std::uint32_t codelet = 0;
  std::uint32_t tile = 0;
  std::vector<Port> ports{};
  std::vector<RowTable> tables{};
  /// Plain numbers: `width` is 1, and they are copied into the vertex itself.
  std::vector<Port> numbers{};
};

/// A checked compute set. Each tile's vertices are together, in the order of their creation.
struct VertexSet {
  std::vector<PlacedVertex> vertices;
  Blocks blocks;
  Bytes values;
  /// The bounds of runs of whole tiles with about equal work, for the host's threads.
  std::vector<std::size_t> tasks;

  [[nodiscard]] BlockSpan blocks_of(const Port& port) const {
    if (port.access == Access::State) return {};
    return BlockSpan(blocks).subspan(port.first, port.num_blocks);
  }
};

struct TileAmount {
  std::uint32_t tile;
  std::uint64_t amount;
};
using TileAmounts = std::vector<TileAmount>;

/// One round of sync, exchange and compute.
struct Step {
  /// With its name and kind; `executions` is 0.
  isobatch::device::StepProfile profile;
  VertexSet set;
  /// For a copy, in the order of its elements. No element is in `writes` twice.
  Region reads;
  Region writes;
  std::uint32_t stream = 0;
  std::vector<std::size_t> printed_shape;

  TileAmounts compute_cycles;
  TileAmounts buffer_bytes;
  TileAmounts vertex_bytes;
};

struct Instruction {
  enum class Kind : std::uint8_t { Step, Repeat, If };

  Kind kind = Kind::Step;
  /// For `If`, the step that reads the predicate.
  std::uint32_t step = 0;
  unsigned count = 0;
  std::vector<Instruction> body{};
  std::vector<Instruction> otherwise{};
};
using Instructions = std::vector<Instruction>;

/// All that an engine keeps of a graph and its programs.
struct Executable {
  std::vector<Codelet> codelets;
  std::vector<Step> steps;
  std::vector<Instructions> programs;

  /// Variables that are never live together share one of the host's buffers.
  std::vector<std::size_t> buffer_sizes;
  std::vector<std::uint32_t> buffer_of_variable;
  std::vector<InitialValue> initial_values;
  std::vector<Stream> streams;
  std::map<std::string, Region> host_writes;
  std::map<std::string, Region> host_reads;

  /// The target and the figures for memory.
  isobatch::device::Profile footprint;
};

/// Checks everything but whether the tiles' memory suffices.
[[nodiscard]] Executable compile(const GraphState& graph, ArrayRef<program::Program> programs);

/// For example "vertex 3 (Sum) of compute set 'cs' on tile 2".
[[nodiscard]] inline std::string vertex_text(const PlacedVertex& vertex, const Codelet& codelet,
                                             const std::string& compute_set) {
  return message("vertex ", vertex.id, " (", codelet.name, ") of ", quote(compute_set),
                 vertex.tile == kUnmapped ? "" : message(" on tile ", vertex.tile));
}

}  // namespace poplar::detail

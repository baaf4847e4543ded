#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "../codelets/source.hpp"
#include "poplar/Graph.hpp"
#include "tile_map.hpp"
#include "values.hpp"

namespace poplar::detail {

struct Variable {
  std::string name;
  Type type;
  std::uint32_t size = 0;
  bool is_constant = false;
  TileMap tiles;
};

/// A tensor, resolved.
struct Region {
  Type type;
  Blocks blocks;

  [[nodiscard]] std::size_t bytes() const { return count_elements(blocks) * size_of(type); }
};

struct InitialValue {
  Region region;
  /// For all elements, or for one that is repeated.
  Bytes bytes;
};

/// One call of `connect`, `setInitialValue` or `setFieldSize`.
struct FieldSetting {
  enum class Kind : std::uint8_t { Tensor, Number, Numbers, Size };
  static constexpr std::uint32_t kWhole = UINT32_MAX;

  std::uint32_t name = 0;
  std::uint32_t entry = kWhole;
  Kind kind = Kind::Size;
  TypeCode type = TypeCode::Unsupported;
  std::uint32_t rank = 0;
  /// A tensor's first extent.
  std::uint32_t rows = 0;
  /// The elements, numbers or entries.
  std::uint32_t size = 0;
  /// A tensor's place in `GraphState::blocks`, or that of the numbers in `GraphState::numbers`.
  std::size_t first = 0;
  std::uint32_t num_blocks = 0;
};

struct VertexRecord {
  std::uint32_t class_name = 0;
  std::uint32_t tile = kUnmapped;
  std::optional<std::uint64_t> cycles{};
  std::uint64_t flops = 0;
  std::vector<FieldSetting> settings{};
};

struct ComputeSetRecord {
  std::string name;
  std::vector<std::uint32_t> vertices;
};

struct Stream {
  std::string handle;
  Type type;
  std::size_t size = 0;
  bool is_to_host = false;

  [[nodiscard]] std::size_t bytes() const { return size * size_of(type); }
};

/// Numbers each distinct name.
class Names {
 public:
  std::uint32_t number_of(const std::string& name) {
    const auto [found, is_new] = numbers_.try_emplace(name, names_.size());
    if (is_new) names_.push_back(name);
    return found->second;
  }
  [[nodiscard]] const std::string& operator[](std::uint32_t number) const { return names_[number]; }
  [[nodiscard]] std::size_t size() const { return names_.size(); }

 private:
  std::unordered_map<std::string, std::uint32_t> numbers_;
  std::vector<std::string> names_;
};

/// All that a `Graph` was told.
struct GraphState {
  std::uint32_t id = 0;
  Target target;
  std::vector<Variable> variables;
  std::vector<InitialValue> initial_values;
  /// Where `VariableMappingMethod::LINEAR` goes on.
  unsigned next_tile = 0;

  std::vector<CodeletSource> sources;
  std::vector<void (*)(CodeletSink&)> built_in;
  Names class_names;
  Names field_names;
  std::vector<ComputeSetRecord> compute_sets;
  std::vector<VertexRecord> vertices;
  Blocks blocks;
  Bytes numbers;

  std::vector<Stream> streams;
  std::map<std::string, Region> host_writes;
  std::map<std::string, Region> host_reads;

  /// These throw if the argument is of another graph.
  void check_owner(std::uint32_t graph, std::string_view what) const;
  [[nodiscard]] Region region_of(const Tensor& tensor) const;
  /// Also throws if the tensor has constants or aliases; `writer` is what would write them.
  [[nodiscard]] Region writable_region_of(const Tensor& tensor, std::string_view writer) const;

  /// For example "tensor 'x'".
  [[nodiscard]] std::string tensor_text(std::uint32_t variable) const;
  /// Calls `visit(tile, count)` for the elements, in order.
  template <typename Visit>
  void walk(BlockSpan elements, const Visit& visit) const {
    for (const Block& block : elements) variables[block.variable].tiles.walk(block, visit);
  }
};

}  // namespace poplar::detail

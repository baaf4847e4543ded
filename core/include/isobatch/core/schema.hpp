#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "isobatch/core/array.hpp"

namespace isobatch {

enum class DimensionKind : std::uint8_t {
  Nodes,    ///< One node type.
  Edges,    ///< One edge type.
  Own,      ///< A length of a field's own, such as the faces of a mesh.
  Graphs,   ///< The same number of rows in every graph, such as a label.
  Counter,  ///< A range of ids that no field has rows for, such as clusters. It has no budget.
};

/// Something that each graph has a number of.
struct Dimension {
  /// Reads as a plural in messages: "nodes", "'paper' nodes".
  std::string name;
  DimensionKind kind = DimensionKind::Nodes;
  /// For `Graphs` only.
  std::int64_t rows_per_graph = 1;

  [[nodiscard]] bool has_budget() const { return kind <= DimensionKind::Own; }
};

struct Field {
  std::string name;
  ValueType type;
  /// The dimension that gives the number of rows.
  int level = 0;
  /// The dimensions that the values index, and so are offset by in a batch: none, one for all
  /// values, or one for each element of a row across the planes (source and destination, say).
  std::vector<int> offset_by{};
  /// Whether an integer outside its graph's range is an error.
  bool check_range = true;
  /// Replaces the budget's pad value. Offset fields have none: they point at padding.
  std::optional<Scalar> fill{};
  /// In place of `fill`: the elements of one padding row, in row-major order. At the level of a
  /// `Graphs` dimension, those of all rows of one graph. Nodes may have two rows, which alternate.
  std::vector<Scalar> fill_values{};
  /// A negative value that names no row. It is neither checked nor offset, and padding holds it.
  std::optional<std::int64_t> ignore_index{};

  [[nodiscard]] bool is_offset() const { return !offset_by.empty(); }
  /// The dimension indexed by the `lane`th element of a row, counted across the planes.
  [[nodiscard]] int target(std::int64_t lane) const {
    return offset_by[offset_by.size() == 1 ? 0 : lane];
  }
};

/// The dimensions and fields that all graphs of a table share.
class Schema {
 public:
  /// Both return the new entry's position.
  int add(Dimension dimension);
  int add(Field field);

  [[nodiscard]] const std::vector<Dimension>& dimensions() const { return dimensions_; }
  [[nodiscard]] const std::vector<Field>& fields() const { return fields_; }
  [[nodiscard]] int num_dimensions() const { return static_cast<int>(dimensions_.size()); }
  [[nodiscard]] int num_fields() const { return static_cast<int>(fields_.size()); }

  /// Whether a loader holds a slot of this dimension back, for padding to point at.
  [[nodiscard]] bool needs_spare(int dimension) const;
  /// The dimension that the first offset field of this level points into, such as the source
  /// nodes of an edge type.
  [[nodiscard]] std::optional<int> anchor(int dimension) const;

 private:
  std::vector<Dimension> dimensions_;
  std::vector<Field> fields_;
  // These keep the work linear in the number of types.
  std::set<std::string> names_;
  std::set<int> indexed_;
  std::map<int, int> anchors_;
};

}  // namespace isobatch

#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "isobatch/core/table.hpp"

namespace isobatch {

/// The most slots that a batch may have in one dimension.
inline constexpr std::int64_t kMaxSlots = (std::int64_t{1} << 31) - 1;

/// The slots of a fixed-size batch, padding included, and the values that padding takes.
struct FixedSizeOptions {
  /// By the name of each node, edge and own-length dimension.
  std::map<std::string, std::int64_t> slots;
  /// At most `num_graphs - 1` are real.
  std::int64_t num_graphs = 2;
  Scalar node_pad_value = std::int64_t{0};
  Scalar edge_pad_value = std::int64_t{0};
  Scalar graph_pad_value = std::int64_t{0};
  /// Two nodes are held back, and a padding edge joins two spare nodes and is no self-loop. With
  /// `Field::fill_values` for two rows of the positions, it then has a length.
  bool pairs_spare_nodes = false;

  /// Room for any `batch_size - 1` graphs of the table, and one spare slot.
  static FixedSizeOptions from_table(const GraphTable& table, std::int64_t batch_size);
};

/// Options checked against a schema, and indexed like its dimensions and fields.
class Budget {
 public:
  /// Throws if a dimension has no budget, if a dtype cannot hold its pad value or its indices,
  /// or if one batch would take more than half of the memory.
  Budget(const Schema& schema, const FixedSizeOptions& options);

  [[nodiscard]] std::int64_t num_graphs() const { return num_graphs_; }
  [[nodiscard]] bool pairs_spare_nodes() const { return pairs_spare_nodes_; }
  /// Zero for a counter.
  [[nodiscard]] std::int64_t slots(int dimension) const { return slots_[dimension]; }
  /// The slots that real graphs may take.
  [[nodiscard]] std::int64_t capacity(int dimension) const { return capacity_[dimension]; }
  [[nodiscard]] const ElementBytes& fill(int field) const { return fills_[field]; }
  /// Writes padding rows of one plane of a field over `out`.
  void pad(int field, std::int64_t plane, std::span<std::byte> out) const;

 private:
  void check_memory(const Schema& schema) const;
  void check_index_range(const Schema& schema, const Field& field) const;

  std::int64_t num_graphs_;
  bool pairs_spare_nodes_;
  std::vector<std::int64_t> slots_;
  std::vector<std::int64_t> capacity_;
  std::vector<ElementBytes> fills_;
  /// By field: the bytes that its padding repeats, for each plane or for all.
  std::vector<std::vector<std::vector<std::byte>>> patterns_;
};

}  // namespace isobatch

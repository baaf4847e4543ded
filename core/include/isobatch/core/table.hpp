#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "isobatch/core/column.hpp"
#include "isobatch/core/schema.hpp"

namespace isobatch {

/// Graphs as columns under one schema. Indices in the columns are local to their graph.
class GraphTable {
 public:
  /// Takes sizes for each dimension and a column for each field, and checks that they agree.
  /// `ids` are the numbers by which errors name the graphs; the default is their positions.
  GraphTable(std::shared_ptr<const Schema> schema, std::int64_t num_graphs,
             std::vector<Offsets> sizes, std::vector<Column> columns,
             std::vector<std::int64_t> ids = {});

  [[nodiscard]] const std::shared_ptr<const Schema>& schema() const { return schema_; }
  [[nodiscard]] std::int64_t num_graphs() const { return num_graphs_; }
  [[nodiscard]] const Offsets& sizes(int dimension) const { return sizes_[dimension]; }
  [[nodiscard]] const Column& column(int field) const { return columns_[field]; }
  /// Empty if the graphs are named by their positions.
  [[nodiscard]] const std::vector<std::int64_t>& ids() const { return ids_; }
  [[nodiscard]] std::int64_t id(std::int64_t graph) const {
    return ids_.empty() ? graph : ids_[graph];
  }
  [[nodiscard]] std::int64_t num_bytes() const;

 private:
  void check_count(int dimension) const;
  void check_rows_per_graph(int dimension) const;
  void check_column(int field) const;

  std::shared_ptr<const Schema> schema_;
  std::int64_t num_graphs_;
  std::vector<Offsets> sizes_;
  std::vector<Column> columns_;
  std::vector<std::int64_t> ids_;
};

}  // namespace isobatch

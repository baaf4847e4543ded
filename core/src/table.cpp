#include "isobatch/core/table.hpp"

#include <utility>

namespace isobatch {

GraphTable::GraphTable(std::shared_ptr<const Schema> schema, std::int64_t num_graphs,
                       std::vector<Offsets> sizes, std::vector<Column> columns,
                       std::vector<std::int64_t> ids)
    : schema_(std::move(schema)),
      num_graphs_(num_graphs),
      sizes_(std::move(sizes)),
      columns_(std::move(columns)),
      ids_(std::move(ids)) {
  if (!schema_) fail("a table needs a schema");
  if (std::ssize(sizes_) != schema_->num_dimensions() ||
      std::ssize(columns_) != schema_->num_fields()) {
    fail("the schema has ", schema_->num_dimensions(), " dimensions and ", schema_->num_fields(),
         " fields, but the table was given ", sizes_.size(), " and ", columns_.size());
  }
  if (!ids_.empty() && std::ssize(ids_) != num_graphs_) {
    fail(ids_.size(), " ids cannot name ", num_graphs_, " graphs");
  }
  for (int field = 0; field < schema_->num_fields(); ++field) check_column(field);
  check_sizes();
}

void GraphTable::check_sizes() const {
  for (int d = 0; d < schema_->num_dimensions(); ++d) {
    const Dimension& dimension = schema_->dimensions()[d];
    if (sizes_[d].num_graphs() != num_graphs_) {
      fail("the table has ", num_graphs_, " graphs, but ", sizes_[d].num_graphs(), " counts of ",
           dimension.name);
    }
    if (dimension.kind != DimensionKind::Graphs) continue;
    const auto expected = Offsets::uniform(num_graphs_, dimension.rows_per_graph);
    if (const auto graph = sizes_[d].first_difference(expected)) {
      fail<InvalidGraphError>("graph ", id(*graph), " has ", sizes_[d].size(*graph), " ",
                              dimension.name, ", not ", dimension.rows_per_graph);
    }
  }
}

void GraphTable::check_column(int field) const {
  const Field& spec = schema_->fields()[field];
  const Column& column = columns_[field];
  if (column.type() != spec.type) {
    fail<InvalidGraphError>("'", spec.name, "' is ", to_string(column.type()),
                            ", but the schema says ", to_string(spec.type));
  }
  if (column.offsets().num_graphs() != num_graphs_) {
    fail<InvalidGraphError>("'", spec.name, "' covers ", column.offsets().num_graphs(),
                            " graphs, but the table has ", num_graphs_);
  }
  if (const auto graph = column.offsets().first_difference(sizes_[spec.level])) {
    fail<InvalidGraphError>("graph ", id(*graph), ": '", spec.name, "' has ",
                            column.offsets().size(*graph), " rows, but the graph has ",
                            sizes_[spec.level].size(*graph), " ",
                            schema_->dimensions()[spec.level].name,
                            "; if it has a length of its own, use Field(level=\"own\")");
  }
}

std::int64_t GraphTable::num_bytes() const {
  std::int64_t bytes = 0;
  for (const Column& column : columns_) bytes += column.num_bytes();
  return bytes;
}

}  // namespace isobatch

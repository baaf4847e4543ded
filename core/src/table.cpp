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
  for (int d = 0; d < schema_->num_dimensions(); ++d) check_count(d);
  for (int field = 0; field < schema_->num_fields(); ++field) check_column(field);
  for (int d = 0; d < schema_->num_dimensions(); ++d) check_rows_per_graph(d);
}

void GraphTable::check_count(int dimension) const {
  if (sizes_[dimension].num_graphs() != num_graphs_) {
    fail("the table has ", num_graphs_, " graphs, but ", sizes_[dimension].num_graphs(),
         " counts of ", schema_->dimensions()[dimension].name);
  }
}

void GraphTable::check_rows_per_graph(int dimension) const {
  const Dimension& spec = schema_->dimensions()[dimension];
  if (spec.kind != DimensionKind::Graphs) return;
  const Offsets& sizes = sizes_[dimension];
  if (const auto graph =
          sizes.first_difference(Offsets::uniform(num_graphs_, spec.rows_per_graph))) {
    fail<InvalidGraphError>("graph ", id(*graph), " has ", sizes.size(*graph), " ", spec.name,
                            ", not ", spec.rows_per_graph);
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
  const Dimension& level = schema_->dimensions()[spec.level];
  const bool per_graph = level.kind == DimensionKind::Graphs;
  const Offsets expected =
      per_graph ? Offsets::uniform(num_graphs_, level.rows_per_graph) : sizes_[spec.level];
  if (const auto graph = column.offsets().first_difference(expected)) {
    fail<InvalidGraphError>(
        "graph ", id(*graph), ": '", spec.name, "' has ", column.offsets().size(*graph),
        " rows, but ",
        per_graph ? message("the schema has ", level.rows_per_graph, " for each graph")
                  : message("the graph has ", expected.size(*graph), " ", level.name),
        ". If the field is right and its level is wrong, set that with Field(level=...)");
  }
}

std::int64_t GraphTable::num_bytes() const {
  std::int64_t bytes = 0;
  for (const Column& column : columns_) bytes += column.num_bytes();
  return bytes;
}

}  // namespace isobatch

#include <pybind11/native_enum.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "isobatch/core/options.hpp"
#include "python_support.hpp"
#include "value_type.hpp"

namespace isobatch::python {

using namespace py::literals;

void bind_tables(py::module_& module) {
  py::native_enum<DimensionKind>(module, "DimensionKind", "enum.Enum")
      .value("Nodes", DimensionKind::Nodes)
      .value("Edges", DimensionKind::Edges)
      .value("Own", DimensionKind::Own)
      .value("Graphs", DimensionKind::Graphs)
      .value("Counter", DimensionKind::Counter)
      .finalize();
  py::class_<Dimension>(module, "Dimension")
      .def(py::init<std::string, DimensionKind, std::int64_t>(), "name"_a, "kind"_a,
           "rows_per_graph"_a);
  py::class_<Field>(module, "Field")
      .def(py::init<std::string, ValueType, int, std::vector<int>, bool, std::optional<Scalar>,
                    std::vector<Scalar>, std::optional<std::int64_t>>(),
           "name"_a, "type"_a, "level"_a, "offset_by"_a, "check_range"_a, "fill"_a,
           "fill_values"_a = py::tuple(), "ignore_index"_a = py::none());

  // Built in one call, so that it cannot change under the tables that share it.
  py::class_<Schema, std::shared_ptr<Schema>>(module, "Schema")
      .def(py::init([](const std::vector<Dimension>& dimensions, const std::vector<Field>& fields) {
        auto schema = std::make_shared<Schema>();
        for (const Dimension& dimension : dimensions) schema->add(dimension);
        for (const Field& field : fields) schema->add(field);
        return schema;
      }));

  py::class_<GraphTable>(module, "Table")
      .def(py::init([](std::shared_ptr<Schema> schema, std::int64_t num_graphs,
                       std::vector<Offsets> sizes, std::vector<Column> columns,
                       std::vector<std::int64_t> ids) {
        return GraphTable(std::move(schema), num_graphs, std::move(sizes), std::move(columns),
                          std::move(ids));
      }));

  py::class_<FixedSizeOptions>(module, "Options")
      .def(py::init<std::map<std::string, std::int64_t>, std::int64_t, Scalar, Scalar, Scalar,
                    bool>(),
           "slots"_a, "num_graphs"_a, "node_pad_value"_a, "edge_pad_value"_a, "graph_pad_value"_a,
           "pairs_spare_nodes"_a = false)
      .def_readonly("slots", &FixedSizeOptions::slots)
      .def_readonly("num_graphs", &FixedSizeOptions::num_graphs)
      .def("capacities", [](const FixedSizeOptions& self, const Schema& schema) {
        const Budget budget(schema, self);
        std::vector<std::int64_t> capacities(schema.num_dimensions());
        for (int d = 0; d < schema.num_dimensions(); ++d) capacities[d] = budget.capacity(d);
        return capacities;
      });
}

}  // namespace isobatch::python

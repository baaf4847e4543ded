#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "column_reader.hpp"
#include "numpy_bridge.hpp"
#include "python_support.hpp"
#include "storage_pin.hpp"
#include "value_type.hpp"

namespace isobatch::python {
namespace {

using namespace py::literals;

IndexArray sizes_of(const Offsets& offsets) {
  IndexArray sizes(offsets.num_graphs());
  std::int64_t* out = sizes.mutable_data();
  for (std::int64_t graph = 0; graph < offsets.num_graphs(); ++graph)
    out[graph] = offsets.size(graph);
  return sizes;
}

void bind_offsets(py::module_& module) {
  const auto from_sizes = [](const IndexArray& sizes) {
    return Offsets::from_sizes(as_span(sizes));
  };
  py::class_<Offsets>(module, "Offsets")
      .def_static("from_sizes", from_sizes)
      .def_static("uniform", &Offsets::uniform)
      .def_static(
          "view",
          [](const IndexArray& bounds) { return Offsets::view(as_span(bounds), own(bounds)); })
      .def_static("concat",
                  [](const std::vector<Offsets>& parts) { return Offsets::concat(parts); })
      .def("__len__", &Offsets::num_graphs)
      .def_property_readonly("total", &Offsets::total)
      .def_property_readonly("largest", &Offsets::largest)
      .def("sizes", sizes_of)
      .def("take",
           [](const Offsets& self, const IndexArray& graphs) { return self.take(as_span(graphs)); })
      .def("slice", &Offsets::slice)
      .def("first_difference", &Offsets::first_difference)
      .def(py::pickle(&sizes_of, from_sizes));
}

// The bytes travel as a NumPy array, which pickle's protocol 5 passes on without a copy.
py::tuple column_state(const Column& column) {
  const auto array = std::make_shared<Array>(column.to_array());
  const py::capsule owner(new Owner(array),
                          [](void* pointer) { delete static_cast<Owner*>(pointer); });
  const py::array_t<std::uint8_t> bytes(column.num_bytes(),
                                        reinterpret_cast<std::uint8_t*>(array->data.get()), owner);
  return py::make_tuple(column.type(), column.offsets(), bytes);
}

using ByteArray = py::array_t<std::uint8_t, py::array::c_style>;

Column column_from_bytes(ValueType type, Offsets offsets, const ByteArray& bytes) {
  return Column::contiguous(std::move(type), std::move(offsets),
                            std::as_bytes(std::span(bytes.data(), bytes.size())), own(bytes));
}

Column column_from_state(const py::tuple& state) {
  return column_from_bytes(state[0].cast<ValueType>(), state[1].cast<Offsets>(),
                           state[2].cast<ByteArray>());
}

void bind_column(py::module_& module) {
  py::class_<Column>(module, "Column")
      .def_static("empty",
                  [](ValueType type, std::int64_t num_graphs) {
                    return Column::flat(std::move(type), Offsets::uniform(num_graphs, 0), {}, 0,
                                        {});
                  })
      .def_static("from_bytes", column_from_bytes)
      .def_static("concat", [](const std::vector<Column>& parts) { return Column::concat(parts); })
      .def_property_readonly("type", &Column::type)
      .def_property_readonly("offsets", [](const Column& self) { return self.offsets(); })
      .def_property_readonly("num_bytes", &Column::num_bytes)
      .def("implied_sizes", &Column::implied_sizes)
      .def("take",
           [](const Column& self, const IndexArray& graphs) { return self.take(as_span(graphs)); })
      .def("slice", &Column::slice)
      .def("to_numpy", [](const Column& self) { return to_numpy(self.to_array()); })
      .def("compact", &Column::compact)
      .def(py::pickle(&column_state, &column_from_state));
}

}  // namespace

void bind_columns(py::module_& module) {
  bind_offsets(module);
  bind_column(module);
  module.def("attribute_of", attribute_of);
  module.def("still_hold", still_hold);
  module.def("transpose", transpose);
  py::class_<StoragePinner>(module, "StoragePinner")
      .def(py::init<std::string>())
      .def_property_readonly("is_available", &StoragePinner::is_available)
      .def("pin", &StoragePinner::pin);
  py::class_<TensorBridge>(module, "TensorBridge")
      .def(py::init<py::object, py::object, py::object, py::object>(), "sample"_a, "to_dlpack"_a,
           "from_dlpack"_a, "exchange_api"_a)
      .def("read_pieces", read_pieces)
      .def("read_flat", read_flat)
      .def("to_tensor", [](const TensorBridge& self, const Column& column) {
        return self.wrap(column.to_array());
      });
}

}  // namespace isobatch::python

#include <string_view>

#include "isobatch/core/machine.hpp"
#include "isobatch/core/parallel.hpp"
#include "python_support.hpp"

namespace py = pybind11;

PYBIND11_MODULE(_native, module) {
  using namespace isobatch;
  using namespace isobatch::python;

  const auto publish = [](const py::object& error, const char* doc) {
    error.attr("__module__") = "isobatch";
    error.attr("__doc__") = doc;
  };
  publish(py::register_exception<InvalidGraphError>(module, "InvalidGraphError", PyExc_ValueError),
          "A graph contradicts its own sizes, or the other graphs.");
  publish(py::register_exception<OverSizeError>(module, "OverSizeError", PyExc_RuntimeError),
          "A graph or a batch does not fit the budget.");
  publish(py::register_exception<InvalidTableError>(module, "InvalidTableError", PyExc_ValueError),
          "A table on disk is damaged, or newer than this isobatch.");

  module.attr("version") = ISOBATCH_VERSION;
  module.def("set_num_threads", set_num_threads);
  module.def("num_threads", num_threads);
  module.def("supported_isas", [] {
    std::vector<std::string_view> names;
    for (const Isa isa : supported_isas()) names.push_back(name_of(isa));
    return names;
  });
  module.def("tbb_version", tbb_version);
  module.def("active_isa", [] { return name_of(active_isa()); });
  module.def("set_active_isa", [](std::string_view name) {
    for (const Isa isa : supported_isas()) {
      if (name_of(isa) != name) continue;
      set_active_isa(isa);
      return;
    }
    fail("this CPU does not run ", name);
  });

  bind_columns(module);
  bind_tables(module);
  bind_storage(module);
  bind_packing(module);
  bind_transforms(module);
  bind_collation(module);
  bind_sampling(module);
  bind_ops(module);
}

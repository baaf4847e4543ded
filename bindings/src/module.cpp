#include <string_view>

#include "isobatch/core/machine.hpp"
#include "isobatch/core/parallel.hpp"
#include "python_support.hpp"

namespace {

namespace py = pybind11;

/// Whether each dictionary or list holds the very objects that its entry of `contents` lists.
bool still_hold(const py::list& containers, const py::list& contents) {
  if (containers.size() != contents.size()) return false;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(containers.ptr()); ++i) {
    PyObject* const container = PyList_GET_ITEM(containers.ptr(), i);
    PyObject* const known = PyList_GET_ITEM(contents.ptr(), i);
    const bool is_dict = PyDict_Check(container);
    const Py_ssize_t size = is_dict ? PyDict_GET_SIZE(container) : PyList_Size(container);
    if (size != PyList_Size(known)) return false;
    for (Py_ssize_t n = 0, cursor = 0; n < size; ++n) {
      PyObject* value = is_dict ? nullptr : PyList_GET_ITEM(container, n);
      if (is_dict) PyDict_Next(container, &cursor, nullptr, &value);
      if (value != PyList_GET_ITEM(known, n)) return false;
    }
  }
  return true;
}

}  // namespace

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
  module.def("still_hold", still_hold);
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

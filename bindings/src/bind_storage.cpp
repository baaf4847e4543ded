#include <pybind11/stl/filesystem.h>

#include <exception>
#include <filesystem>

#include "isobatch/core/stored_table.hpp"
#include "named_tuple.hpp"
#include "python_support.hpp"

namespace isobatch::python {
namespace {

const NamedTuple<4>& mapped_table() {
  static const NamedTuple<4> type("isobatch._native.MappedTable",
                                  {"manifest", "sizes", "columns", "objects"});
  return type;
}

py::object open_for_python(const std::filesystem::path& folder) {
  const StoredTable stored = without_gil([&] { return open_table(folder); });
  const Schema& schema = *stored.table.schema();
  py::list sizes;
  py::list columns;
  py::list objects;
  for (int d = 0; d < schema.num_dimensions(); ++d) sizes.append(Offsets(stored.table.sizes(d)));
  for (int f = 0; f < schema.num_fields(); ++f) columns.append(Column(stored.table.column(f)));
  for (const ObjectField& field : stored.objects) objects.append(Column(field.texts));
  return mapped_table()(py::bytes(stored.manifest), sizes, columns, objects);
}

// A message may quote a path or a damaged file, and neither need be UTF-8.
// NOLINTNEXTLINE(performance-unnecessary-value-param): pybind11 fixes the signature.
void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const InvalidTableError& error) {
    py::set_error(py::module_::import("isobatch._native").attr("InvalidTableError"),
                  py::bytes(error.what()).attr("decode")("utf-8", "backslashreplace"));
  } catch (const std::filesystem::filesystem_error& error) {
    const py::str path(py::cast(error.path1()));
    py::set_error(PyExc_OSError,
                  py::make_tuple(error.code().value(), error.code().message(), path));
  }
}

}  // namespace

void bind_storage(py::module_& module) {
  py::register_local_exception_translator(translate);
  module.attr("MappedTable") = mapped_table().type();
  module.def("open_table", open_for_python);
}

}  // namespace isobatch::python

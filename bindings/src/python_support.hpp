#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "isobatch/core/error.hpp"
#include "isobatch/core/offsets.hpp"
#include "isobatch/loaders/batch.hpp"

namespace isobatch::python {

namespace py = pybind11;

using IndexArray = py::array_t<std::int64_t, py::array::c_style>;

inline std::span<const std::int64_t> as_span(const IndexArray& array) {
  if (array.ndim() != 1)
    fail("expected a one-dimensional array, not ", array.ndim(), " dimensions");
  return {array.data(), static_cast<std::size_t>(array.size())};
}

/// A read-only array over memory that `owner` keeps alive.
inline IndexArray as_array(std::span<const std::int64_t> values, const py::handle& owner) {
  IndexArray array(std::ssize(values), values.data(), owner);
  py::detail::array_proxy(array.ptr())->flags &= ~py::detail::npy_api::NPY_ARRAY_WRITEABLE_;
  return array;
}

/// Lets native code keep a Python object alive.
inline Owner own(py::object object) {
  return {object.release().ptr(), [](PyObject* pointer) {
            const PyGILState_STATE state = PyGILState_Ensure();
            Py_DECREF(pointer);
            PyGILState_Release(state);
          }};
}

using WantedOutputs = std::vector<std::pair<Output::Kind, int>>;

inline std::vector<Output> outputs_of(const WantedOutputs& wanted) {
  std::vector<Output> outputs;
  outputs.reserve(wanted.size());
  for (const auto& [kind, index] : wanted) outputs.push_back({kind, index});
  return outputs;
}

template <typename Work>
auto without_gil(const Work& work) {
  const py::gil_scoped_release released;
  return work();
}

void bind_columns(py::module_& module);
void bind_tables(py::module_& module);
void bind_storage(py::module_& module);
void bind_packing(py::module_& module);
void bind_transforms(py::module_& module);
void bind_collation(py::module_& module);
void bind_sampling(py::module_& module);
void bind_ops(py::module_& module);

}  // namespace isobatch::python

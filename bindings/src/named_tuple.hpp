#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "python_support.hpp"

namespace isobatch::python {

/// A Python type like `os.stat_result`: its `N` values have names, and cost no more than a tuple's.
template <std::size_t N>
class NamedTuple {
 public:
  /// The type keeps these strings, so they must be literals.
  NamedTuple(const char* name, const std::array<const char*, N>& names) {
    std::array<PyStructSequence_Field, N + 1> fields{};
    for (std::size_t i = 0; i < N; ++i) fields[i].name = names[i];
    PyStructSequence_Desc description{name, nullptr, fields.data(), N};
    type_ = PyStructSequence_NewType(&description);
    if (type_ == nullptr) throw py::error_already_set();
  }

  [[nodiscard]] py::handle type() const { return reinterpret_cast<PyObject*>(type_); }

  template <typename... Values>
    requires(sizeof...(Values) == N)
  py::object operator()(Values&&... values) const {
    const py::tuple plain = py::make_tuple(std::forward<Values>(values)...);
    auto named = py::reinterpret_steal<py::object>(PyStructSequence_New(type_));
    if (!named) throw py::error_already_set();
    for (std::size_t i = 0; i < N; ++i) {
      PyStructSequence_SetItem(named.ptr(), static_cast<Py_ssize_t>(i),
                               py::object(plain[i]).release().ptr());
    }
    return named;
  }

 private:
  PyTypeObject* type_;  // It lives as long as the interpreter.
};

}  // namespace isobatch::python

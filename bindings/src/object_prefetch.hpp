#pragma once

#include <cstddef>
#include <optional>

#include "python_support.hpp"

// Reading shuffled graphs is a chain of cache misses from one Python object to the next. These
// start the loads early. They are hints only: no result depends on them.
namespace isobatch::python {

inline constexpr std::size_t kCacheLine = 64;

inline void prefetch_lines(const void* address, std::size_t lines) {
  for (std::size_t line = 0; line < lines; ++line) {
    __builtin_prefetch(static_cast<const char*>(address) + (line * kCacheLine));
  }
}

/// The entry at `index`, or null past the end.
inline PyObject* item_or_null(const py::list& list, Py_ssize_t index) {
  return index >= 0 && index < PyList_GET_SIZE(list.ptr()) ? PyList_GET_ITEM(list.ptr(), index)
                                                           : nullptr;
}

inline void prefetch_object(PyObject* object) {
  // The collector's header and the pointer to `__dict__` lie before the object.
  if (object != nullptr)
    prefetch_lines(reinterpret_cast<const char*>(object) - (kCacheLine / 2), 2);
}

inline void prefetch_entries(PyObject* object) {
  if (object == nullptr || !PyDict_CheckExact(object)) return;
  const auto* dict = reinterpret_cast<PyDictObject*>(object);
  prefetch_lines(dict->ma_keys, 3);
  if (dict->ma_values != nullptr) prefetch_lines(dict->ma_values, 1);
}

/// Follows a `torch.Tensor` to its C++ object and on to its storage. Where those pointers lie is
/// found on a sample, whose addresses PyTorch tells; if it is not, this does nothing.
class TensorPrefetcher {
 public:
  explicit TensorPrefetcher(const py::object& sample);

  /// Call it for each index in turn, from `-kLead`.
  void ahead_of(const py::list& tensors, Py_ssize_t index) const;

  static constexpr Py_ssize_t kLead = 12;

 private:
  [[nodiscard]] const void* implementation(PyObject* object) const;

  PyTypeObject* type_;
  std::optional<std::size_t> implementation_word_;
  std::optional<std::size_t> storage_word_;
};

}  // namespace isobatch::python

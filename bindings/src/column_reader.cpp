#include "column_reader.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace isobatch::python {
namespace {

constexpr Py_ssize_t kLead = 12;

void prefetch_dicts_ahead_of(const py::list& dicts, Py_ssize_t index) {
  prefetch_object(item_or_null(dicts, index + kLead));
  prefetch_entries(item_or_null(dicts, index + (kLead / 2)));
}

/// The axes [0, before_end) come before the rows and [after_begin, rank) after them.
struct Split {
  int before_end;
  int after_begin;

  [[nodiscard]] bool stacks() const { return before_end == after_begin; }
};

std::optional<Split> split_at(std::optional<int> axis, int rank) {
  if (!axis) return Split{0, 0};
  const int index = *axis < 0 ? *axis + rank : *axis;
  if (index < 0 || index >= rank) return std::nullopt;
  return Split{index, index + 1};
}

ValueType type_of(const TensorView& view, Split split) {
  const auto* shape = view.shape.data();
  return {view.dtype,
          {shape, shape + split.before_end},
          {shape + split.after_begin, shape + view.rank}};
}

bool has_type(const TensorView& view, Split split, const ValueType& type) {
  return view.dtype == type.dtype && view.rank == split.after_begin + std::ssize(type.after) &&
         std::equal(type.before.begin(), type.before.end(), view.shape.begin()) &&
         std::equal(type.after.begin(), type.after.end(), view.shape.begin() + split.after_begin);
}

/// The one stride that steps through the axes [begin, end) in row-major order, if there is one.
std::optional<std::int64_t> merged_stride(const TensorView& view, int begin, int end) {
  std::int64_t stride = 1;
  std::int64_t elements = 1;
  for (int axis = end - 1; axis >= begin; --axis) {
    if (view.shape[axis] == 1) continue;
    if (elements == 1) stride = view.strides[axis];
    if (view.strides[axis] != stride * elements) return std::nullopt;
    elements *= view.shape[axis];
  }
  return stride;
}

std::optional<Piece> piece_of(const TensorView& view, Split split, std::int64_t row_bytes) {
  const auto* shape = view.shape.data();
  if (std::find(shape, shape + view.rank, 0) != shape + view.rank) return Piece{};
  const auto plane_stride = merged_stride(view, 0, split.before_end);
  if (!plane_stride || merged_stride(view, split.after_begin, view.rank) != 1) return std::nullopt;
  const std::int64_t size = item_size(view.dtype);
  return Piece{view.data, *plane_stride * size,
               split.stacks() ? row_bytes : view.strides[split.before_end] * size};
}

bool is_same_key(PyObject* key, PyObject* expected) {
  return key == expected || (PyUnicode_CheckExact(key) && PyUnicode_CheckExact(expected) &&
                             PyUnicode_Compare(key, expected) == 0);
}

}  // namespace

py::list attribute_of(const py::list& objects, const py::str& name) {
  const auto count = static_cast<Py_ssize_t>(objects.size());
  const py::list dicts(count);
  for (Py_ssize_t i = -kLead; i < count; ++i) {
    prefetch_object(item_or_null(objects, i + kLead));
    if (i < 0) continue;
    PyObject* dict = PyObject_GenericGetDict(PyList_GET_ITEM(objects.ptr(), i), nullptr);
    if (dict == nullptr) throw py::error_already_set();
    PyList_SET_ITEM(dicts.ptr(), i, dict);
  }
  const py::list values(count);
  for (Py_ssize_t i = -kLead; i < count; ++i) {
    prefetch_dicts_ahead_of(dicts, i);
    if (i < 0) continue;
    PyObject* value = Py_XNewRef(PyDict_GetItem(PyList_GET_ITEM(dicts.ptr(), i), name.ptr()));
    if (value == nullptr) value = py::getattr(objects[i], name).release().ptr();
    PyList_SET_ITEM(values.ptr(), i, value);
  }
  return values;
}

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

std::optional<py::dict> transpose(const py::list& mappings) {
  const auto count = static_cast<Py_ssize_t>(mappings.size());
  if (count == 0 || !PyDict_CheckExact(PyList_GET_ITEM(mappings.ptr(), 0))) return std::nullopt;
  py::dict columns;
  std::vector<std::pair<PyObject*, PyObject*>> lists;
  for (const auto& [key, unused] : py::dict(mappings[0])) {
    const py::list list(count);
    columns[key] = list;
    lists.emplace_back(key.ptr(), list.ptr());
  }
  for (Py_ssize_t graph = -kLead; graph < count; ++graph) {
    prefetch_dicts_ahead_of(mappings, graph);
    if (graph < 0) continue;
    PyObject* mapping = PyList_GET_ITEM(mappings.ptr(), graph);
    if (!PyDict_CheckExact(mapping) || PyDict_GET_SIZE(mapping) != std::ssize(lists)) {
      return std::nullopt;
    }
    Py_ssize_t position = 0;
    for (const auto& [expected, list] : lists) {
      PyObject* key = nullptr;
      PyObject* value = nullptr;
      PyDict_Next(mapping, &position, &key, &value);
      if (!is_same_key(key, expected) || value == Py_None) return std::nullopt;
      PyList_SET_ITEM(list, graph, Py_NewRef(value));
    }
  }
  return columns;
}

std::optional<Column> read_pieces(const TensorBridge& bridge, const py::list& tensors,
                                  std::optional<int> axis) {
  const auto count = static_cast<Py_ssize_t>(tensors.size());
  std::vector<Piece> pieces(count);
  std::vector<std::int64_t> sizes(count);
  std::optional<ValueType> type;
  Split split{};
  std::int64_t row_bytes = 0;
  TensorView view;
  for (Py_ssize_t graph = -TensorPrefetcher::kLead; graph < count; ++graph) {
    bridge.prefetcher().ahead_of(tensors, graph);
    if (graph < 0) continue;
    PyObject* tensor = PyList_GET_ITEM(tensors.ptr(), graph);
    if (tensor == Py_None) continue;
    if (!bridge.view(tensor, view)) return std::nullopt;
    if (!type) {
      const auto first_split = split_at(axis, view.rank);
      if (!first_split) return std::nullopt;
      split = *first_split;
      type = type_of(view, split);
      row_bytes = type->row_bytes();
    }
    if (!has_type(view, split, *type)) return std::nullopt;
    const auto piece = piece_of(view, split, row_bytes);
    if (!piece) return std::nullopt;
    pieces[graph] = *piece;
    sizes[graph] = split.stacks() ? 1 : view.shape[split.before_end];
  }
  if (!type) return std::nullopt;
  return Column::scattered(std::move(*type), Offsets::from_sizes(sizes), std::move(pieces),
                           own(tensors));
}

std::optional<Column> read_flat(const TensorBridge& bridge, const py::object& tensor, int axis,
                                const Offsets& offsets, const py::object& owner) {
  TensorView view;
  if (!bridge.view(tensor.ptr(), view)) return std::nullopt;
  const auto split = split_at(axis, view.rank);
  if (!split) return std::nullopt;
  ValueType type = type_of(view, *split);
  const auto piece = piece_of(view, *split, type.row_bytes());
  if (!piece) return std::nullopt;
  return Column::flat(std::move(type), offsets, *piece, view.shape[split->before_end], own(owner));
}

}  // namespace isobatch::python

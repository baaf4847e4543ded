#pragma once

#include <optional>

#include "isobatch/core/column.hpp"
#include "tensor_bridge.hpp"

// These read the common case at native speed, in place. For anything else they return nothing, and
// Python then converts the values or says what is wrong with them.
namespace isobatch::python {

/// `getattr(object, name)` for each object, where the attribute is normally in `__dict__`.
py::list attribute_of(const py::list& objects, const py::str& name);

/// Whether each dictionary or list holds the very objects that its entry of `contents` lists.
bool still_hold(const py::list& containers, const py::list& contents);

/// From one dict for each graph to one list for each key. All must have the same keys in one order.
std::optional<py::dict> transpose(const py::list& mappings);

/// A column from one tensor for each graph, or None for no rows. The tensors are joined along
/// `axis`, or stacked if there is none. The column holds on to the tensors but not to their
/// memory, so it must be used or copied before any code of the user's runs.
std::optional<Column> read_pieces(const TensorBridge& bridge, const py::list& tensors,
                                  std::optional<int> axis);

/// A column from one tensor that holds the graphs end to end along `axis`. It holds on to `owner`,
/// which must keep the tensor's present memory alive.
std::optional<Column> read_flat(const TensorBridge& bridge, const py::object& tensor, int axis,
                                const Offsets& offsets, const py::object& owner);

}  // namespace isobatch::python

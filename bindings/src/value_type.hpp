#pragma once

#include <string>
#include <tuple>
#include <utility>

#include "isobatch/core/array.hpp"
#include "python_support.hpp"

/// In Python a `ValueType` is the hashable tuple (dtype name, before, after).
template <>
struct pybind11::detail::type_caster<isobatch::ValueType> {
  PYBIND11_TYPE_CASTER(isobatch::ValueType, const_name("ValueType"));

  bool load(handle source, bool /*convert*/) {
    auto [dtype, before, after] =
        source.cast<std::tuple<std::string, isobatch::Shape, isobatch::Shape>>();
    value = {isobatch::dtype_named(dtype), std::move(before), std::move(after)};
    return true;
  }

  static handle cast(const isobatch::ValueType& type, return_value_policy /*policy*/,
                     handle /*parent*/) {
    const auto as_tuple = [](const isobatch::Shape& shape) {
      tuple extents(shape.size());
      for (std::size_t i = 0; i < shape.size(); ++i) extents[i] = shape[i];
      return extents;
    };
    return pybind11::make_tuple(isobatch::name_of(type.dtype), as_tuple(type.before),
                                as_tuple(type.after))
        .release();
  }
};

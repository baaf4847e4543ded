#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "isobatch/ops/neighbors.hpp"
#include "op_caller.hpp"

/// What the files that bind operators share. Each method of `OpCaller` has the arguments of the
/// PyTorch operator of its name. A backward one takes `grad` and any saved result before them
/// and `wanted` after them, and returns an entry for each input that has a gradient.
namespace isobatch::python {

using Class = py::class_<OpCaller>;
using Call = const OpCaller&;
using Tensor = py::handle;
using Int = std::int64_t;
using Text = std::string_view;
template <std::size_t Count>
using Wanted = std::array<bool, Count>;

template <typename... Arrays>
py::tuple tensors(Call call, Arrays... arrays) {
  return py::make_tuple(call.tensor(std::move(arrays))...);
}

inline ops::Edges edges(Call call, Tensor source, Tensor target, Int size) {
  return {call.view(source), call.view(target), size};
}

inline ops::Points points(Call call, Tensor x, Tensor batch, Tensor mask) {
  return {call.view(x), call.view_or_none(batch), call.view_or_none(mask)};
}

/// The operators that sample, pool and weigh a graph's nodes and edges.
void bind_graph_ops(Class& cls);
void bind_attention(Class& cls);
/// The operators that stand for several steps of a layer.
void bind_layers(Class& cls);

}  // namespace isobatch::python

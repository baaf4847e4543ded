#pragma once

#include "popops/codelets.hpp"

namespace popops {
namespace detail {
void fill(poplar::Graph& graph, const poplar::Tensor& t, poplar::program::Sequence& prog,
          poplar::detail::HostValues value, const poplar::DebugContext& debugContext);
}  // namespace detail

template <typename T>
void fill(poplar::Graph& graph, const poplar::Tensor& t, poplar::program::Sequence& prog, T value,
          const poplar::DebugContext& debugContext = {}) {
  detail::fill(graph, t, prog, poplar::detail::HostValues(&value, 1), debugContext);
}

}  // namespace popops

#pragma once

#include "executable.hpp"

// The stages of `compile`.
namespace poplar::detail {

/// Matches each vertex's settings with its codelet's fields, and checks for conflicts.
[[nodiscard]] Step place_vertices(const GraphState& graph, const std::vector<Codelet>& codelets,
                                  const ComputeSetRecord& compute_set);

/// Fills in the step's cycles, and the bytes that it exchanges and buffers.
void estimate_costs(const GraphState& graph, const std::vector<Codelet>& codelets, Step& step);

/// Finds the variables' lifetimes, and from them each tile's memory and the host's buffers.
void plan_memory(const GraphState& graph, Executable& executable);

}  // namespace poplar::detail

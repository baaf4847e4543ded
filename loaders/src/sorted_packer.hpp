#pragma once

#include <cstdint>
#include <span>

#include "isobatch/loaders/plan.hpp"

namespace isobatch {

/// Fills each batch with the largest graphs that fit, out of all that are left. With two or three
/// graphs a batch that finds partners which no window holds. Graphs of nearly one size keep their
/// random order. It takes the arguments of `pack_through_window`, and appends to `plan`.
void pack_largest_first(std::span<const std::int64_t> rows, std::span<const std::int64_t> capacity,
                        std::int64_t max_graphs, Plan& plan);

}  // namespace isobatch

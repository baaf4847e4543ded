#pragma once

#include <cstdint>
#include <span>

#include "isobatch/loaders/plan.hpp"
#include "random.hpp"

namespace isobatch {

/// Packs graphs one batch at a time, choosing among the next few hundred.
///
/// `rows` has a row for each graph, in random order: its index, then its size in each of at least
/// one dimension. Every graph must fit `capacity`, whose entries are positive, on its own.
[[nodiscard]] Plan pack_through_window(std::span<const std::int64_t> rows,
                                       std::span<const std::int64_t> capacity,
                                       std::int64_t max_graphs, Random& random);

}  // namespace isobatch

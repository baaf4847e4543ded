#pragma once

#include <cstdint>
#include <vector>

#include "isobatch/core/options.hpp"
#include "isobatch/core/table.hpp"

namespace isobatch::benchmarks {

/// Graphs with the fields and dtypes of OGB's molecules, and generated values. Their sizes are
/// generated too, unless ISOBATCH_SIZES names a file with a line "nodes edges" for each graph.
const GraphTable& molecules();

std::vector<std::int64_t> shuffled(std::int64_t count);
/// Room for `graphs_per_batch` graphs of the mean size.
FixedSizeOptions mean_budget(const GraphTable& table, std::int64_t graphs_per_batch);

}  // namespace isobatch::benchmarks

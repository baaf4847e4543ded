#pragma once

#include <cstdint>
#include <vector>

#include "isobatch/core/options.hpp"
#include "isobatch/core/table.hpp"
#include "isobatch/ops/segments.hpp"

namespace isobatch::benchmarks {

/// Graphs with the fields and dtypes of OGB's molecules, and generated values. Their sizes are
/// generated too, unless ISOBATCH_SIZES names a file with a line "nodes edges" for each graph.
const GraphTable& molecules();

std::vector<std::int64_t> shuffled(std::int64_t count);
/// Room for `graphs_per_batch` graphs of the mean size.
FixedSizeOptions mean_budget(const GraphTable& table, std::int64_t graphs_per_batch);

/// Random float32 values in [0, 1).
Array uniform(const Shape& shape);

struct Graph {
  std::int64_t nodes = 0;
  std::vector<std::int64_t> batch;
  std::vector<std::int64_t> source;
  std::vector<std::int64_t> target;

  [[nodiscard]] ops::Edges edges() const { return {source, target, nodes}; }
  void connect(std::int64_t a, std::int64_t b) {
    source.insert(source.end(), {a, b});
    target.insert(target.end(), {b, a});
  }
};

inline constexpr std::int64_t kGraphs = 256;
/// The first molecules' sizes, each bonded as a chain with some random rings.
Graph molecule_batch();

}  // namespace isobatch::benchmarks

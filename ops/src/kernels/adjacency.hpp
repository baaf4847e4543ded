#pragma once

#include <cstdint>

namespace isobatch::ops {

/// Edges grouped by one of their ends. Node i has the positions [offsets[i], offsets[i + 1]).
struct Adjacency {
  const std::int32_t* offsets;
  /// The node at each position's other end.
  const std::int32_t* others;
  /// Each position's edge. The added loop of node i comes i places after the last edge.
  const std::int32_t* edges;
  /// If grouped by source, each position's place in the grouping by target.
  const std::int32_t* twins;
};

}  // namespace isobatch::ops

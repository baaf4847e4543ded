#pragma once

#include <cstdint>
#include <optional>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// A point that is masked out or not finite has no neighbours, and is none.
struct Points {
  /// [points, dimensions].
  ArrayView coordinates;
  /// Each point's graph, in ascending order. Without it, all are in graph 0.
  std::optional<ArrayView> batch = std::nullopt;
  /// Bool, true for the points that count.
  std::optional<ArrayView> mask = std::nullopt;
};

struct NeighborSearch {
  /// The most neighbours of a query.
  std::int64_t k = 1;
  /// If given, only points strictly nearer than this are neighbours.
  std::optional<double> radius = std::nullopt;
  /// Ranks by the distance between unit vectors. Zero vectors share a direction of their own.
  bool cosine = false;
  /// Query i is point i, and is not its own neighbour.
  bool skip_self = false;
  /// Puts the neighbours in row 0 of `edge_index` and the queries in row 1.
  bool neighbors_first = false;
  /// If given, every graph's number must be below it.
  std::optional<std::int64_t> num_graphs = std::nullopt;
};

/// [2, pairs] as int64: each query, with its nearest points of the same graph. Pairs are ordered
/// by query, then by the squared distance in float64, then by the point's index.
[[nodiscard]] Array neighbors(const Points& points, const Points& queries,
                              const NeighborSearch& search);

struct NeighborSlots {
  /// [2, queries * k]. An empty slot of query i holds point `min(i, points - 1)`, or 0 if there
  /// are no points.
  Array edge_index;
  /// [queries * k], true for the slots that hold a neighbour.
  Array mask;
};

/// The same pairs, in exactly `k` slots for each query.
[[nodiscard]] NeighborSlots neighbor_slots(const Points& points, const Points& queries,
                                           const NeighborSearch& search);

/// [queries] as int64: each query's first neighbour, or -1 if it has none.
[[nodiscard]] Array nearest(const Points& queries, const Points& points);

}  // namespace isobatch::ops

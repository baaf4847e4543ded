#pragma once

#include <cstdint>
#include <optional>

#include "isobatch/ops/neighbors.hpp"

namespace isobatch::ops {

struct FarthestSampling {
  /// In (0, 1]. A graph of n points gives `ceil(ratio * n)`, with the product in float32.
  double ratio = 0.5;
  /// [graphs], each in [0, 1): how far into a graph's points its first sample lies. The default
  /// is 0.
  std::optional<ArrayView> start = std::nullopt;
  /// If given, the length of the result.
  std::optional<std::int64_t> slots = std::nullopt;
};

struct Samples {
  /// Rows of the points, as int64. An empty slot holds the last row.
  Array index;
  /// True for the slots that hold a sample, which come first.
  Array mask;
};

/// Farthest point sampling, graph by graph: each sample is the point that is farthest from all
/// earlier ones, and the lowest row among equals. No row is taken twice, and a point that is masked
/// out or not finite is neither taken nor counted. Distances are in the precision of the points.
[[nodiscard]] Samples farthest_points(const Points& points, const FarthestSampling& sampling);

}  // namespace isobatch::ops

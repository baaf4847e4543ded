#pragma once

#include <cstdint>
#include <optional>

#include "isobatch/ops/neighbors.hpp"
#include "isobatch/ops/segments.hpp"

/// Ways to put nodes into clusters, and the graph that the clusters make. All results but the masks
/// are int64. Edges join the `num_targets` nodes of one graph.
namespace isobatch::ops {

/// Each array is [dimensions].
struct Grid {
  /// A voxel's extent, above 0.
  ArrayView size;
  /// The grid's corners: by default, those of all finite coordinates that are not masked out.
  std::optional<ArrayView> start = std::nullopt;
  std::optional<ArrayView> end = std::nullopt;
};

/// [points]: each point's voxel, with the first dimension counting fastest and the graph slowest.
/// A coordinate outside the grid is in the nearest voxel, and NaN in the first. The batch need not
/// be sorted.
[[nodiscard]] Array voxel_grid(const Points& points, const Grid& grid);

/// [nodes]: a maximal matching, as the lower node of each node's pair, or the node itself. Each
/// free node in turn takes the free target of its heaviest edge, and the lowest one among equals.
/// An edge is not used if it is a loop, is masked out, or has a weight that is negative or NaN.
[[nodiscard]] Array graclus(const Edges& edges, const std::optional<ArrayView>& weight = {},
                            const std::optional<ArrayView>& mask = {});

struct Clusters {
  /// [nodes]: each node's cluster. For a node that is masked out, the length of `last_node`.
  Array index;
  /// The highest node of each cluster. An empty slot holds the last node.
  Array last_node;
  /// True for the slots that hold a cluster, which come first.
  Array mask;
};

/// Numbers the distinct values of `cluster` from 0, in ascending order. `slots` fixes the length of
/// the result's last two arrays.
[[nodiscard]] Clusters consecutive_clusters(const ArrayView& cluster,
                                            const std::optional<ArrayView>& mask = {},
                                            std::optional<std::int64_t> slots = {});

struct PooledEdges {
  /// [2, pooled edges], ordered by source and then by target. An empty slot is a loop on the last
  /// cluster.
  Array edge_index;
  /// [edges]: the pooled edge that each edge is part of, or the length of `mask` if it is in none.
  Array index;
  /// True for the slots that hold an edge, which come first.
  Array mask;
};

/// The edges between different clusters, each once. A node whose `cluster` is `num_clusters` is in
/// none. `slots` fixes the number of pooled edges.
[[nodiscard]] PooledEdges pool_edges(const Edges& edges, const ArrayView& cluster,
                                     std::int64_t num_clusters,
                                     std::optional<std::int64_t> slots = {});

}  // namespace isobatch::ops

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "isobatch/transforms/chain.hpp"

/// PyG's transforms, under its names and with the meaning that it gives their arguments.
///
/// `pos` is float32 or float64 [nodes, dimensions], and `edge_index` and `face` hold integers.
/// With `cat`, new columns follow those of `x` or `edge_attr`, in that attribute's dtype.
/// A bad argument throws `std::invalid_argument`.
namespace isobatch::transforms {

using Interval = std::pair<double, double>;
/// What values are divided by. By default it is the largest in their graph.
using MaxValue = std::optional<double>;

[[nodiscard]] Transform normalize_features(std::vector<std::string> keys);
[[nodiscard]] Transform constant(double value, bool cat);
[[nodiscard]] Transform one_hot_degree(std::int64_t max_degree, bool in_degree, bool cat);
[[nodiscard]] Transform target_indegree(bool norm, MaxValue max_value, bool cat);
/// Without a `key`, the encoding is appended to `x`.
[[nodiscard]] Transform add_random_walk_pe(std::int64_t walk_length,
                                           std::optional<std::string> key);

[[nodiscard]] Transform center();
[[nodiscard]] Transform normalize_scale();
/// Each position, as a column, is multiplied by the square `matrix`, which is given by rows.
[[nodiscard]] Transform linear_transformation(const std::vector<std::vector<double>>& matrix);
[[nodiscard]] Transform cartesian(bool norm, MaxValue max_value, bool cat, Interval interval);
[[nodiscard]] Transform local_cartesian(bool norm, bool cat, Interval interval);
[[nodiscard]] Transform distance(bool norm, MaxValue max_value, bool cat, Interval interval);
/// These two widen `edge_attr` to hold the dtype of `pos`.
[[nodiscard]] Transform polar(bool norm, MaxValue max_value, bool cat);
[[nodiscard]] Transform spherical(bool norm, MaxValue max_value, bool cat);

[[nodiscard]] Transform random_rotate(Interval degrees, int axis);
/// One limit for all dimensions, or one for each.
[[nodiscard]] Transform random_jitter(std::variant<double, std::vector<double>> translate);
[[nodiscard]] Transform random_scale(Interval scales);
[[nodiscard]] Transform random_flip(int axis, double p);
[[nodiscard]] Transform random_shear(double shear);
[[nodiscard]] Transform sample_points(std::int64_t num, bool remove_faces, bool include_normals);
[[nodiscard]] Transform fixed_points(std::int64_t num, bool replace, bool allow_duplicates);

/// A loop's row of `key` is one number repeated, a whole row, or a reduction over the node's
/// incoming edges: "add" or "sum", "mean", "min", "max" or "mul".
using LoopFill = std::variant<std::vector<double>, std::string>;
[[nodiscard]] Transform add_self_loops(std::string key, LoopFill fill);
[[nodiscard]] Transform to_undirected(const std::string& reduce);
[[nodiscard]] Transform face_to_edge(bool remove_faces);
/// Edges are ordered as by `ops::neighbors`. With `source_to_target` they lead from the neighbours.
[[nodiscard]] Transform knn_graph(std::int64_t k, bool loop, bool force_undirected,
                                  bool source_to_target, bool cosine);
[[nodiscard]] Transform radius_graph(double r, bool loop, std::int64_t max_num_neighbors,
                                     bool source_to_target);
/// The pairs of `ops::periodic_pairs`, as `edge_index` and `shifts`. It reads `cell`, and `pbc` if
/// there is one; otherwise all axes are periodic.
[[nodiscard]] Transform periodic_radius_graph(double r);
[[nodiscard]] Transform virtual_node();

}  // namespace isobatch::transforms

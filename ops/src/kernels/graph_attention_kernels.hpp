#pragma once

#include <cstdint>

#include "adjacency.hpp"
#include "isobatch/core/dispatch.hpp"
#include "isobatch/ops/graph_attention.hpp"

namespace isobatch::ops {

/// The arguments of `GraphAttention`, with null for those that are absent.
template <typename T>
struct AttendedGraph {
  Scoring scoring;
  Adjacency by_target;
  std::int64_t heads;
  /// Of one head.
  std::int64_t channels;
  const T* values;
  const T* queries;
  const T* keys;
  const T* edge_terms;
  const T* source_vector;
  const T* target_vector;
  const T* kept;
  T negative_slope;
  /// [nodes, heads], for GAT: each value's and each query's product with its vector.
  const T* source_scores;
  const T* target_scores;
  /// Scratch: [positions, heads].
  T* weights;
};

/// Where a backward pass reads and writes.
template <typename T>
struct AttentionFlow {
  Adjacency by_source;
  /// Of the weighted sums.
  const T* grad;
  /// Scratch: [positions, heads].
  T* to_scores;
  T* to_values;
  /// `to_values`, if the values are the queries.
  T* to_queries;
  T* to_keys;
  T* to_edge_terms;
};

/// Each function takes the nodes [begin, end).
template <typename T>
struct GraphAttentionKernels {
  template <Isa>
  static GraphAttentionKernels compiled_for();

  /// Writes each head's product of a row of `x` with `vector`.
  void (*score_nodes)(const AttendedGraph<T>& graph, const T* x, const T* vector,
                      std::int64_t begin, std::int64_t end, T* out);
  void (*forward)(const AttendedGraph<T>& graph, std::int64_t begin, std::int64_t end,
                  const T* bias, bool relu, T* out);
  /// The first half of a backward pass. It adds to the gradient of the vector that meets the
  /// queries.
  void (*to_targets)(const AttendedGraph<T>& graph, const AttentionFlow<T>& flow,
                     std::int64_t begin, std::int64_t end, T* to_vector);
  /// The second half. For GAT, it adds to the gradient of the source vector.
  void (*to_sources)(const AttendedGraph<T>& graph, const AttentionFlow<T>& flow,
                     std::int64_t begin, std::int64_t end, T* to_vector);
};

}  // namespace isobatch::ops

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// How an edge with the term e is scored for one head, from its source's value v or key k, its
/// target's query q, and the vectors a and b.
enum class Scoring : std::uint8_t {
  /// `leaky_relu(a . v + b . q + e)`. An edge's term is one number for each head.
  Gat,
  /// `a . leaky_relu(v + q + e)`.
  GatV2,
  /// `q . (k + e) / sqrt(channels of a head)`. The edge's term is added to the value too.
  Transformer,
};

/// For "gat", "gatv2" or "transformer".
[[nodiscard]] Scoring scoring_named(std::string_view name);

/// The heads lie side by side in each row, which has `width` values. The slots are the edges, and
/// then the added loops.
struct GraphAttention {
  Scoring scoring;
  Edges edges;
  std::int64_t heads;
  /// [sources, width].
  ArrayView values;
  /// [targets, width]. Without them, the values are the queries.
  std::optional<ArrayView> queries = std::nullopt;
  /// As the values. Only a transformer has them.
  std::optional<ArrayView> keys = std::nullopt;
  /// [slots, width], or for GAT [slots, heads].
  std::optional<ArrayView> edge_terms = std::nullopt;
  /// The vectors a and b, if the scoring has them. Each is [1, heads, channels of a head].
  std::optional<ArrayView> source_vector = std::nullopt;
  std::optional<ArrayView> target_vector = std::nullopt;
  /// [width].
  std::optional<ArrayView> bias = std::nullopt;
  /// [slots, heads]: factors for the weights, as dropout makes them. They have no gradient.
  std::optional<ArrayView> kept = std::nullopt;
  /// Whether the graph's own loops give way to one for each node that both sides have.
  bool loops = false;
  double negative_slope = 0.2;
  bool relu = false;
};

/// For each target and head, the sum of its sources' values, weighted by the softmax of their
/// edges' scores. The bias and the ReLU follow. It makes no array of features for each edge.
[[nodiscard]] Array graph_attention(const GraphAttention& attention);

/// One for each argument that was given.
struct GraphAttentionGradients {
  Array values;
  std::optional<Array> queries;
  std::optional<Array> keys;
  std::optional<Array> edge_terms;
  std::optional<Array> source_vector;
  std::optional<Array> target_vector;
  std::optional<Array> bias;
};

/// Only attention with a ReLU needs its `result`.
[[nodiscard]] GraphAttentionGradients graph_attention_backward(
    const ArrayView& grad, const std::optional<ArrayView>& result, const GraphAttention& attention);

}  // namespace isobatch::ops

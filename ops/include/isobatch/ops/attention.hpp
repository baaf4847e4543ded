#pragma once

#include <cstdint>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// Each query attends to the keys of its own segment.
struct Attention {
  /// [queries, heads, channels].
  ArrayView queries;
  /// Each [keys, heads, channels].
  ArrayView keys;
  ArrayView values;
  /// Each row's segment, in any order. A row with the index `num_segments` is in none.
  ArrayView query_index;
  ArrayView key_index;
  std::int64_t num_segments = 0;
  /// The probability that a weight is dropped. The seed, its two rows and its head decide.
  double dropout = 0;
  std::uint32_t seed = 0;
};

/// `softmax(queries * transpose(keys) / sqrt(channels)) * values` for each segment and head, in the
/// shape of `queries`. A query without keys gives 0. A segment costs its own queries times its
/// keys.
[[nodiscard]] Array segment_attention(const Attention& attention);

struct AttentionGradients {
  Array queries;
  Array keys;
  Array values;
};

[[nodiscard]] AttentionGradients segment_attention_backward(const ArrayView& grad,
                                                            const Attention& attention);

}  // namespace isobatch::ops

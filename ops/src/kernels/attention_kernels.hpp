#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// Queries are taken this many at a time, so that working memory is linear in a segment's keys.
inline constexpr std::int64_t kQueryBlock = 32;
/// Rows in working memory are padded to a multiple of this, which every vector width divides.
inline constexpr std::int64_t kAttentionStep = 16;

/// One segment. The arrays are [rows, heads, channels], and the segment's rows are listed.
template <typename T>
struct AttentionJob {
  const T* queries;
  const T* keys;
  const T* values;
  const std::int64_t* query_rows;
  std::int64_t num_queries;
  const std::int64_t* key_rows;
  std::int64_t num_keys;
  std::int64_t heads;
  std::int64_t channels;
  T scale;
  double dropout;
  std::uint32_t seed;
  /// With K and C for the padded keys and channels: 5 K C + 2 kQueryBlock (K + C) values.
  T* scratch;
};

template <typename T>
struct AttentionKernels {
  template <Isa>
  static AttentionKernels compiled_for();

  /// Both write the segment's rows only.
  void (*forward)(const AttentionJob<T>& job, T* out);
  void (*backward)(const AttentionJob<T>& job, const T* grad, T* grad_queries, T* grad_keys,
                   T* grad_values);
};

}  // namespace isobatch::ops

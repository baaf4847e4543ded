#pragma once

#include <cstdint>

#include "isobatch/ops/reduce.hpp"
#include "kernels/reduce_kernels.hpp"
#include "partition.hpp"

/// Threaded passes over rows that several ops are made of.
namespace isobatch::ops {

/// Longer segments are reduced in pieces, which threads share and which keep sums accurate.
inline constexpr std::int64_t kPieceRows = 1024;

/// Row i of `out` is row `index[i]` of `rows`, or zeros where that is -1.
void take_rows(const void* rows, std::int64_t row_bytes, const std::int64_t* index,
               std::int64_t count, void* out);

/// One row for each segment of the messages.
template <typename T>
void reduce_rows(const Messages<T>& messages, Partition& segments, Reduction reduction, T* out);

/// Divides each segment's row by the segment's size, if that is not 0. `out` may be `rows`.
template <typename T>
void divide_by_sizes(const T* rows, std::int64_t channels, Partition& segments, T* out);

/// The gradient of a segment sum, or of a mean.
template <typename T>
void spread_rows(const T* grad, std::int64_t channels, Partition& segments, bool mean, T* out);

}  // namespace isobatch::ops

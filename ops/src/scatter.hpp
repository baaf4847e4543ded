#pragma once

#include <cstdint>
#include <optional>

#include "kernels/reduce_kernels.hpp"
#include "partition.hpp"

/// Reductions that take the messages as they come, where grouping them would cost more than it
/// saves.
namespace isobatch::ops {

inline constexpr std::int64_t kMostScatteredChannels = 4;

/// Whether the next two functions apply. They use one thread.
template <typename T>
bool is_narrow(const Messages<T>& messages, const Partition& segments) {
  return messages.channels > 0 && messages.channels <= kMostScatteredChannels && !segments.is_ptr();
}

/// Sums and products are kept in float64.
template <typename T>
void scatter_narrow(const Messages<T>& messages, Partition& segments, Reduction reduction, T* out);

/// As `ReduceKernels::share_among_ties`.
template <typename T>
void share_among_narrow_ties(const Messages<T>& messages, Partition& segments, const T* best,
                             const T* grad, T* share);

/// A reduction over an index that rises but for local disorder, as in a batch of small graphs.
/// Returns the size of the largest segment, or nothing, with no work done, in any other case.
template <typename T>
std::optional<std::int64_t> reduce_in_windows(const Messages<T>& messages, Partition& segments,
                                              Reduction reduction, T* out);

}  // namespace isobatch::ops

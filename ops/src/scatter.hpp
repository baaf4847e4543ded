#pragma once

#include <cstdint>
#include <optional>

#include "kernels/reduce_kernels.hpp"
#include "partition.hpp"

/// Reductions that take the messages as they come, where grouping them would cost more than it
/// saves.
namespace isobatch::ops {

inline constexpr std::int64_t kMostScatteredChannels = 4;

/// For 1 to `kMostScatteredChannels` channels, on one thread. Sums are kept in float64.
template <typename T>
void scatter_narrow(const Messages<T>& messages, Partition& segments, Reduction reduction, T* out);

/// A sum or a mean over an index that rises but for local disorder, as in a batch of small graphs.
/// Returns the size of the largest segment, or nothing, with no work done, in any other case.
template <typename T>
std::optional<std::int64_t> sum_in_windows(const Messages<T>& messages, Partition& segments,
                                           Reduction reduction, T* out);

}  // namespace isobatch::ops

#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// The most keys that `rank` takes. Its cost is quadratic, but it has no branch to mispredict.
inline constexpr int kMostRanked = 64;

struct RankKernels {
  template <Isa>
  static RankKernels compiled_for();
  static constexpr bool kBoundByArithmetic = true;

  /// `ranks[i]` is the number of pairs `(keys[j], ties[j])` below pair i. No two may be equal.
  /// All three arrays have room for `kMostRanked` entries.
  void (*rank)(const double* keys, const double* ties, int count, std::int64_t* ranks);
};

}  // namespace isobatch::ops

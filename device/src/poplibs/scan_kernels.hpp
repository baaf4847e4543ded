#pragma once

#include <cstddef>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::tiles {

/// Compiled once for each instruction set, under the rules of `dispatch.hpp`.
struct ScanKernels {
  template <Isa>
  static ScanKernels compiled_for();

  static constexpr std::size_t kGroup = 64;

  /// Goes from `values` in whole groups, and stops at the first that has one of the `count` values
  /// from `first`, or that would pass `end`.
  const unsigned* (*skip_misses)(const unsigned* values, const unsigned* end, unsigned first,
                                 unsigned count);
};

}  // namespace isobatch::tiles

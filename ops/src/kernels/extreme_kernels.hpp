#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"
#include "reduce_kernels.hpp"

namespace isobatch::ops {

/// A search for the first extreme row of [rows, channels], where rows fit int32.
template <typename T>
struct ExtremeSearch {
  const T* x;
  std::int64_t rows;
  std::int64_t channels;
  /// 1 for the maximum, and -1 for the minimum.
  T sign;
};

template <typename T>
struct ExtremeKernels {
  template <Isa>
  static ExtremeKernels compiled_for();

  /// Writes one row for each run: `rows` for an empty one.
  void (*find)(const ExtremeSearch<T>& search, Runs runs, std::int64_t* out);
};

}  // namespace isobatch::ops

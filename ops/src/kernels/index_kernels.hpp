#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

struct IndexScan {
  bool is_in_range;
  /// It means nothing unless the values are in range.
  bool ascends;
};

struct IndexKernels {
  template <Isa>
  static IndexKernels compiled_for();

  /// Of at least one value, against [0, limit).
  IndexScan (*scan)(const std::int64_t* values, std::int64_t count, std::int64_t limit);
  /// The least and the greatest of some indices in [0, 2^31).
  void (*find_extent)(const std::int64_t* index, std::int64_t count, std::int32_t* least,
                      std::int32_t* greatest);
};

}  // namespace isobatch::ops

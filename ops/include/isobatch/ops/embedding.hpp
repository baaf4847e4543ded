#pragma once

#include <cstdint>
#include <vector>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// Several tables, stacked as [rows, channels], and for each result row one index into each.
struct Lookups {
  ArrayView tables;
  /// The rows of each table.
  std::vector<std::int64_t> sizes;
  /// [result rows, tables].
  ArrayView index;
};

/// Each result row is the sum of the rows that it looks up.
[[nodiscard]] Array embedding_sum(const Lookups& lookups);

/// It does not read the tables' values, and suits tables that have fewer rows than are looked up.
[[nodiscard]] Array embedding_sum_backward(const ArrayView& grad, const Lookups& lookups);

}  // namespace isobatch::ops

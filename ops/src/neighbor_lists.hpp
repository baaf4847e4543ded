#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "check.hpp"
#include "isobatch/ops/neighbors.hpp"

namespace isobatch::ops {

/// Checked points, row-major. A null `batch` is all 0, and a null `mask` all true.
template <typename T>
struct Cloud {
  const T* coordinates;
  std::int64_t count;
  std::int64_t dimensions;
  const std::int64_t* batch;
  const std::uint8_t* mask;

  bool operator==(const Cloud&) const = default;
};

struct NeighborLists {
  /// Each query's neighbours, the nearest first.
  std::vector<std::span<const std::int32_t>> of_query;
  std::vector<std::vector<std::int32_t>> storage;
};

template <typename T>
NeighborLists find_neighbors(const Check& check, const Cloud<T>& points, const Cloud<T>& queries,
                             const NeighborSearch& search);

}  // namespace isobatch::ops

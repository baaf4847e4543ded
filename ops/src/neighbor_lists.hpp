#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cloud.hpp"

namespace isobatch::ops {

struct NeighborLists {
  /// Each query's neighbours, the nearest first.
  std::vector<std::span<const std::int32_t>> of_query;
  std::vector<std::vector<std::int32_t>> storage;
};

template <typename T>
NeighborLists find_neighbors(const Check& check, const Cloud<T>& points, const Cloud<T>& queries,
                             const NeighborSearch& search);

}  // namespace isobatch::ops

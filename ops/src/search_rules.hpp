#pragma once

#include <algorithm>
#include <cmath>

#include "check.hpp"
#include "isobatch/ops/neighbors.hpp"

// What a neighbour search on the device shares with one on the host.
namespace isobatch::ops {

inline void check_settings(const Check& check, const NeighborSearch& search) {
  check.at_least(search.radius ? "max_num_neighbors" : "k", search.k, 0);
  if (search.num_graphs) check.at_least("batch_size", *search.num_graphs, 0);
  if (!search.radius) return;
  if (std::isnan(*search.radius) || *search.radius < 0) {
    check.fail("r must be at least 0, not ", *search.radius);
  }
  if (search.cosine) check.fail("a radius cannot be combined with cosine");
}

// Unit vectors rank by distance as they do by angle. A zero vector gets an axis of its own.
template <typename T>
void write_direction(const T* vector, std::int64_t dimensions, T* out) {
  T largest = 0;
  for (std::int64_t d = 0; d < dimensions; ++d) largest = std::max(largest, std::abs(vector[d]));
  const T scale = largest == 0 ? 1 : largest;
  T squares = 0;
  for (std::int64_t d = 0; d < dimensions; ++d)
    squares += (vector[d] / scale) * (vector[d] / scale);
  const T length = squares == 0 ? 1 : std::sqrt(squares);
  for (std::int64_t d = 0; d < dimensions; ++d) out[d] = vector[d] / scale / length;
  out[dimensions] = squares == 0 ? 1 : 0;
}

}  // namespace isobatch::ops

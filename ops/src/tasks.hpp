#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "isobatch/core/parallel.hpp"
#include "isobatch/core/rounding.hpp"

/// Cuts work into tasks by its size alone, never by the number of threads. A cost counts values
/// that are touched once.
namespace isobatch::ops {

/// Some microseconds of work.
inline constexpr std::int64_t kTaskCost = 32768;
/// What a row or a segment costs beyond its values.
inline constexpr std::int64_t kRowCost = 16;

/// Calls `body(begin, end)` on ranges that cover [0, count).
template <typename Body>
void for_each_range(std::int64_t count, std::int64_t cost_each, const Body& body) {
  const std::int64_t step = divide_up(kTaskCost, std::max<std::int64_t>(cost_each, 1));
  parallel_for(divide_up(count, step),
               [&](std::int64_t task) { body(task * step, std::min(count, (task + 1) * step)); });
}

/// The bounds of ranges that cover [0, count) and cost about `grain` each. Items [0, i) cost
/// `cost_before(i)`.
template <typename Cost>
std::vector<std::int64_t> cut_by_cost(std::int64_t count, std::int64_t grain,
                                      const Cost& cost_before) {
  std::vector<std::int64_t> bounds{0};
  while (bounds.back() < count) {
    const std::int64_t limit = cost_before(bounds.back()) + grain;
    std::int64_t low = bounds.back() + 1;
    for (std::int64_t high = count; low < high;) {
      const std::int64_t middle = low + ((high - low + 1) / 2);
      if (cost_before(middle) <= limit) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    bounds.push_back(low);
  }
  return bounds;
}

/// The bounds of tasks over segments, of which each costs as much as one more row.
inline std::vector<std::int64_t> cut_segments(const std::int64_t* offsets, std::int64_t count,
                                              std::int64_t row_cost) {
  return cut_by_cost(count, divide_up(kTaskCost, row_cost + kRowCost),
                     [offsets](std::int64_t s) { return offsets[s] + s; });
}

/// Calls `body(begin, end)` on ranges that cover `count` segments.
template <typename Body>
void for_each_segment_range(const std::int64_t* offsets, std::int64_t count, std::int64_t row_cost,
                            const Body& body) {
  const auto bounds = cut_segments(offsets, count, row_cost);
  parallel_for(std::ssize(bounds) - 1, [&](std::int64_t t) { body(bounds[t], bounds[t + 1]); });
}

}  // namespace isobatch::ops

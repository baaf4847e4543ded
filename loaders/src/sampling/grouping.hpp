#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "isobatch/loaders/sampling/sample.hpp"

namespace isobatch {

/// A stable counting sort by `key(item)`, which is at least 0. Returns where each key's items
/// begin, for at least `num_keys` keys, and then the number of items.
template <typename T, typename Key>
std::vector<std::int64_t> group_by(std::vector<T>& items, const Key& key,
                                   std::int64_t num_keys = 0) {
  for (const T& item : items) num_keys = std::max<std::int64_t>(num_keys, key(item) + 1);
  std::vector<std::int64_t> starts(num_keys + 1);
  for (const T& item : items) ++starts[key(item)];
  std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
  std::vector<T> sorted(items.size());
  for (std::size_t i = items.size(); i-- > 0;) sorted[--starts[key(items[i])]] = items[i];
  items = std::move(sorted);
  return starts;
}

inline std::vector<std::int64_t> counting_up(std::int64_t count) {
  std::vector<std::int64_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

/// The rows of sampled edges by target, then by source, then in their own order.
struct EdgesByTarget {
  EdgesByTarget(const SampledEdges& edges, std::int64_t num_targets)
      : rows(counting_up(edges.size())) {
    group_by(rows, [&](std::int64_t row) { return edges.sources[row]; });
    starts = group_by(rows, [&](std::int64_t row) { return edges.targets[row]; }, num_targets);
  }

  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> starts;
};

}  // namespace isobatch

#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "isobatch/core/error.hpp"
#include "isobatch/loaders/sampling/neighbor_sampler.hpp"

namespace isobatch {

/// The pairs of nodes that one relation must not join in a sample.
class ExcludedPairs {
 public:
  /// A target, and a source.
  using Pair = std::pair<std::int64_t, std::int64_t>;

  /// The other edges into one target, in their order. Without weights there are only positions.
  struct Allowed {
    std::vector<std::int64_t> positions;
    std::vector<double> weights;
    std::vector<double> sums;
  };

  void add(const ExcludedEdges& edges) {
    if (edges.sources.size() != edges.targets.size()) {
      fail("excluded edges cannot have ", edges.sources.size(), " sources and ",
           edges.targets.size(), " targets");
    }
    for (std::size_t i = 0; i < edges.sources.size(); ++i) {
      pairs_.emplace_back(edges.targets[i], edges.sources[i]);
    }
    std::ranges::sort(pairs_);
  }

  [[nodiscard]] std::span<const Pair> into(std::int64_t target) const {
    if (pairs_.empty()) return {};
    const auto found = std::ranges::equal_range(pairs_, target, {}, &Pair::first);
    return {found.begin(), found.end()};
  }

  /// `pairs` are those `into` one target.
  static bool holds(std::span<const Pair> pairs, std::int64_t source) {
    return std::ranges::binary_search(pairs, source, {}, &Pair::second);
  }

  /// It is found once, since a disjoint sample may hold a hub in each of its graphs.
  const Allowed& allowed_into(std::int64_t target, const Adjacency& adjacency) {
    const auto [entry, is_new] = allowed_.try_emplace(target);
    auto& [positions, weights, sums] = entry->second;
    if (!is_new) return entry->second;
    const auto pairs = into(target);
    const std::int64_t end = adjacency.starts()[target + 1];
    for (std::int64_t at = adjacency.starts()[target]; at < end; ++at) {
      if (holds(pairs, adjacency.neighbors()[at].node)) continue;
      positions.push_back(at);
      if (!adjacency.weights().empty()) weights.push_back(adjacency.weights()[at]);
    }
    sums.resize(weights.size());
    std::partial_sum(weights.begin(), weights.end(), sums.begin());
    return entry->second;
  }

 private:
  std::vector<Pair> pairs_;
  std::unordered_map<std::int64_t, Allowed> allowed_;
};

}  // namespace isobatch

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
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

 private:
  std::vector<Pair> pairs_;
};

}  // namespace isobatch

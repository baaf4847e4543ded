#include "isobatch/loaders/sampling/adjacency.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "isobatch/core/error.hpp"
#include "isobatch/core/parallel.hpp"
#include "isobatch/core/rounding.hpp"

namespace isobatch {
namespace {

constexpr std::int64_t kLookAhead = 32;

template <typename Body>
void for_each_node(std::int64_t count, const Body& body) {
  constexpr std::int64_t kNodesPerTask = 4096;
  parallel_for(divide_up(count, kNodesPerTask), [&](std::int64_t task) {
    const std::int64_t end = std::min(count, (task + 1) * kNodesPerTask);
    for (std::int64_t node = task * kNodesPerTask; node < end; ++node) body(node);
  });
}

void check_sizes(const EdgeList& edges) {
  const std::int64_t count = std::ssize(edges.sources);
  for (const std::int64_t size : {count, edges.num_sources, edges.num_targets}) {
    if (size < 0 || std::cmp_greater(size, Adjacency::kLimit)) {
      fail("'", edges.name, "' has ", count, " edges from ", edges.num_sources, " to ",
           edges.num_targets, " nodes, but sampling takes at most ", Adjacency::kLimit, " of each");
    }
  }
  const auto check = [&](const char* what, std::size_t given, std::int64_t expected) {
    if (std::cmp_not_equal(given, expected)) {
      fail<InvalidGraphError>("'", edges.name, "' needs ", expected, " ", what, ", not ", given);
    }
  };
  check("targets", edges.targets.size(), count);
  if (!edges.edge_times.empty()) check("edge times", edges.edge_times.size(), count);
  if (!edges.weights.empty()) check("weights", edges.weights.size(), count);
  if (edges.source_times.empty()) return;
  check("node times", edges.source_times.size(), edges.num_sources);
  if (!edges.edge_times.empty()) fail("'", edges.name, "' has times for both nodes and edges");
}

void check_ends(const EdgeList& edges, std::span<const std::int64_t> ends, std::int64_t size) {
  const auto bad = std::ranges::find_if(ends, [&](auto end) { return end < 0 || end >= size; });
  if (bad == ends.end()) return;
  fail<InvalidGraphError>("'", edges.name, "' holds ", *bad, " at position ", bad - ends.begin(),
                          ", but an index must be at least 0 and below ", size,
                          ", the number of nodes");
}

std::int64_t time_of(const EdgeList& edges, std::int64_t edge) {
  if (!edges.edge_times.empty()) return edges.edge_times[edge];
  return edges.source_times.empty() ? 0 : edges.source_times[edges.sources[edge]];
}

void check_order(const EdgeList& edges) {
  const auto key = [&](std::int64_t edge) {
    return std::pair(edges.targets[edge], time_of(edges, edge));
  };
  for (std::int64_t edge = 1; edge < std::ssize(edges.targets); ++edge) {
    if (key(edge) >= key(edge - 1)) continue;
    fail<InvalidGraphError>(
        "is_sorted is set, but edge ", edge, " of '", edges.name, "' has ",
        key(edge).first < key(edge - 1).first ? "a lower target" : "an earlier time",
        " than the one before it. Leave is_sorted out");
  }
}

}  // namespace

Adjacency::Adjacency(const EdgeList& edges)
    : num_sources_(edges.num_sources), has_edge_times_(!edges.edge_times.empty()) {
  check_sizes(edges);
  check_ends(edges, edges.sources, edges.num_sources);
  check_ends(edges, edges.targets, edges.num_targets);
  if (edges.is_sorted) check_order(edges);
  group_by_target(edges);
  if (has_edge_times_ || !edges.source_times.empty()) order_by_time(edges);
  if (!edges.weights.empty()) sum_weights(edges);
}

// A counting sort that runs backwards, so that `starts_` can serve as its cursors.
void Adjacency::group_by_target(const EdgeList& edges) {
  const std::int64_t count = std::ssize(edges.targets);
  starts_.resize(edges.num_targets + 1);
  for (const std::int64_t target : edges.targets) ++starts_[target];
  std::inclusive_scan(starts_.begin(), starts_.end(), starts_.begin());
  neighbors_.resize(count);
  for (std::int64_t edge = count - 1; edge >= 0; --edge) {
    if (edge >= 2 * kLookAhead) {
      __builtin_prefetch(&starts_[edges.targets[edge - (2 * kLookAhead)]], 1);
      __builtin_prefetch(&neighbors_[starts_[edges.targets[edge - kLookAhead]] - 1], 1);
    }
    neighbors_[--starts_[edges.targets[edge]]] = {static_cast<std::uint32_t>(edges.sources[edge]),
                                                  static_cast<std::uint32_t>(edge)};
  }
}

void Adjacency::order_by_time(const EdgeList& edges) {
  times_.resize(neighbors_.size());
  for_each_node(num_targets(), [&](std::int64_t node) {
    std::ranges::sort(
        neighbors_.begin() + starts_[node], neighbors_.begin() + starts_[node + 1], {},
        [&](Neighbor neighbor) { return std::pair(time_of(edges, neighbor.edge), neighbor.edge); });
    for (std::int64_t at = starts_[node]; at < starts_[node + 1]; ++at) {
      times_[at] = time_of(edges, neighbors_[at].edge);
    }
  });
}

void Adjacency::sum_weights(const EdgeList& edges) {
  weights_.resize(neighbors_.size());
  weight_sums_.resize(neighbors_.size());
  for (std::int64_t node = 0; node < num_targets(); ++node) {
    double sum = 0;
    for (std::int64_t at = starts_[node]; at < starts_[node + 1]; ++at) {
      weights_[at] = edges.weights[neighbors_[at].edge];
      weight_sums_[at] = sum += weights_[at];
      if (weights_[at] >= 0 && std::isfinite(sum)) continue;
      fail<InvalidGraphError>("edge ", neighbors_[at].edge, " of '", edges.name,
                              "' has the weight ", weights_[at],
                              ", but weights must be at least 0 and have a finite sum");
    }
  }
}

std::int64_t Adjacency::num_bytes() const {
  return static_cast<std::int64_t>(starts().size_bytes() + neighbors().size_bytes() +
                                   times().size_bytes() + weights().size_bytes() +
                                   weight_sums().size_bytes());
}

std::int64_t Adjacency::end_at(std::int64_t node, std::int64_t time) const {
  if (times_.empty()) return starts_[node + 1];
  const auto first = times_.begin();
  return std::upper_bound(first + starts_[node], first + starts_[node + 1], time) - first;
}

std::vector<std::uint32_t> Adjacency::reverses_in(const Adjacency& opposite) const {
  if (opposite.num_sources() != num_targets() || opposite.num_targets() != num_sources()) {
    fail("edges can only be the reverses of edges between the same two types of node");
  }
  const bool timed = has_edge_times_ && opposite.has_edge_times_;
  const auto key = [&](std::uint32_t at) {
    return std::pair(opposite.neighbors_[at].node, timed ? opposite.times_[at] : 0);
  };
  std::vector<std::uint32_t> by_source(opposite.neighbors_.size());
  std::iota(by_source.begin(), by_source.end(), 0);
  const auto positions_of = [&](std::int64_t node) {
    return std::ranges::subrange(by_source.begin() + opposite.starts_[node],
                                 by_source.begin() + opposite.starts_[node + 1]);
  };
  for_each_node(opposite.num_targets(), [&](std::int64_t node) {
    std::ranges::sort(positions_of(node), {}, [&](auto at) { return std::pair(key(at), at); });
  });
  std::vector<std::uint32_t> reverses(neighbors_.size(), kLimit);
  for_each_node(num_targets(), [&](std::int64_t node) {
    for (std::int64_t at = starts_[node]; at < starts_[node + 1]; ++at) {
      const auto candidates = positions_of(neighbors_[at].node);
      const std::pair wanted(static_cast<std::uint32_t>(node), timed ? times_[at] : 0);
      const auto after = std::ranges::upper_bound(candidates, wanted, {}, key);
      if (after != candidates.begin() && key(after[-1]).first == wanted.first) {
        reverses[neighbors_[at].edge] = opposite.neighbors_[after[-1]].edge;
      }
    }
  });
  return reverses;
}

}  // namespace isobatch

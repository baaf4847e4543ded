#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "counting_sort.hpp"
#include "isobatch/ops/clusters.hpp"
#include "partition.hpp"
#include "slots.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// Up to this many values, counting the lesser ones is faster than a sort's branches.
constexpr std::size_t kMostRanked = 32;

/// Writes distinct values to `out` in ascending order.
void sort_distinct(std::span<const std::int32_t> values, std::int32_t* out) {
  if (values.size() > kMostRanked) {
    std::sort(out, std::ranges::copy(values, out).out);
    return;
  }
  for (const std::int32_t value : values) {
    int rank = 0;
    for (const std::int32_t other : values) rank += other < value ? 1 : 0;
    out[rank] = value;
  }
}

/// Finds each cluster's distinct targets, by following the edges of its nodes.
class EdgePooler {
 public:
  EdgePooler(Incidence& edges, const std::int64_t* cluster, std::int64_t count)
      : cluster_(cluster),
        count_(count),
        source_(edges.by_source.index()),
        target_(edges.by_target.index()),
        edges_(edges.by_source.runs()),
        nodes_(edges_.count),
        first_node_(counting_sort(
            edges_.count, std::identity(), count + 1,
            [=](std::int64_t node) { return cluster[node]; }, nodes_.data())),
        first_edge_(count + 1),
        first_slot_(count + 1),
        targets_(edges.by_source.rows()) {
    first_edge_[0] = 0;
    for (std::int64_t c = 0, i = 0, total = 0; c < count; ++c) {
      for (; i < first_node_[c + 1]; ++i) total += size_of(edges_, nodes_[i]);
      first_edge_[c + 1] = total;
    }
  }

  /// Returns the number of pooled edges. `rank` gets each edge's place among its cluster's.
  std::int64_t find(std::int64_t* rank) {
    // A task's table has an entry for every cluster, so it takes at least as many edges.
    const auto bounds = cut_by_cost(count_, std::max(count_, kTaskCost / 4),
                                    [&](std::int64_t c) { return first_edge_[c] + c; });
    parallel_for(std::ssize(bounds) - 1, [&](std::int64_t task) {
      std::vector<std::int32_t> places(count_ + 1, kUnseen);
      const Scratch<std::int32_t> found(count_ + 1);
      for (std::int64_t c = bounds[task]; c < bounds[task + 1]; ++c) {
        first_slot_[c + 1] = find_targets(c, places.data(), found.data(), rank);
      }
    });
    first_slot_[0] = 0;
    std::partial_sum(first_slot_.data(), first_slot_.data() + count_ + 1, first_slot_.data());
    return first_slot_[count_];
  }

  /// Fills the rows of `edge_index`, and turns the ranks into slots.
  void write(std::int64_t length, std::int64_t* edge_index, std::int64_t* rank) const {
    for_each_segment_range(first_slot_.data(), count_, 0, [&](auto begin, auto end) {
      for (std::int64_t c = begin; c < end; ++c) {
        const std::int32_t* target = targets_.data() + first_edge_[c];
        for (std::int64_t slot = first_slot_[c], stop = first_slot_[c + 1]; slot < stop; ++slot) {
          edge_index[slot] = c;
          edge_index[length + slot] = *target++;
        }
      }
    });
    for_each_range(edges_.offsets[edges_.count], 4, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t e = begin; e < end; ++e) {
        const std::int64_t c = cluster_[source_[e]];
        const std::int64_t own = c < count_ ? rank[e] : kDropped;
        const std::int64_t is_dropped = own >> 63;  // Unpredictable, so nothing branches on it.
        rank[e] = ((first_slot_[c] + own) & ~is_dropped) | (length & is_dropped);
      }
    });
  }

 private:
  static constexpr std::int32_t kUnseen = -2;
  static constexpr std::int32_t kDropped = -1;

  // Calls `body(edge, its target's cluster)`.
  template <typename Body>
  void for_each_edge(std::int64_t c, const Body& body) const {
    const Runs edges = edges_;
    for (std::int64_t i = first_node_[c], last = first_node_[c + 1]; i < last; ++i) {
      const std::int64_t end = edges.offsets[nodes_[i] + 1];
      for (std::int64_t p = edges.offsets[nodes_[i]]; p < end; ++p) {
        const std::int64_t e = member_at(edges, p);
        body(e, static_cast<std::int32_t>(cluster_[target_[e]]));
      }
    }
  }

  // Returns their number. `places` is by cluster, and all unseen before and after.
  std::int64_t find_targets(std::int64_t c, std::int32_t* places, std::int32_t* found,
                            std::int64_t* rank) const {
    places[c] = places[count_] = kDropped;
    std::size_t size = 0;
    for_each_edge(c, [&](std::int64_t, std::int32_t target) {
      found[size] = target;
      size += places[target] == kUnseen ? 1 : 0;
      places[target] = kDropped;
    });
    std::int32_t* const sorted = targets_.data() + first_edge_[c];
    sort_distinct({found, size}, sorted);
    for (std::size_t i = 0; i < size; ++i) places[sorted[i]] = static_cast<std::int32_t>(i);
    for_each_edge(c, [&](std::int64_t e, std::int32_t target) { rank[e] = places[target]; });
    for (std::size_t i = 0; i < size; ++i) places[sorted[i]] = kUnseen;
    places[c] = kUnseen;
    return static_cast<std::int64_t>(size);
  }

  const std::int64_t* cluster_;
  std::int64_t count_;
  const std::int64_t* source_;
  const std::int64_t* target_;
  Runs edges_;
  /// By cluster.
  Scratch<std::int64_t> nodes_;
  Scratch<std::int64_t> first_node_;
  /// A cluster's targets begin where its edges would.
  Scratch<std::int64_t> first_edge_;
  Scratch<std::int64_t> first_slot_;
  Scratch<std::int32_t> targets_;
};

}  // namespace

PooledEdges pool_edges(const Edges& edges, const ArrayView& cluster, std::int64_t num_clusters,
                       std::optional<std::int64_t> slots) {
  const Check check("pool_edges");
  Incidence incidence(check, edges, edges.num_targets);
  check.indices("cluster", cluster, {edges.num_targets});
  check.at_least("the number of clusters", num_clusters, 0);
  if (num_clusters > std::numeric_limits<std::int32_t>::max()) {
    check.fail(num_clusters, " clusters are more than int32 can number");
  }
  check.fits({num_clusters}, DType::Int64);
  const Input<std::int64_t> given(cluster);
  check_range(check, "cluster", given.data(), edges.num_targets, num_clusters + 1);

  EdgePooler pooler(incidence, given.data(), num_clusters);
  Output<std::int64_t> index({incidence.by_source.rows()});
  const Slots pooled(check, "pooled edges", pooler.find(index.data()), slots);
  Output<std::int64_t> edge_index({2, pooled.length()});
  pooler.write(pooled.length(), edge_index.data(), index.data());
  pooled.fill_with_last(num_clusters, edge_index.data());
  pooled.fill_with_last(num_clusters, edge_index.data() + pooled.length());
  return {edge_index.finish(), index.finish(), pooled.mask()};
}

}  // namespace isobatch::ops

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "counting_sort.hpp"
#include "isobatch/core/rounding.hpp"
#include "isobatch/ops/clusters.hpp"
#include "partition.hpp"
#include "slots.hpp"

namespace isobatch::ops {
namespace {

/// Sorts rows by their values, and otherwise keeps their order: a radix sort, with about as many
/// digits as rows. Ids of nodes take one pass, and those of voxels seldom more than two.
void sort_by_value(const std::int64_t* values, std::int64_t count, Scratch<std::int64_t>& rows) {
  if (count == 0) return;
  std::int64_t least = values[rows[0]];
  std::int64_t greatest = least;
  for (std::int64_t i = 0; i < count; ++i) {
    least = std::min(least, values[rows[i]]);
    greatest = std::max(greatest, values[rows[i]]);
  }
  const auto above_least = [least](std::int64_t value) {
    return static_cast<std::uint64_t>(value) - static_cast<std::uint64_t>(least);
  };
  const auto width = [](std::uint64_t value) -> std::int64_t { return std::bit_width(value); };
  const std::int64_t bits = std::max<std::int64_t>(width(above_least(greatest)), 1);
  const std::int64_t step = divide_up(bits, divide_up(bits, width(count) + 1));
  const std::uint64_t digits = std::uint64_t{1} << step;
  Scratch<std::int64_t> sorted(count);
  for (std::int64_t shift = 0; shift < bits; shift += step) {
    counting_sort(
        count, [from = rows.data()](std::int64_t i) { return from[i]; },
        static_cast<std::int64_t>(digits),
        [=](std::int64_t row) { return (above_least(values[row]) >> shift) & (digits - 1); },
        sorted.data());
    std::swap(rows, sorted);
  }
}

/// An edge between two clusters.
struct Link {
  std::uint32_t source;
  std::uint32_t target;
  std::int64_t edge;
};

}  // namespace

Clusters consecutive_clusters(const ArrayView& cluster, const std::optional<ArrayView>& mask,
                              std::optional<std::int64_t> slots) {
  const Check check("consecutive_clusters");
  check.indices("cluster", cluster, {kAny});
  const std::int64_t nodes = cluster.shape[0];
  const RowMask counts(check, "mask", mask, nodes);
  const Input<std::int64_t> values(cluster);
  Scratch<std::int64_t> rows(nodes);
  std::int64_t count = 0;
  for (std::int64_t node = 0; node < nodes; ++node) {
    rows[count] = node;
    count += counts[node] ? 1 : 0;
  }
  sort_by_value(values.data(), count, rows);

  Output<std::int64_t> index({nodes});
  const Scratch<std::int64_t> last(count);
  std::int64_t number = -1;
  for (std::int64_t i = 0; i < count; ++i) {
    number += i == 0 || values[rows[i]] != values[rows[i - 1]] ? 1 : 0;
    index.data()[rows[i]] = number;
    last[number] = rows[i];
  }
  const Slots clusters(check, "clusters", number + 1, slots);
  for (std::int64_t node = 0; count < nodes && node < nodes; ++node) {
    if (!counts[node]) index.data()[node] = clusters.length();
  }
  Output<std::int64_t> last_node({clusters.length()});
  std::copy_n(last.data(), number + 1, last_node.data());
  clusters.fill_with_last(nodes, last_node.data());
  return {index.finish(), last_node.finish(), clusters.mask()};
}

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

  const std::int64_t total = incidence.by_source.rows();
  const std::int64_t* const source = incidence.by_source.index();
  const std::int64_t* const target = incidence.by_target.index();
  const Scratch<Link> memory(2 * total);
  Link* const links = memory.data();
  Link* const by_target = links + total;
  std::int64_t count = 0;
  for (std::int64_t e = 0; e < total; ++e) {
    const std::int64_t from = given[source[e]];
    const std::int64_t to = given[target[e]];
    links[count] = {static_cast<std::uint32_t>(from), static_cast<std::uint32_t>(to), e};
    count += static_cast<int>(from != to) & static_cast<int>(std::max(from, to) < num_clusters);
  }
  const auto sort = [&](const Link* from, std::uint32_t Link::* key, Link* to) {
    counting_sort(
        count, [=](std::int64_t i) { return from[i]; }, num_clusters,
        [=](const Link& link) { return link.*key; }, to);
  };
  sort(links, &Link::target, by_target);
  sort(by_target, &Link::source, links);

  const auto is_new = [=](std::int64_t i) {
    const Link before = links[std::max<std::int64_t>(i - 1, 0)];
    const auto change = (links[i].source ^ before.source) | (links[i].target ^ before.target);
    return static_cast<int>(change != 0) | static_cast<int>(i == 0);
  };
  std::int64_t distinct = 0;
  for (std::int64_t i = 0; i < count; ++i) distinct += is_new(i);
  const Slots pooled(check, "pooled edges", distinct, slots);
  Output<std::int64_t> edge_index({2, pooled.length()});
  Output<std::int64_t> index({total});
  std::int64_t* const sources = edge_index.data();
  std::int64_t* const targets = sources + pooled.length();
  std::int64_t* const slot_of = index.data();
  std::fill_n(slot_of, total, pooled.length());
  for (std::int64_t i = 0, slot = -1; i < count; ++i) {
    slot += is_new(i);
    sources[slot] = links[i].source;
    targets[slot] = links[i].target;
    slot_of[links[i].edge] = slot;
  }
  pooled.fill_with_last(num_clusters, sources);
  pooled.fill_with_last(num_clusters, targets);
  return {edge_index.finish(), index.finish(), pooled.mask()};
}

}  // namespace isobatch::ops

#include "isobatch/ops/triplets.hpp"

#include <algorithm>

#include "counting_sort.hpp"
#include "partition.hpp"
#include "slots.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

/// The edges that count, by target, by source and by number.
struct Incoming {
  Incoming(Incidence& all, const RowMask& mask)
      : edge(all.by_source.rows()), source(all.by_source.rows()) {
    const Runs by_source = all.by_source.runs();
    const std::int64_t* const target = all.by_target.index();
    const std::int64_t nodes = by_source.count;
    offsets = counting_sort(
        all.by_source.rows(), [=](std::int64_t i) { return member_at(by_source, i); }, nodes + 1,
        [&](std::int64_t e) { return mask[e] ? target[e] : nodes; }, edge.data());
    const std::int64_t* const sources = all.by_source.index();
    for (std::int64_t i = 0; i < offsets[nodes]; ++i) source[i] = sources[edge[i]];
  }

  Scratch<std::int64_t> offsets;
  Scratch<std::int64_t> edge;
  Scratch<std::int64_t> source;
};

// As `std::lower_bound`, without a branch that depends on the values.
std::int64_t count_below(const std::int64_t* values, std::int64_t count, std::int64_t limit) {
  if (count == 0) return 0;
  std::int64_t first = 0;
  for (; count > 1; count -= count / 2)
    first += values[first + (count / 2)] < limit ? count / 2 : 0;
  return first + (values[first] < limit ? 1 : 0);
}

}  // namespace

Triplets triplets(const Edges& edges, const std::optional<ArrayView>& mask,
                  std::optional<std::int64_t> slots) {
  const Check check("triplets");
  Incidence incidence(check, edges, edges.num_targets);
  const std::int64_t count = incidence.by_source.rows();
  const RowMask counts(check, "mask", mask, count);
  const std::int64_t* const source = incidence.by_source.index();
  const std::int64_t* const target = incidence.by_target.index();
  const Incoming incoming(incidence, counts);

  // An edge j -> i follows all edges into j but those from i, which lie together among them.
  const Scratch<std::int64_t> before_gap(count);
  const Scratch<std::int64_t> offsets(count + 1);
  offsets[0] = 0;
  for_each_range(count, 2 * kRowCost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t e = begin; e < end; ++e) {
      const std::int64_t first = incoming.offsets[source[e]];
      const std::int64_t degree = counts[e] ? incoming.offsets[source[e] + 1] - first : 0;
      const std::int64_t* const sources = incoming.source.data() + first;
      before_gap[e] = count_below(sources, degree, target[e]);
      offsets[e + 1] = before_gap[e] + degree - count_below(sources, degree, target[e] + 1);
    }
  });
  std::partial_sum(offsets.data(), offsets.data() + count + 1, offsets.data());

  const Slots paths(check, "triplets", offsets[count], slots);
  check.fits({5, paths.length()}, DType::Int64);
  const Shape shape{paths.length()};
  Output<std::int64_t> node_i(shape);
  Output<std::int64_t> node_j(shape);
  Output<std::int64_t> node_k(shape);
  Output<std::int64_t> edge_kj(shape);
  Output<std::int64_t> edge_ji(shape);
  for_each_segment_range(offsets.data(), count, 0, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t e = begin; e < end; ++e) {
      const std::int64_t i = target[e];
      const std::int64_t j = source[e];
      const std::int64_t at = offsets[e];
      const std::int64_t size = offsets[e + 1] - at;
      const std::int64_t first = incoming.offsets[j];
      const std::int64_t before = before_gap[e];
      const std::int64_t gap = incoming.offsets[j + 1] - first - size;
      for (std::int64_t t = 0; t < size; ++t) {
        const std::int64_t from = first + t + (t < before ? 0 : gap);
        node_i.data()[at + t] = i;
        node_j.data()[at + t] = j;
        node_k.data()[at + t] = incoming.source[from];
        edge_kj.data()[at + t] = incoming.edge[from];
        edge_ji.data()[at + t] = e;
      }
    }
  });
  for (const auto* nodes : {&node_i, &node_j, &node_k}) {
    paths.fill_with_last(edges.num_targets, nodes->data());
  }
  for (const auto* steps : {&edge_kj, &edge_ji}) paths.fill_with_last(count, steps->data());
  return {node_i.finish(),  node_j.finish(),  node_k.finish(),
          edge_kj.finish(), edge_ji.finish(), paths.mask()};
}

}  // namespace isobatch::ops

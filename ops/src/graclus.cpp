#include <algorithm>
#include <numeric>

#include "isobatch/ops/clusters.hpp"
#include "partition.hpp"
#include "slots.hpp"

namespace isobatch::ops {
namespace {

/// Null weights are all equal.
template <typename T>
void match(Incidence& edges, const T* weight, const RowMask& mask, std::int64_t* cluster) {
  const Runs runs = edges.by_source.runs();
  const std::int64_t* const target = edges.by_target.index();
  const std::int64_t nodes = runs.count;
  const Scratch<std::uint8_t> flags(nodes);
  std::uint8_t* const is_free = flags.data();
  std::fill_n(is_free, nodes, 1);
  std::iota(cluster, cluster + nodes, 0);
  for (std::int64_t node = 0; node < nodes; ++node) {
    if (is_free[node] == 0) continue;
    std::int64_t partner = nodes;
    T heaviest = 0;
    for (std::int64_t p = runs.offsets[node]; p < runs.offsets[node + 1]; ++p) {
      const std::int64_t e = member_at(runs, p);
      const std::int64_t other = target[e];
      const T own = weight != nullptr ? weight[e] : 0;
      if (is_free[other] == 0 || other == node || !mask[e]) continue;
      if (own > heaviest || (own == heaviest && other < partner)) {
        heaviest = own;
        partner = other;
      }
    }
    if (partner == nodes) continue;
    is_free[node] = is_free[partner] = 0;
    cluster[node] = cluster[partner] = std::min(node, partner);
  }
}

}  // namespace

Array graclus(const Edges& edges, const std::optional<ArrayView>& weight,
              const std::optional<ArrayView>& mask) {
  const Check check("graclus");
  Incidence incidence(check, edges, edges.num_targets);
  const std::int64_t count = incidence.by_source.rows();
  if (weight) check.values("weight", *weight, {count});
  const RowMask counts(check, "mask", mask, count);
  Output<std::int64_t> cluster({edges.num_targets});
  with_precision(weight ? weight->dtype : DType::Float32, [&]<typename T>(T) {
    match(incidence, optional_input<T>(weight).data(), counts, cluster.data());
  });
  return cluster.finish();
}

}  // namespace isobatch::ops

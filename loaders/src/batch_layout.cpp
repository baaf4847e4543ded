#include "batch_layout.hpp"

#include <algorithm>

#include "isobatch/core/rounding.hpp"
#include "padding.hpp"

namespace isobatch {

BatchLayout::BatchLayout(const GraphTable& table, std::span<const std::int64_t> graphs,
                         std::int64_t num_slots)
    : num_real_(std::ssize(graphs)),
      num_slots_(num_slots),
      starts_(table.schema()->num_dimensions() * (num_slots + 1)) {
  for (int d = 0; d < table.schema()->num_dimensions(); ++d) {
    const Offsets& sizes = table.sizes(d);
    std::int64_t* next = starts_.data() + (d * (num_slots_ + 1)) + 1;
    std::int64_t total = 0;
    for (const std::int64_t graph : graphs) {
      const std::int64_t size = sizes.size(graph);
      if (size < 0 || size > kMaxRows - total) {
        fail<InvalidGraphError>("graph ", table.id(graph), " cannot have ", size, " ",
                                table.schema()->dimensions()[d].name);
      }
      *next++ = total += size;
    }
    std::ranges::fill(spare_starts(d), total);
  }
}

void BatchLayout::pad(const Schema& schema, const Budget& budget) {
  const auto& dimensions = schema.dimensions();
  in_pairs_ = budget.pairs_spare_nodes();
  for (int d = 0; d < schema.num_dimensions(); ++d) {
    if (dimensions[d].kind != DimensionKind::Counter) {
      split_evenly(d, budget.slots(d) - real_rows(d), group(dimensions[d]));
    }
  }
  for (int d = 0; d < schema.num_dimensions(); ++d) {
    if (!dimensions[d].has_budget() || dimensions[d].kind == DimensionKind::Nodes) continue;
    const auto anchor = schema.anchor(d);
    if (anchor && dimensions[*anchor].kind == DimensionKind::Nodes) {
      follow(d, *anchor, group(dimensions[*anchor]));
    }
  }
}

std::span<std::int64_t> BatchLayout::spare_starts(int dimension) {
  return std::span(starts_).subspan((dimension * (num_slots_ + 1)) + num_real_,
                                    num_slots_ - num_real_ + 1);
}

void BatchLayout::split_evenly(int dimension, std::int64_t spare, std::int64_t group) {
  const auto bounds = spare_starts(dimension);
  const std::int64_t slots = std::ssize(bounds) - 1;
  for (std::int64_t slot = 0; slot < slots; ++slot) {
    bounds[slot + 1] = bounds[slot] + (group * spare_share(spare / group, slot, slots));
  }
  bounds.back() += spare % group;
}

// Padding edge j lies on spare node, or pair, j * nodes / edges, and belongs to its graph.
void BatchLayout::follow(int dimension, int anchor, std::int64_t group) {
  const std::int64_t edges = spare_rows(dimension);
  const std::int64_t nodes = spare_rows(anchor) / group;
  if (nodes == 0) return;
  const auto edge_bounds = spare_starts(dimension);
  const auto node_bounds = spare_starts(anchor);
  for (std::size_t slot = 1; slot < edge_bounds.size(); ++slot) {
    const std::int64_t nodes_before = (node_bounds[slot] - node_bounds[0]) / group;
    edge_bounds[slot] = edge_bounds[0] + divide_up(nodes_before * edges, nodes);
  }
}

}  // namespace isobatch

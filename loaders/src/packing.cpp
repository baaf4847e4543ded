#include "isobatch/loaders/packing.hpp"

#include "packing_rules.hpp"

namespace isobatch {

PackingProblem PackingProblem::from_table(const GraphTable& table, const FixedSizeOptions& options,
                                          OverSizeStrategy over_size) {
  const Schema& schema = *table.schema();
  const Budget budget(schema, options);
  PackingProblem problem{table.num_graphs(), {}, budget.num_graphs() - 1, over_size, table.ids()};
  for (int d = 0; d < schema.num_dimensions(); ++d) {
    const Dimension& dimension = schema.dimensions()[d];
    if (!dimension.has_budget()) continue;
    problem.constraints.push_back({dimension.name, dimension.kind, table.sizes(d),
                                   budget.capacity(d), budget.slots(d) - budget.capacity(d)});
  }
  return problem;
}

Plan pad_to_max(const PackingProblem& problem, const Plan& groups) {
  validate(problem, groups.graphs);
  if (problem.over_size != OverSizeStrategy::Skip) {
    for (std::int64_t i = 0; i < groups.num_batches(); ++i) {
      require_fit_or_trim(problem, groups.batch(i));
    }
    return groups;
  }
  Plan plan;
  Room room(problem);
  for (std::int64_t i = 0; i < groups.num_batches(); ++i) {
    room.reset();
    for (const std::int64_t graph : groups.batch(i)) {
      (room.try_add(graph) ? plan.graphs : plan.skipped).push_back(graph);
    }
    plan.close_batch();
  }
  return plan;
}

Plan stream_pack(const PackingProblem& problem, std::span<const std::int64_t> order) {
  validate(problem, order);
  Plan plan;
  plan.graphs.reserve(order.size());
  Room room(problem);
  for (const std::int64_t graph : order) {
    if (room.try_add(graph)) {
      plan.graphs.push_back(graph);
      continue;
    }
    if (problem.over_size == OverSizeStrategy::Skip && !room.fits_alone(graph)) {
      plan.skipped.push_back(graph);
      continue;
    }
    plan.close_batch();
    room.reset();
    plan.graphs.push_back(graph);
    if (!room.try_add(graph)) {
      require_fit_or_trim(problem, {&graph, 1});
      plan.close_batch();
    }
  }
  plan.close_batch();
  return plan;
}

}  // namespace isobatch

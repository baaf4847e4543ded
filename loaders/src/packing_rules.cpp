#include "packing_rules.hpp"

#include <algorithm>
#include <numeric>

namespace isobatch {
namespace {

bool is_over(const Constraint& constraint, std::span<const std::int64_t> batch) {
  std::int64_t total = 0;
  return std::ranges::any_of(batch, [&](std::int64_t graph) {
    return (total += constraint.sizes.size(graph)) > constraint.capacity;
  });
}

[[noreturn]] void fail_on(const PackingProblem& problem, const Constraint& constraint,
                          std::span<const std::int64_t> batch) {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> sizes;
  for (const std::int64_t graph : batch) {
    ids.push_back(problem.ids.empty() ? graph : problem.ids[graph]);
    sizes.push_back(constraint.sizes.size(graph));
  }
  fail_over_size(
      {constraint.name, ids, sizes, constraint.capacity, constraint.capacity + constraint.spare},
      problem.over_size);
}

}  // namespace

void validate(const PackingProblem& problem, std::span<const std::int64_t> graphs) {
  if (problem.max_graphs < 1) {
    fail("a batch needs room for at least 1 graph, not ", problem.max_graphs);
  }
  if (!problem.ids.empty() && std::ssize(problem.ids) != problem.dataset_size) {
    fail(problem.ids.size(), " ids cannot name ", problem.dataset_size, " graphs");
  }
  for (const Constraint& constraint : problem.constraints) {
    if (constraint.sizes.num_graphs() != problem.dataset_size) {
      fail("there are ", problem.dataset_size, " graphs, but ", constraint.sizes.num_graphs(),
           " counts of ", constraint.name);
    }
    if (constraint.capacity < 0 || constraint.capacity > kMaxRows) {
      fail("the capacity for ", constraint.name, " must be from 0 to 2^48, not ",
           constraint.capacity);
    }
  }
  check_graph_indices(graphs, problem.dataset_size);
}

void require_fit_or_trim(const PackingProblem& problem, std::span<const std::int64_t> batch) {
  if (std::ssize(batch) > problem.max_graphs) {
    fail_too_many_graphs(std::ssize(batch), problem.max_graphs);
  }
  // Trimming nodes drops their edges too, so only the collator can tell whether that is enough.
  bool loses_nodes = false;
  for (const Constraint& constraint : problem.constraints) {
    if (constraint.kind != DimensionKind::Nodes || !is_over(constraint, batch)) continue;
    if (!trims_nodes(problem.over_size)) fail_on(problem, constraint, batch);
    loses_nodes = true;
  }
  if (loses_nodes || trims_edges(problem.over_size)) return;
  for (const Constraint& constraint : problem.constraints) {
    if (is_over(constraint, batch)) fail_on(problem, constraint, batch);
  }
}

Plan shuffle_batches(const Plan& packed, const std::vector<std::int64_t>& alone, Random& random) {
  std::vector<std::int64_t> order(std::ssize(alone) + packed.num_batches());
  std::iota(order.begin(), order.end(), -std::ssize(alone));
  if (!order.empty()) random.shuffle(std::span(order).first(order.size() - 1));
  Plan plan;
  plan.graphs.reserve(packed.graphs.size() + alone.size());
  for (const std::int64_t index : order) {
    const auto batch = index < 0 ? std::span(&alone[-1 - index], 1) : packed.batch(index);
    plan.graphs.insert(plan.graphs.end(), batch.begin(), batch.end());
    plan.close_batch();
  }
  return plan;
}

}  // namespace isobatch

#include "isobatch/loaders/epoch_length.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <queue>
#include <utility>
#include <vector>

#include "isobatch/core/rounding.hpp"
#include "packing_rules.hpp"
#include "random.hpp"

namespace isobatch {
namespace {

using Integers = std::vector<std::int64_t>;

// The longest of a few tight plans is seldom exceeded. With many graphs, one and a margin do.
constexpr int kReferencePlans = 4;
constexpr std::int64_t kGraphsForOnePlan = 1 << 19;
constexpr std::int64_t kFirstTail = 4;
constexpr int kWholeAttempts = 3;
constexpr std::int64_t kExchangeWindow = 32;

std::int64_t total_size(const Constraint& constraint, std::span<const std::int64_t> graphs) {
  std::int64_t total = 0;
  for (const std::int64_t graph : graphs) total += constraint.sizes.size(graph);
  return total;
}

std::int64_t fewest_batches(const PackingProblem& problem, std::span<const std::int64_t> graphs) {
  std::int64_t fewest = divide_up(std::ssize(graphs), problem.max_graphs);
  for (const Constraint& constraint : problem.constraints) {
    if (constraint.capacity == 0) continue;
    fewest = std::max(fewest, divide_up(total_size(constraint, graphs), constraint.capacity));
  }
  return fewest;
}

void split_fullest(Plan& plan, std::int64_t num_batches) {
  if (plan.num_batches() >= num_batches) return;
  // The number of graphs, and where they begin.
  std::priority_queue<std::pair<std::int64_t, std::int64_t>> batches;
  for (std::int64_t i = 0; i < plan.num_batches(); ++i) {
    batches.emplace(std::ssize(plan.batch(i)), -plan.starts[i]);
  }
  while (plan.num_batches() < num_batches && !batches.empty() && batches.top().first > 1) {
    const auto [size, negated_start] = batches.top();
    batches.pop();
    const std::int64_t middle = (size / 2) - negated_start;
    batches.emplace(size / 2, negated_start);
    batches.emplace(size - (size / 2), -middle);
    plan.starts.push_back(middle);
  }
  std::ranges::sort(plan.starts);
}

void repack_end(const PackingProblem& problem, Plan& plan, std::int64_t num_batches,
                Random& random) {
  int whole_attempts = 0;
  std::int64_t tail = kFirstTail;
  while (plan.num_batches() > num_batches && whole_attempts < kWholeAttempts) {
    const std::int64_t kept = std::max<std::int64_t>(plan.num_batches() - tail, 0);
    const std::int64_t first = plan.starts[kept];
    const Plan end = tight_pack(problem, std::span(plan.graphs).subspan(first), random.bits());
    if (kept + end.num_batches() < plan.num_batches()) {
      std::ranges::copy(end.graphs, plan.graphs.begin() + first);
      plan.starts.resize(kept);
      for (const std::int64_t start : end.starts) plan.starts.push_back(first + start);
    }
    if (kept == 0) ++whole_attempts;
    tail *= 2;
  }
}

/// The positions of the plan's graphs, with graphs of similar size together, in random order.
Integers by_size(const PackingProblem& problem, const Plan& plan, Random& random) {
  Integers positions(plan.graphs.size());
  std::iota(positions.begin(), positions.end(), 0);
  Integers ties = positions;
  random.shuffle(ties);
  std::ranges::sort(positions, [&](std::int64_t a, std::int64_t b) {
    for (const Constraint& constraint : problem.constraints) {
      const std::int64_t difference =
          constraint.sizes.size(plan.graphs[a]) - constraint.sizes.size(plan.graphs[b]);
      if (difference != 0) return difference < 0;
    }
    return ties[a] < ties[b];
  });
  return positions;
}

void exchange_graphs(const PackingProblem& problem, Plan& plan, Random& random) {
  const std::int64_t width = std::ssize(problem.constraints);
  Integers batch_of;
  Integers room;
  for (std::int64_t i = 0; i < plan.num_batches(); ++i) {
    batch_of.insert(batch_of.end(), plan.batch(i).size(), i);
    for (const Constraint& constraint : problem.constraints) {
      room.push_back(constraint.capacity - total_size(constraint, plan.batch(i)));
    }
  }
  const Integers positions = by_size(problem, plan, random);
  Integers growth(width);
  for (std::int64_t i = 1; i < std::ssize(positions); ++i) {
    const std::int64_t a = positions[i];
    const std::int64_t b = positions[i - random.below(std::min(i + 1, kExchangeWindow))];
    const auto room_a = std::span(room).subspan(batch_of[a] * width, width);
    const auto room_b = std::span(room).subspan(batch_of[b] * width, width);
    bool fits = true;
    for (std::int64_t d = 0; d < width; ++d) {
      const Offsets& sizes = problem.constraints[d].sizes;
      growth[d] = sizes.size(plan.graphs[b]) - sizes.size(plan.graphs[a]);
      fits &= growth[d] <= room_a[d] && -growth[d] <= room_b[d];
    }
    if (!fits) continue;
    for (std::int64_t d = 0; d < width; ++d) {
      room_a[d] -= growth[d];
      room_b[d] += growth[d];
    }
    std::swap(plan.graphs[a], plan.graphs[b]);
  }
}

}  // namespace

Plan reference_plan(const PackingProblem& problem, std::span<const std::int64_t> order,
                    Packing packing) {
  validate(problem, order);
  Integers graphs(order.begin(), order.end());
  if (problem.over_size == OverSizeStrategy::Skip) {
    const Room room(problem);
    std::erase_if(graphs, [&](std::int64_t graph) { return !room.fits_alone(graph); });
  }
  std::ranges::sort(graphs);
  if (packing == Packing::Stream) {
    Random(0).shuffle(graphs);
    return stream_pack(problem, graphs);
  }
  Plan plan = tight_pack(problem, graphs, 0);
  if (std::ssize(graphs) >= kGraphsForOnePlan) {
    const auto excess = static_cast<double>(plan.num_batches() - fewest_batches(problem, graphs));
    if (excess > 1) split_fullest(plan, plan.num_batches() + std::llround(std::sqrt(excess)));
    return plan;
  }
  for (int seed = 1; seed < kReferencePlans; ++seed) {
    Plan other = tight_pack(problem, graphs, seed);
    if (other.num_batches() > plan.num_batches()) plan = std::move(other);
  }
  return plan;
}

Plan fit_length(const PackingProblem& problem, Plan plan, std::int64_t num_batches, Packing packing,
                std::uint64_t seed) {
  validate(problem, plan.graphs);
  Random random(seed);
  repack_end(problem, plan, num_batches, random);
  if (plan.num_batches() > num_batches) {
    Plan reference = reference_plan(problem, plan.graphs, packing);
    if (reference.num_batches() < plan.num_batches()) {
      exchange_graphs(problem, reference, random);
      reference = shuffle_batches(reference, {}, random);
      reference.skipped = std::move(plan.skipped);
      plan = std::move(reference);
    }
  }
  split_fullest(plan, num_batches);
  return plan;
}

}  // namespace isobatch

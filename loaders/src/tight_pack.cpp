#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "isobatch/core/rounding.hpp"
#include "isobatch/loaders/packing.hpp"
#include "packing_rules.hpp"
#include "random.hpp"
#include "sorted_packer.hpp"
#include "window_packer.hpp"

namespace isobatch {
namespace {

using Integers = std::vector<std::int64_t>;

// Among few batches, one above the bound is a large loss, and packing again is cheap.
constexpr std::int64_t kRetriedBatches = 150;
constexpr std::int64_t kMostRetries = 5;
constexpr std::int64_t kGraphsForRandomTies = 1 << 16;

/// The graphs that fit a batch on their own, in the dimensions that can limit a batch.
struct Packable {
  /// An index and then the sizes, for each graph.
  Integers rows;
  Integers capacity;
  std::int64_t max_graphs = 0;
  std::int64_t lower_bound = 0;
  Integers oversized;

  [[nodiscard]] std::int64_t width() const { return 1 + std::ssize(capacity); }
  [[nodiscard]] std::int64_t count() const { return std::ssize(rows) / width(); }
};

void gather(const PackingProblem& problem, std::span<const std::int64_t> order,
            Packable& packable) {
  const std::int64_t width = 1 + std::ssize(problem.constraints);
  packable.rows.resize(order.size() * width);
  std::int64_t* row = packable.rows.data();
  for (const std::int64_t graph : order) {
    bool fits = true;
    row[0] = graph;
    for (std::int64_t d = 1; d < width; ++d) {
      row[d] = problem.constraints[d - 1].sizes.size(graph);
      fits &= row[d] <= problem.constraints[d - 1].capacity;
    }
    if (fits) {
      row += width;
    } else {
      packable.oversized.push_back(graph);
    }
  }
  packable.rows.resize(row - packable.rows.data());
}

Packable select_packable(const PackingProblem& problem, std::span<const std::int64_t> order) {
  Packable packable;
  gather(problem, order, packable);
  Integers& rows = packable.rows;
  const std::int64_t width = 1 + std::ssize(problem.constraints);
  const std::int64_t count = std::ssize(rows) / width;
  packable.max_graphs = std::clamp<std::int64_t>(count, 1, problem.max_graphs);
  packable.lower_bound = divide_up(count, packable.max_graphs);

  Integers columns{0};
  for (std::int64_t d = 1; d < width; ++d) {
    __uint128_t total = 0;
    std::uint64_t bits = 0;
    std::int64_t largest = 0;
    for (std::int64_t at = d; at < std::ssize(rows); at += width) {
      total += rows[at];
      bits |= rows[at];
      largest = std::max(largest, rows[at]);
    }
    std::int64_t capacity = problem.constraints[d - 1].capacity;
    if (largest <= capacity / packable.max_graphs) continue;
    // Edges often come in pairs, and then an odd slot can never be filled.
    capacity -= capacity % (std::int64_t{1} << std::countr_zero(bits));
    packable.capacity.push_back(capacity);
    packable.lower_bound = std::max(packable.lower_bound,
                                    static_cast<std::int64_t>((total + capacity - 1) / capacity));
    columns.push_back(d);
  }
  if (std::ssize(columns) == width) return packable;
  std::int64_t kept = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    for (const std::int64_t column : columns) rows[kept++] = rows[(i * width) + column];
  }
  rows.resize(kept);
  return packable;
}

// Sorted as a whole, a small dataset would give each graph the same partner in every epoch.
Plan pack_sorted_parts(const Packable& packable) {
  const std::int64_t parts = packable.count() < kGraphsForRandomTies ? 4 : 1;
  Plan plan;
  for (std::int64_t part = 0; part < parts; ++part) {
    const std::int64_t begin = packable.count() * part / parts * packable.width();
    const std::int64_t end = packable.count() * (part + 1) / parts * packable.width();
    pack_largest_first(std::span(packable.rows).subspan(begin, end - begin), packable.capacity,
                       packable.max_graphs, plan);
  }
  return plan;
}

Plan pack(Packable& packable, Random& random) {
  if (packable.capacity.empty()) {
    random.shuffle(packable.rows);
    return Plan::chunks(packable.rows, packable.max_graphs);
  }
  const auto attempt = [&] {
    random.shuffle(packable.rows, packable.width());
    return pack_through_window(packable.rows, packable.capacity, packable.max_graphs, random);
  };
  Plan plan = attempt();
  const std::int64_t retries =
      std::min(kMostRetries, kRetriedBatches / std::max<std::int64_t>(plan.num_batches(), 1));
  for (std::int64_t retry = 0; retry < retries && plan.num_batches() == packable.lower_bound + 1;
       ++retry) {
    Plan other = attempt();
    if (other.num_batches() < plan.num_batches()) plan = std::move(other);
  }
  // Sorting shuffles less, so it has to save half a percent.
  const std::int64_t to_beat = plan.num_batches() - 1 - (plan.num_batches() / 200);
  if (to_beat <= packable.lower_bound) return plan;
  Plan sorted = pack_sorted_parts(packable);
  if (sorted.num_batches() < to_beat) plan = std::move(sorted);
  return plan;
}

}  // namespace

Plan tight_pack(const PackingProblem& problem, std::span<const std::int64_t> order,
                std::uint64_t seed) {
  validate(problem, order);
  Packable packable = select_packable(problem, order);
  const bool skips = problem.over_size == OverSizeStrategy::Skip;
  if (!skips) {
    for (const std::int64_t graph : packable.oversized) require_fit_or_trim(problem, {&graph, 1});
  }
  Random random(seed);
  Plan packed = pack(packable, random);
  // For millions of graphs, whatever is held beside the next plan sets the peak of memory.
  packable.rows = Integers();
  // Both packers start with the largest graphs.
  Plan plan = shuffle_batches(packed, skips ? Integers{} : packable.oversized, random);
  if (skips) plan.skipped = packable.oversized;
  if (packed.num_batches() == packable.lower_bound) return plan;
  packed = Plan();

  Plan streamed = stream_pack(problem, order);
  if (streamed.num_batches() >= plan.num_batches()) return plan;
  plan = shuffle_batches(streamed, {}, random);
  plan.skipped = std::move(streamed.skipped);
  return plan;
}

}  // namespace isobatch

#include "isobatch/loaders/planner.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "isobatch/loaders/packing.hpp"
#include "random.hpp"

namespace isobatch {
namespace {

using Integers = std::vector<std::int64_t>;

// Of the 5% that is promised, the rest covers the variation between epochs.
constexpr double kTolerance = 0.035;
// A spare graph slot costs a row of the readout, far less than the nodes and edges of a graph.
constexpr double kGraphSlotWeight = 0.03;
// Trials on a large dataset pack a sample of it, of at least this many graphs and batches.
constexpr std::int64_t kTrialGraphs = 20'000;
constexpr std::int64_t kTrialBatches = 600;

/// Slots for each demand, then for the graphs.
using Slots = Integers;

struct Outcome {
  Slots slots;
  double graphs_per_batch = 0;
  double waste = 0;
};

std::int64_t round_up(double value, std::int64_t multiple) {
  const double rounded =
      std::ceil(value / static_cast<double>(multiple)) * static_cast<double>(multiple);
  return static_cast<std::int64_t>(std::min(rounded, static_cast<double>(kMaxRows)));
}

/// Proposes budgets, and judges them by packing the graphs.
class Trials {
 public:
  Trials(const BudgetRequest& request, Packing packing, std::int64_t multiple_of)
      : request_(request),
        packing_(packing),
        multiple_of_(multiple_of),
        order_(request.dataset_size) {
    if (request.dataset_size < 1) fail("there are no graphs to plan a budget for");
    if (multiple_of < 1) fail("multiple_of must be at least 1, not ", multiple_of);
    for (const Demand& demand : request.demands) {
      if (demand.sizes.num_graphs() != request.dataset_size) {
        fail("there are ", request.dataset_size, " graphs, but ", demand.sizes.num_graphs(),
             " counts of ", demand.name);
      }
      largest_.push_back(static_cast<double>(demand.sizes.largest()));
    }
    std::iota(order_.begin(), order_.end(), 0);
    Random(0).shuffle(order_);
  }

  [[nodiscard]] double count() const { return static_cast<double>(request_.dataset_size); }

  /// Room for `graphs` mean graphs and for the largest one. There are `headroom` times as many
  /// graph slots as that leaves graphs in a batch.
  [[nodiscard]] Slots propose(double graphs, double headroom) const {
    Slots slots;
    double fitting = count();
    bool limited = false;
    for (std::size_t d = 0; d < largest_.size(); ++d) {
      const Demand& demand = request_.demands[d];
      const auto total = static_cast<double>(demand.sizes.total());
      const double capacity = std::max(largest_[d], std::ceil(total * graphs / count()));
      slots.push_back(
          round_up(std::max(capacity + static_cast<double>(demand.spare), 1.0), multiple_of_));
      if (total > 0) fitting = std::min(fitting, capacity * count() / total);
      limited |= total > 0;
    }
    const double real = std::clamp(std::ceil(limited ? fitting * headroom : graphs), 1.0, count());
    slots.push_back(round_up(real + 1, multiple_of_));
    return slots;
  }

  const Outcome& judge(const Slots& slots) {
    if (const std::int64_t most = std::ranges::max(slots); most > kMaxSlots) {
      fail("a batch would need ", most, " slots in one dimension, but the limit is ", kMaxSlots,
           "; ask for fewer graphs in a batch");
    }
    const auto [entry, is_new] = outcomes_.try_emplace(slots, Outcome{slots});
    Outcome& outcome = entry->second;
    if (!is_new) return outcome;
    outcome.graphs_per_batch = pack(slots);
    const auto waste_of = [&](double mean_size, std::int64_t slot_count) {
      return 1 - (mean_size * outcome.graphs_per_batch / static_cast<double>(slot_count));
    };
    for (std::size_t d = 0; d < largest_.size(); ++d) {
      const double mean = static_cast<double>(request_.demands[d].sizes.total()) / count();
      outcome.waste += waste_of(mean, slots[d]) / static_cast<double>(largest_.size());
    }
    outcome.waste += kGraphSlotWeight * waste_of(1, slots.back());
    return outcome;
  }

  [[nodiscard]] FixedSizeOptions options(const Slots& slots) const {
    FixedSizeOptions result{.slots = {}, .num_graphs = slots.back()};
    for (std::size_t d = 0; d < largest_.size(); ++d)
      result.slots[request_.demands[d].name] = slots[d];
    return result;
  }

 private:
  // With few batches one more is a large share, so a budget is judged by its worst of several
  // packings.
  [[nodiscard]] double pack(const Slots& slots) const {
    PackingProblem problem{request_.dataset_size, {}, slots.back() - 1};
    for (std::size_t d = 0; d < largest_.size(); ++d) {
      const Demand& demand = request_.demands[d];
      problem.constraints.push_back(
          {demand.name, DimensionKind::Own, demand.sizes, slots[d] - demand.spare});
    }
    const std::int64_t size =
        std::min(request_.dataset_size, std::max(kTrialGraphs, kTrialBatches * slots.back()));
    const auto sample = std::span(order_).first(size);
    if (packing_ == Packing::Stream) {
      return static_cast<double>(size) /
             static_cast<double>(stream_pack(problem, sample).num_batches());
    }
    std::int64_t batches = 1;
    for (std::int64_t seed = 0; seed < 8 && seed * batches < 200 && seed * size < kTrialGraphs;
         ++seed) {
      batches = std::max(batches, tight_pack(problem, sample, seed).num_batches());
    }
    return static_cast<double>(size) / static_cast<double>(batches);
  }

  const BudgetRequest& request_;
  Packing packing_;
  std::int64_t multiple_of_;
  Integers order_;
  std::vector<double> largest_;
  std::map<Slots, Outcome> outcomes_;
};

/// Keeps the best of the budgets that it is shown.
class Search {
 public:
  Search(const BudgetRequest& request, Trials& trials, double target)
      : request_(request), trials_(trials), target_(target) {}

  void consider(double graphs, double headroom) {
    const Slots slots = trials_.propose(graphs, headroom);
    if (!affordable(slots)) return;
    const Outcome& outcome = trials_.judge(slots);
    if (best_ == nullptr || rank(outcome) < rank(*best_)) {
      best_ = &outcome;
      best_graphs_ = graphs;
    }
  }

  [[nodiscard]] bool affordable(const Slots& slots) const {
    return !request_.max_bytes || batch_bytes(request_, trials_.options(slots)) <=
                                      static_cast<double>(*request_.max_bytes);
  }
  [[nodiscard]] const Outcome& best() const { return *best_; }
  [[nodiscard]] double best_graphs() const { return best_graphs_; }
  [[nodiscard]] bool on_target() const { return best_ != nullptr && rank(*best_).first == 0; }
  void aim_at(double target) { target_ = target; }

 private:
  // Within the tolerance, a percent off the target counts as a tenth of a percent of waste.
  [[nodiscard]] std::pair<double, double> rank(const Outcome& outcome) const {
    const double miss = std::abs((outcome.graphs_per_batch / target_) - 1);
    return {miss > kTolerance ? miss : 0, outcome.waste + (miss / 10)};
  }

  const BudgetRequest& request_;
  Trials& trials_;
  double target_;
  const Outcome* best_ = nullptr;
  double best_graphs_ = 0;
};

constexpr double kHeadroom = 1.25;

// The most graphs, up to `wanted`, whose budget stays within the bytes allowed.
double affordable_graphs(const BudgetRequest& request, const Trials& trials, const Search& search,
                         double wanted) {
  if (search.affordable(trials.propose(wanted, kHeadroom))) return wanted;
  const Slots smallest = trials.propose(1, 0);
  if (!search.affordable(smallest)) {
    fail("max_bytes is ", request.max_bytes.value_or(0),
         ", but a batch that holds the largest graph takes ",
         static_cast<std::int64_t>(batch_bytes(request, trials.options(smallest))), " bytes");
  }
  double low = 1;
  for (double high = wanted; high - low > 1e-4 * high;) {
    const double middle = std::midpoint(low, high);
    (search.affordable(trials.propose(middle, kHeadroom)) ? low : high) = middle;
  }
  return low;
}

}  // namespace

BudgetRequest BudgetRequest::from_table(const GraphTable& table) {
  constexpr std::int64_t kIndex = sizeof(std::int64_t);
  const Schema& schema = *table.schema();
  Integers bytes(schema.num_dimensions());
  for (const Field& field : schema.fields())
    bytes[field.level] += field.type.planes() * field.type.row_bytes();
  BudgetRequest request{.dataset_size = table.num_graphs(), .demands = {}, .bytes_per_graph = 1};
  for (int d = 0; d < schema.num_dimensions(); ++d) {
    const Dimension& dimension = schema.dimensions()[d];
    const std::int64_t index = dimension.kind == DimensionKind::Nodes ? kIndex : 0;
    if (dimension.has_budget()) {
      request.demands.push_back(
          {dimension.name, table.sizes(d), schema.needs_spare(d) ? 1 : 0, bytes[d] + index + 1});
    }
    request.bytes_per_graph +=
        index + (dimension.has_budget() ? 0 : bytes[d] * dimension.rows_per_graph);
    request.bytes_per_batch += index;
  }
  return request;
}

double batch_bytes(const BudgetRequest& request, const FixedSizeOptions& options) {
  const auto product = [](std::int64_t slots, std::int64_t bytes) {
    return static_cast<double>(slots) * static_cast<double>(bytes);
  };
  double bytes = product(options.num_graphs, request.bytes_per_graph) +
                 static_cast<double>(request.bytes_per_batch);
  for (const Demand& demand : request.demands)
    bytes += product(options.slots.at(demand.name), demand.bytes_per_slot);
  return bytes;
}

FixedSizeOptions plan_budget(const BudgetRequest& request, double graphs_per_batch) {
  if (!std::isfinite(graphs_per_batch) || graphs_per_batch < 1) {
    fail("graphs_per_batch must be at least 1, not ", graphs_per_batch);
  }
  Trials trials(request, Packing::Tight, request.multiple_of);
  double target = std::min(graphs_per_batch, trials.count());
  Search search(request, trials, target);
  target = affordable_graphs(request, trials, search, target);
  // If the largest graph leaves room for more in every dimension, that room is used.
  const Slots smallest = trials.propose(1, kHeadroom);
  if (search.affordable(smallest) && static_cast<double>(smallest.back()) > target) {
    target = std::max(target, trials.judge(smallest).graphs_per_batch);
  }
  search.aim_at(target);

  // Whole numbers of batches around the target, each with more and more room to spare.
  const double batches = trials.count() / target;
  for (const double whole : {std::ceil(batches), std::max(std::floor(batches), 1.0)}) {
    for (const double margin : {1.0, 1.002, 1.005, 1.01, 1.02, 1.04}) {
      search.consider(trials.count() / whole * margin, kHeadroom);
    }
    if (batches > 200) break;
  }
  for (const double less : {0.97, 0.985}) search.consider(std::max(target * less, 1.0), kHeadroom);
  // Few graphs a batch, or many dimensions, pack less tightly. Rounding up may give too much room.
  double scale = 1.02;
  while (!search.on_target() && scale < 16) {
    scale *= scale < 2 ? 1.04 : 1.2;
    search.consider(std::max(target / scale, 1.0), kHeadroom);
    search.consider(std::min(target * scale, trials.count()), kHeadroom);
    search.consider(std::min(target * scale, trials.count()), 1 / scale);
  }
  search.consider(1, 0);
  // Some graph slots always stay spare: without them the packer could not choose batch-mates
  // freely.
  for (const double headroom : {1.1, 1.6, 2.5}) search.consider(search.best_graphs(), headroom);
  return trials.options(search.best().slots);
}

FixedSizeOptions plan_budget_within(const BudgetRequest& request, std::int64_t graph_slots,
                                    Packing packing) {
  if (graph_slots < 2 || graph_slots > kMaxSlots)
    fail("a batch cannot have ", graph_slots, " graph slots");
  Trials trials(request, packing, 1);
  const double most = std::min(static_cast<double>(graph_slots - 1), trials.count());
  const Outcome* best = nullptr;
  for (const double share : {1.0, 0.95, 0.9, 0.8}) {
    // A whole number of batches, and for each the room that its packing is likely to waste.
    const double graphs = trials.count() / std::ceil(trials.count() / (most * share));
    Slots slots = trials.propose(packing == Packing::Tight ? graphs * 1.002 : graphs + 0.7, 1);
    slots.back() = graph_slots;
    const Outcome& outcome = trials.judge(slots);
    const auto cost = [&](const Outcome& one) {
      return one.waste - (0.1 * one.graphs_per_batch / most);
    };
    if (best == nullptr || cost(outcome) < cost(*best)) best = &outcome;
  }
  return trials.options(best->slots);
}

}  // namespace isobatch

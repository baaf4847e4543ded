#include "window_packer.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "packing_window.hpp"

namespace isobatch {
namespace {

using Goal = WindowSearch::Goal;
using Row = PackingWindow::Row;

// A graph that takes this share of a batch is hard to place later, so it opens one.
constexpr float kLargeShare = 0.2F;
// How far the dimensions may drift apart, as a share of the room that is left to correct it in.
constexpr float kImbalance = 0.2F;
// With room for fewer mean graphs than this, graphs are chosen to fill the batch.
constexpr float kClosingGraphs = 2;
// Small graphs are the scarce ones, so two replace one only for this share of a mean graph.
constexpr float kSplitGain = 0.05F;
// The searches spent on a batch that still wastes too much.
constexpr int kExchanges = 48;

/// See `WindowSearch`.
struct Fit {
  float need;
  float room;

  [[nodiscard]] float imbalance() const { return need - room; }
};

/// Most of a batch is taken in the window's random order, which keeps the plan a shuffle. Searches
/// only correct a drift between the dimensions, and close the batch. The number of graphs is one
/// more dimension, the last, in which every graph has the size 1.
class WindowPacker {
 public:
  WindowPacker(std::span<const std::int64_t> rows, std::span<const std::int64_t> capacity,
               std::int64_t max_graphs, Random& random)
      : dimensions_(static_cast<int>(capacity.size())),
        window_(rows, dimensions_),
        random_(random),
        capacity_(capacity.begin(), capacity.end()),
        unpacked_(dimensions_ + 1),
        allowed_(dimensions_ + 1),
        free_as_float_(dimensions_) {
    capacity_.push_back(max_graphs);
    for (const std::int64_t limit : capacity_) scale_.push_back(1 / static_cast<float>(limit));
    for (std::size_t at = 0; at < rows.size(); at += 1 + dimensions_) {
      for (int d = 0; d < dimensions_; ++d) unpacked_[d] += static_cast<double>(rows[at + 1 + d]);
    }
    graphs_left_ = std::ssize(rows) / (1 + dimensions_);
  }

  Plan run() {
    Plan plan;
    plan.graphs.reserve(graphs_left_);
    while (graphs_left_ > 0) {
      open_batch();
      fill();
      improve();
      for (const Row row : members_) plan.graphs.push_back(row[0]);
      plan.close_batch();
      graphs_left_ -= std::ssize(members_);
      for (int d = 0; d < dimensions_; ++d)
        unpacked_[d] -= static_cast<double>(capacity_[d] - free_[d]);
    }
    return plan;
  }

 private:
  // The dimension that needs the most batches may waste only half of what rounding that number up
  // leaves, since the last batches have few graphs to choose from. The others must waste something
  // on average, and may waste twice that in one batch.
  void open_batch() {
    unpacked_[dimensions_] = static_cast<double>(graphs_left_);
    const auto batches_for = [&](int d) {
      return unpacked_[d] / static_cast<double>(capacity_[d]);
    };
    double batches = 0;
    for (int d = 0; d <= dimensions_; ++d) batches = std::max(batches, batches_for(d));
    const double rounding = 1 - (batches / std::ceil(batches));
    for (int d = 0; d <= dimensions_; ++d) {
      const double share = (2 * (1 - (batches_for(d) / batches))) + (rounding / 2);
      allowed_[d] = static_cast<float>(share * static_cast<double>(capacity_[d]));
    }
    mean_share_ = static_cast<float>(batches / unpacked_[dimensions_]);
    free_ = capacity_;
    members_.clear();
  }

  [[nodiscard]] Fit fit_with(Row row) const {
    Fit fit = count_fit(row != nullptr ? 1 : 0);
    for (int d = 0; d < dimensions_; ++d) {
      const auto free = static_cast<float>(free_[d] - (row != nullptr ? row[1 + d] : 0));
      fit.need = std::max(fit.need, (free - allowed_[d]) * scale_[d]);
      fit.room = std::min(fit.room, free * scale_[d]);
    }
    return fit;
  }

  [[nodiscard]] Fit count_fit(int added) const {
    const auto free = static_cast<float>(free_[dimensions_] - added);
    return {(free - allowed_[dimensions_]) * scale_[dimensions_], free * scale_[dimensions_]};
  }

  // The kernel works in floats, which round large sizes, so its answer is checked.
  [[nodiscard]] int search(Goal goal) {
    if (free_[dimensions_] <= 0) return -1;
    for (int d = 0; d < dimensions_; ++d) free_as_float_[d] = static_cast<float>(free_[d]);
    const Fit count = count_fit(1);
    const int slot = search_({goal, dimensions_, window_.sizes(), free_as_float_.data(),
                              allowed_.data(), scale_.data(), count.need, count.room});
    return slot >= 0 && fit_with(window_.at(slot)).room >= 0 ? slot : -1;
  }

  void account(Row row, std::int64_t sign) {
    for (int d = 0; d < dimensions_; ++d) free_[d] -= sign * row[1 + d];
    free_[dimensions_] -= sign;
  }

  void add(int slot) {
    members_.push_back(window_.take(slot));
    account(members_.back(), 1);
  }

  void fill() {
    const int largest = search(Goal::Largest);
    const bool is_large = largest >= 0 && fit_with(window_.at(largest)).room < 1 - kLargeShare;
    add(is_large ? largest : window_.next_slot());
    for (Fit now = fit_with(nullptr); now.room > kClosingGraphs * mean_share_;) {
      int slot = window_.next_slot();
      if (slot < 0) return;
      Fit next = fit_with(window_.at(slot));
      if (next.room < 0 || next.imbalance() > std::max(now.imbalance(), kImbalance * next.room)) {
        slot = search(Goal::Balance);
        if (slot < 0) return;
        next = fit_with(window_.at(slot));
      }
      add(slot);
      now = next;
    }
    top_up();
  }

  void top_up() {
    for (int slot = search(Goal::Fill); slot >= 0; slot = search(Goal::Fill)) add(slot);
  }

  void improve() {
    if (std::ssize(members_) == graphs_left_) return;
    bool changed = false;
    float need = fit_with(nullptr).need;
    for (int attempt = 0; attempt < kExchanges && need > 0 && members_.size() > 1; ++attempt) {
      constexpr std::array<std::array<int, 2>, 4> kMoves{{{1, 1}, {2, 2}, {1, 2}, {2, 1}}};
      const auto [leaving, entering] = kMoves[attempt % kMoves.size()];
      if (leaving < std::ssize(members_) && exchange(leaving, entering, need)) {
        need = fit_with(nullptr).need;
        changed = true;
      }
    }
    if (changed) top_up();
  }

  // Tries random members against a random graph, if two enter, and the best one for the rest.
  bool exchange(int leaving, int entering, float need) {
    const std::int64_t count = std::ssize(members_);
    for (std::int64_t last = count - 1; last >= count - leaving; --last) {
      std::swap(members_[last], members_[1 + random_.below(last)]);
      account(members_[last], -1);
    }
    const int first = entering == 2 ? random_fitting_slot() : -1;
    int second = -1;
    if (first >= 0) {
      account(window_.at(first), 1);
      window_.hide(first);
    }
    if (first >= 0 || entering == 1) second = search(Goal::Fill);
    const float gain = entering > leaving ? kSplitGain * mean_share_ : 0;
    const float its_need = second >= 0 ? fit_with(window_.at(second)).need : need;
    const bool better = its_need < need - gain || its_need <= 0;
    if (first >= 0) {
      account(window_.at(first), -1);
      window_.show(first);
    }
    for (std::int64_t last = count - leaving; last < count; ++last) {
      if (better) {
        window_.give_back(members_[last]);
      } else {
        account(members_[last], 1);
      }
    }
    if (!better) return false;
    members_.resize(count - leaving);
    if (first >= 0) add(first);
    add(second);
    window_.settle();
    return true;
  }

  int random_fitting_slot() {
    for (int attempt = 0; attempt < 4; ++attempt) {
      const auto slot = static_cast<int>(random_.below(kWindow));
      if (window_.at(slot) != nullptr && fit_with(window_.at(slot)).room >= 0) return slot;
    }
    return -1;
  }

  int dimensions_;
  PackingWindow window_;
  Random& random_;
  int (*search_)(const WindowSearch&) = kernels<PackingKernels>().search_window;
  std::int64_t graphs_left_ = 0;
  // By dimension.
  std::vector<std::int64_t> capacity_;
  std::vector<float> scale_;
  std::vector<double> unpacked_;
  // The open batch.
  std::vector<Row> members_;
  std::vector<std::int64_t> free_;
  std::vector<float> allowed_;
  std::vector<float> free_as_float_;
  float mean_share_ = 0;
};

}  // namespace

Plan pack_through_window(std::span<const std::int64_t> rows, std::span<const std::int64_t> capacity,
                         std::int64_t max_graphs, Random& random) {
  return WindowPacker(rows, capacity, max_graphs, random).run();
}

}  // namespace isobatch

#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "isobatch/loaders/packing.hpp"
#include "random.hpp"

namespace isobatch {

/// Checks the problem, and that `graphs` are among its graphs.
void validate(const PackingProblem& problem, std::span<const std::int64_t> graphs);

/// Throws `OverSizeError` unless `batch` fits, or trimming may make it fit.
void require_fit_or_trim(const PackingProblem& problem, std::span<const std::int64_t> batch);

/// The batches, and one for each graph of `alone`, in random order. The last batch stays last, for
/// `drop_last`.
[[nodiscard]] Plan shuffle_batches(const Plan& packed, const std::vector<std::int64_t>& alone,
                                   Random& random);

/// The room left in a batch that is being filled.
class Room {
 public:
  explicit Room(const PackingProblem& problem)
      : problem_(problem), left_(problem.constraints.size()) {
    reset();
  }

  void reset() {
    graphs_left_ = problem_.max_graphs;
    for (std::size_t d = 0; d < left_.size(); ++d) left_[d] = problem_.constraints[d].capacity;
  }

  [[nodiscard]] bool try_add(std::int64_t graph) {
    if (graphs_left_ == 0) return false;
    for (std::size_t d = 0; d < left_.size(); ++d) {
      if (problem_.constraints[d].sizes.size(graph) > left_[d]) return false;
    }
    for (std::size_t d = 0; d < left_.size(); ++d) {
      left_[d] -= problem_.constraints[d].sizes.size(graph);
    }
    --graphs_left_;
    return true;
  }

  [[nodiscard]] bool fits_alone(std::int64_t graph) const {
    return std::ranges::all_of(problem_.constraints, [&](const Constraint& constraint) {
      return constraint.sizes.size(graph) <= constraint.capacity;
    });
  }

 private:
  const PackingProblem& problem_;
  std::vector<std::int64_t> left_;
  std::int64_t graphs_left_ = 0;
};

}  // namespace isobatch

#pragma once

#include <cstdint>
#include <span>

#include "isobatch/loaders/packing.hpp"
#include "isobatch/loaders/planner.hpp"

namespace isobatch {

// Trainers ask for the length of an epoch once, but packing gives each order another. So a loader
// takes the length from `reference_plan`, and brings each epoch's plan to it with `fit_length`.

/// A plan of a length that most orders of these graphs reach or nearly reach. It depends on which
/// graphs `order` holds, and not on their order. Skipped graphs are not listed.
[[nodiscard]] Plan reference_plan(const PackingProblem& problem,
                                  std::span<const std::int64_t> order, Packing packing);

/// The graphs of `plan` in `num_batches`, none of them empty. A short plan has its fullest batches
/// split, which keeps the order. A long one has its end packed again, more tightly. Failing that,
/// the result is the reference plan, with graphs of similar size exchanged at random.
///
/// The length of the reference plan is always reached; of another, it gives the nearest it finds.
[[nodiscard]] Plan fit_length(const PackingProblem& problem, Plan plan, std::int64_t num_batches,
                              Packing packing, std::uint64_t seed);

}  // namespace isobatch

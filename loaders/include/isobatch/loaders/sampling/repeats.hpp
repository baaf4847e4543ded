#pragma once

#include <cstdint>
#include <optional>

#include "isobatch/loaders/sampling/sample.hpp"

// Training loops take the first rows of a batch for its seeds, and all rows of a list for its
// links. These functions give a short sample as many as a full one has, by repeating its own.
namespace isobatch {

/// The type of the nodes that a sample was drawn around; none for links, clusters or no inputs.
[[nodiscard]] std::optional<int> seed_type(const Sample& sample);

/// Inserts repeats of the seeds after them, up to `slots` rows, and returns their number.
///
/// Each repeat receives its seed's edges from a copy of the neighbourhood, which follows the
/// sample's own rows and never touches them. So a model gives a repeat the result of its seed, and
/// the sample's own results stay as they were. The copy ends where `capacity` does, nearest hops
/// first. It counts in no hop, and lies in graphs after the sample's own: one for each repeat if
/// the sample is disjoint, which `num_graphs` then counts.
std::int64_t repeat_seeds(Sample& sample, std::int64_t slots, const SampleCapacity& capacity);

/// Lengthens a list that has rows to `slots`, by repeating them in order.
void repeat_rows(SampledEdges& list, std::int64_t slots);

}  // namespace isobatch

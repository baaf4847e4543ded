#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "isobatch/loaders/sampling/neighbor_sampler.hpp"

namespace isobatch {

/// Makes the sample for some of a loader's inputs, given by position, and a random seed. No inputs
/// give an empty sample. Thread-safe.
using SampleSource = std::function<Sample(std::span<const std::int64_t>, std::uint64_t)>;

/// The random seed of one step of an epoch.
[[nodiscard]] std::uint64_t step_seed(std::uint64_t epoch_seed, std::int64_t step);

/// The inputs are seeds. A sample has one list: its inputs.
[[nodiscard]] SampleSource node_source(std::shared_ptr<const NeighborSampler> sampler,
                                       Seeds inputs);

/// How one end of a negative link is drawn. Each is empty or has an entry for every node.
struct NegativeNodes {
  std::span<const double> weights{};
  /// A node is no later than its link; if none is that early, it is the earliest.
  std::span<const std::int64_t> times{};
};

struct Negatives {
  enum class Mode : std::uint8_t {
    None,
    Binary,   ///< `amount` random pairs for each link, rounded up over a batch.
    Triplet,  ///< `amount` random targets for each link's source.
  };

  Mode mode = Mode::None;
  double amount = 1;
  NegativeNodes sources{};
  NegativeNodes targets{};
};

/// The relations from which a sample's own links are kept out, so that it cannot give them away.
struct LinkRelations {
  std::vector<int> holding_links{};
  std::vector<int> holding_reverses{};
};

/// The inputs are links from `sources` to `targets`, whose times are those of the sources. The
/// seeds are the ends of the links and negatives: each once and ascending, or if disjoint the
/// sources and then the targets, where graph i has link i and its negatives.
///
/// A sample has three lists, whose ids are inputs:
/// 1. the links;
/// 2. the links followed by the binary negatives, or the triplets' negatives link by link;
/// 3. the same rows, without ends and with the id -1 for each negative.
[[nodiscard]] SampleSource link_source(std::shared_ptr<const NeighborSampler> sampler,
                                       Seeds sources, Seeds targets,
                                       const Negatives& negatives = {},
                                       LinkRelations excluded = {});

/// The inputs are clusters: i has the nodes from `bounds[i]` up to `bounds[i + 1]`. A sample has
/// their nodes, and all edges between those by target. With `reversed`, `adjacency` holds the
/// reverse of each edge, and the edges come by source.
[[nodiscard]] SampleSource cluster_source(std::shared_ptr<const Adjacency> adjacency,
                                          std::vector<std::int64_t> bounds, bool reversed = false);

}  // namespace isobatch

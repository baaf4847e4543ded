#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace isobatch {

/// The rows that a sample takes from one dimension of a large graph.
struct SampledRows {
  /// -1 stands for a row that the graph does not have.
  std::vector<std::int64_t> ids;
  /// The rows that each hop added, after the seeds in the case of nodes. Empty if the rows are not
  /// ordered by hop.
  std::vector<std::int64_t> hop_sizes{};

  [[nodiscard]] std::int64_t size() const { return std::ssize(ids); }
};

struct SampledNodes : SampledRows {
  /// The leading rows.
  std::int64_t num_seeds = 0;
  /// The graph of each node. Empty if all are in graph 0.
  std::vector<std::int64_t> graphs{};
};

struct SampledEdges : SampledRows {
  int source_type = 0;
  int target_type = 0;
  /// Rows of the sampled nodes.
  std::vector<std::int64_t> sources{};
  std::vector<std::int64_t> targets{};
  /// The edge type that holds the reverses of these edges, if trimming should keep both or neither.
  std::optional<int> mirror{};
};

/// A part of one large graph.
struct Sample {
  std::vector<SampledNodes> nodes;
  std::vector<SampledEdges> edges;
  /// Rows that are never trimmed, such as the inputs. Any ends that they have are seeds.
  std::vector<SampledEdges> lists{};
  std::int64_t num_graphs = 1;
  /// If the seeds are clusters of one node type: the size of each. Only such seeds can be trimmed.
  std::vector<std::int64_t> cluster_sizes{};
  /// Decides what trimming keeps.
  std::uint64_t random_seed = 0;
};

/// Throws `InvalidGraphError` unless sizes agree, and all ends and graphs are in range.
void check_sample(const Sample& sample);

/// By type.
struct SampleCapacity {
  std::vector<std::int64_t> nodes;
  std::vector<std::int64_t> edges;
};

/// Cuts a sample down to the capacity, and keeps the order of what remains. Edges are admitted hop
/// by hop from the seeds, which take turns, as do the nodes that belong to one seed; which of a
/// node's edges come first is random. A node stays if an edge that stays starts at it.
void trim_sample(Sample& sample, const SampleCapacity& capacity);

/// Drops each cluster that does not fit beside those before it, and returns their positions.
std::vector<std::int64_t> skip_clusters(Sample& sample, const SampleCapacity& capacity);

}  // namespace isobatch

#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "isobatch/loaders/sampling/adjacency.hpp"
#include "isobatch/loaders/sampling/sample.hpp"

namespace isobatch {

/// One edge type of a large graph.
struct Relation {
  int source_type = 0;
  int target_type = 0;
  std::shared_ptr<const Adjacency> adjacency;
  /// How many incoming edges a node draws in each hop; -1 takes all.
  std::vector<std::int64_t> fan_outs{};
  /// The relation that holds the reverses of these edges, which may be this one.
  std::optional<int> mirror{};
};

enum class SubgraphType : std::uint8_t {
  Directional,    ///< The edges that were drawn.
  Bidirectional,  ///< Those and the reverses of the mirror's, once each, by target and source.
  Induced,        ///< Every edge between two sampled nodes.
};

struct NeighborOptions {
  SubgraphType subgraph = SubgraphType::Directional;
  bool replace = false;
  /// Each seed gets a graph of its own. Edges with times need this.
  bool disjoint = false;
  /// Of edges with times, take the latest. With `replace`, draw among those.
  bool latest = false;
};

struct Seeds {
  int type = 0;
  /// A seed that is repeated gets a row, and neighbours, each time.
  std::vector<std::int64_t> nodes;
  /// For edges with times: a seed's graph has only those that are no later than its time.
  std::vector<std::int64_t> times{};
};

/// Edges that one sample must not hold: all of a relation that join one of these pairs of nodes.
/// Neighbours are drawn as if the graph did not have them.
struct ExcludedEdges {
  int relation = 0;
  std::span<const std::int64_t> sources;
  std::span<const std::int64_t> targets;
};

/// Draws the neighbourhoods of seeds, uniformly or by weight, as GraphSAGE does. Its time and
/// memory follow the size of the sample. Thread-safe.
///
/// An edge that only `Bidirectional` adds has the id of the graph's own reverse edge. Without one
/// it has the id of the edge that it mirrors if that is of the same type, and otherwise -1.
class NeighborSampler {
 public:
  /// `num_nodes` is by node type.
  NeighborSampler(std::vector<std::int64_t> num_nodes, std::vector<Relation> relations,
                  NeighborOptions options = {});

  /// Takes one entry for each type that has seeds. Disjoint graphs are numbered in that order.
  [[nodiscard]] Sample sample(std::span<const Seeds> seeds, std::uint64_t random_seed,
                              std::span<const ExcludedEdges> excluded = {}) const;

  [[nodiscard]] std::int64_t num_nodes(int type) const;
  [[nodiscard]] const NeighborOptions& options() const { return options_; }
  [[nodiscard]] bool is_temporal() const { return is_temporal_; }
  /// Of the index.
  [[nodiscard]] std::int64_t num_bytes() const;

 private:
  class Walk;

  void check(const Relation& relation) const;

  std::vector<std::int64_t> num_nodes_;
  std::vector<Relation> relations_;
  NeighborOptions options_;
  std::int64_t num_hops_ = 0;
  bool is_temporal_ = false;
  /// By relation: for each edge of its mirror, the reverse.
  std::vector<std::vector<std::uint32_t>> reverses_;
  /// By relation and hub, for induced subgraphs: the positions of its edges, in order of source.
  std::vector<std::unordered_map<std::int64_t, std::vector<std::uint32_t>>> hubs_;
};

}  // namespace isobatch

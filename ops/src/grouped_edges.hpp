#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "check.hpp"
#include "isobatch/ops/segments.hpp"
#include "kernels/adjacency.hpp"
#include "operands.hpp"

namespace isobatch::ops {

/// Checked edges, grouped by target and by source. What is made on first use must be asked for
/// before a parallel loop.
class GroupedEdges {
 public:
  /// With `loops`, the graph's own loops give way to one for each node that both sides have.
  ///
  /// The layers of a model ask for the same edges, forwards and backwards. So each thread keeps its
  /// latest groupings, and knows them again by comparing every index.
  static std::shared_ptr<GroupedEdges> of(const Check& check, const Edges& edges,
                                          std::int64_t num_sources, bool loops);

  GroupedEdges(const std::int64_t* source, const std::int64_t* target, std::int64_t count,
               std::int64_t num_sources, std::int64_t num_targets, bool loops);

  /// The edges that were given, and the added loops.
  [[nodiscard]] std::int64_t slots() const { return count_ + loops_; }
  /// The slots without the graph's own loops, if those gave way.
  [[nodiscard]] std::int64_t positions() const { return by_target_.offsets[num_targets_]; }
  [[nodiscard]] Adjacency by_target() const { return by_target_.view(); }
  [[nodiscard]] Adjacency by_source();
  /// For each target, 1 over its degree or over the root of that. It is 0 without edges.
  [[nodiscard]] const double* inverse_degrees(bool root);

 private:
  struct Side {
    Side() = default;
    Side(std::int64_t nodes, std::int64_t slots, bool has_twins);
    [[nodiscard]] Adjacency view() const {
      return {offsets.data(), others.data(), edges.data(), twins.data()};
    }

    Scratch<std::int32_t> offsets;
    Scratch<std::int32_t> others;
    Scratch<std::int32_t> edges;
    Scratch<std::int32_t> twins;
  };

  [[nodiscard]] std::int64_t bytes() const;

  std::int64_t count_;
  std::int64_t num_sources_;
  std::int64_t num_targets_;
  std::int64_t loops_;
  /// The sources and then the targets, if this is kept.
  Scratch<std::int64_t> given_;
  Side by_target_;
  Side by_source_;
  Scratch<double> inverses_;
  Scratch<double> inverse_roots_;
};

/// The bounds of tasks over the nodes of a grouping, whose rows have this many channels.
std::vector<std::int64_t> cut_nodes(Adjacency adjacency, std::int64_t nodes, std::int64_t channels);

}  // namespace isobatch::ops

#pragma once

#include <cstdint>
#include <vector>

#include "kernels/reduce_kernels.hpp"
#include "operands.hpp"

namespace isobatch::ops {

/// A term is one basis function of one edge: `basis * x[source] * weight[control point]`.
template <typename T>
struct TermSource {
  /// The edges of each target. With null offsets, edge e is target e's only one.
  Runs edges;
  /// Null stands for the identity.
  const std::int64_t* source;
  const T* basis;
  const std::int64_t* weight_index;
  std::int64_t basis_size;
  std::int64_t control_points;

  [[nodiscard]] std::int64_t first_edge(std::int64_t target) const {
    return edges.offsets != nullptr ? edges.offsets[target] : target;
  }
  /// The bounds of blocks of targets, each with enough terms for products of a good size.
  [[nodiscard]] std::vector<std::int64_t> blocks() const;
};

/// The terms of a block of targets, ordered by control point and then by target. Those that share
/// both are a group: their sources are mixed first, so that the group needs only one product.
template <typename T>
struct TermBlock {
  TermBlock() = default;
  TermBlock(const TermSource<T>& shared, std::int64_t begin, std::int64_t end);

  /// Each term's source, basis value, and position in `basis`.
  Scratch<std::int64_t> source;
  Scratch<T> basis;
  Scratch<std::int64_t> position;
  /// Each group's first term, and its target.
  Scratch<std::int64_t> group_offsets;
  Scratch<std::int64_t> group_target;
  /// Each control point's first group.
  Scratch<std::int64_t> point_offsets;
};

}  // namespace isobatch::ops

#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// Points are stored in blocks of this many, as [dimensions, kPointBlock].
inline constexpr int kPointBlock = 8;

/// The largest `k` that the kernel puts in order. Beyond it, sorting a lane's own is cheaper.
inline constexpr int kMostOrdered = 128;

/// Dot products are used only for squared lengths below this, so that none overflows.
inline constexpr float kLargestNorm = 1e36F;

/// Positions [begin, end) of a tree. Its first child is the next node.
struct TreeNode {
  std::int32_t begin;
  std::int32_t end;
  /// 0 for a leaf.
  std::int32_t second_child;
};

template <typename T>
struct TreeView {
  /// The last block is filled up with NaN.
  const T* blocks;
  /// The point at each position.
  const std::int32_t* ids;
  const TreeNode* nodes;
  /// [nodes, 2, dimensions]: the lowest and the highest corner.
  const T* boxes;
  std::int64_t dimensions;
  /// If not null, `blocks` holds -2 times each point's offset from `centre`, and this holds the
  /// offsets' squared lengths. A distance is then one dot product.
  const T* squared_norms;
  const T* centre;
};

/// As many queries as a vector has lanes, which walk the tree together.
template <typename T>
struct GroupSearch {
  TreeView<T> tree;
  /// [dimensions, lanes].
  const T* queries;
  /// If it exceeds the tree's size, only the radius bounds the search.
  std::int64_t k;
  T squared_radius;

  /// Scratch: as large as `queries`.
  T* centred_queries;
  /// Scratch: `k` vectors.
  T* nearest;
  /// Scratch: a vector and a number for each position of the tree, and for one more block.
  T* seen_distances;
  std::int32_t* seen_positions;

  /// Lane l's candidates start at `l * capacity`, which exceeds the tree's size.
  std::int32_t* candidates;
  std::int64_t capacity;
  std::int64_t* counts;
  /// A bit for each lane whose candidates are certainly its `k` nearest, and listed in that order.
  unsigned* ordered_lanes;
};

template <typename T>
struct SearchKernels {
  template <Isa>
  static SearchKernels compiled_for();
  static constexpr bool kBoundByArithmetic = true;

  int lanes;
  /// Finds every point that, but for rounding, could be among a query's `k` nearest in the radius.
  /// It takes one or two groups, of the same tree.
  void (*find_candidates)(const GroupSearch<T>* searches, int count);
  /// In float64, and with the same rounding for every instruction set.
  void (*squared_distances)(const T* query, const T* points, const std::int32_t* ids,
                            std::int64_t count, std::int64_t dimensions, double* out);
};

}  // namespace isobatch::ops

#pragma once

#include <cstddef>

#include "poplar/Graph.hpp"
#include "poputil/exceptions.hpp"

/// The operators of `isobatch::ops` as tile programs. These rules hold for all of them:
///
/// - Each adds its steps to `prog` and its codelets to `graph`, and returns new tensors that are
///   spread over the tiles. The program depends on shapes alone, so it serves every batch.
/// - Values are `FLOAT` or `HALF`, and halves are computed in float. Indices are `INT` or
///   `UNSIGNED_INT`. Inputs may be any views, with any tile mapping.
/// - The index `kNoRow` stands for nothing. Any other that is out of range fails the run, with
///   `poplar::runtime_error`.
/// - A bad argument throws `poputil::poplibs_error` while the program is built.
/// - Every step's name starts with `name`.
namespace isobatch::device {

inline constexpr int kNoRow = -1;

/// Row i is in segment `index[i]`. The index need not be sorted.
struct Segments {
  poplar::Tensor index;
  std::size_t count = 0;
  /// If given, `BOOL`, and false for rows that are in no segment, whatever their index.
  poplar::Tensor mask{};
  /// If false, and without a mask, `kNoRow` fails the run as any other negative index does.
  bool allows_no_row = true;
};

/// Edge e leads from row `source[e]` of the input to row `target[e]` of the result.
struct Edges {
  poplar::Tensor source;
  poplar::Tensor target;
  std::size_t num_targets = 0;
  /// If given, `BOOL`, and false for edges that do not count.
  poplar::Tensor mask{};
};

}  // namespace isobatch::device

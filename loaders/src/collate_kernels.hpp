#pragma once

#include <cstddef>
#include <cstdint>

#include "isobatch/core/column.hpp"
#include "isobatch/core/dispatch.hpp"

namespace isobatch {

/// One plane of one field, for consecutive graphs of a batch.
struct PlaneRun {
  const Piece* pieces;
  /// `count + 1` positions, in rows, in the output plane.
  const std::int64_t* starts;
  std::int64_t count;
  std::int64_t plane;
  std::int64_t row_bytes;
  /// Row 0 of the output plane.
  std::byte* out;
};

/// The inner loops of collation. One source is compiled once for each instruction set.
struct CollateKernels {
  template <Isa>
  static CollateKernels compiled_for();

  void (*copy)(const PlaneRun& run);
  /// Adds `bases[i]` to the values of graph i. False if one was not below the graph's size,
  /// `bases[i + 1] - bases[i]`, or was negative. The sums must fit the dtype.
  bool (*offset_int32)(const PlaneRun& run, const std::int64_t* bases);
  bool (*offset_int64)(const PlaneRun& run, const std::int64_t* bases);
  /// Writes i to rows [starts[i], starts[i + 1]) for each i in [begin, end).
  void (*number_rows)(const std::int64_t* starts, std::int64_t begin, std::int64_t end,
                      std::int64_t* out);
};

}  // namespace isobatch

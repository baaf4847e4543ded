#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch {

/// The graphs that the packer chooses among at any time.
inline constexpr int kWindow = 256;

/// A search of the window for the graph to add to a batch. With that graph added, and all in
/// shares of the capacity, `room` is the least free space of any dimension and `need` the most
/// free space beyond what its dimension may waste.
struct WindowSearch {
  enum class Goal : std::uint8_t {
    Fill,     ///< The least need.
    Balance,  ///< The least need minus room.
    Largest,  ///< The least room.
  };

  Goal goal;
  int dimensions;
  /// `kWindow` sizes for each dimension. An empty slot is infinitely large.
  const float* sizes;
  /// By dimension: the free space, the waste allowed, and one over the capacity.
  const float* free;
  const float* allowed;
  const float* scale;
  /// The need and room in the number of graphs, which are the same whichever is added.
  float need;
  float room;
};

struct PackingKernels {
  template <Isa>
  static PackingKernels compiled_for();

  /// The best slot whose graph fits, or -1. All instruction sets give the same answer.
  int (*search_window)(const WindowSearch& search);
};

}  // namespace isobatch

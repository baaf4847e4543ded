#pragma once

#include <cstdint>

#include "adjacency.hpp"
#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

inline constexpr int kGatesInWord = 16;

/// Row i of `out` is `own * x[i]` and the sum of node i's messages. Every other pointer may be
/// null.
template <typename T>
struct Spreading {
  Adjacency adjacency;
  const T* x;
  T* out;
  std::int64_t channels;
  const T* own = nullptr;
  /// A message's factors: by the node that gets it, by the one that sends it, and by its edge.
  const double* by_receiver = nullptr;
  const double* by_sender = nullptr;
  const T* by_edge = nullptr;
};

template <typename T>
struct PropagateKernels {
  template <Isa>
  static PropagateKernels compiled_for();

  /// Each of these three makes the rows [begin, end).
  void (*spread)(const Spreading<T>& job, std::int64_t begin, std::int64_t end);
  /// For the messages `relu(x + edge_attr)`. It notes in `gates` which values passed.
  void (*spread_rectified)(const Spreading<T>& job, std::int64_t begin, std::int64_t end,
                           const T* edge_attr, std::uint16_t* gates);
  /// For the values of `x` that `gates` lets pass. It keeps them in `messages`, unless that is
  /// null.
  void (*spread_gated)(const Spreading<T>& job, std::int64_t begin, std::int64_t end,
                       const std::uint16_t* gates, T* messages);
  T (*dot)(const T* a, const T* b, std::int64_t count);
};

}  // namespace isobatch::ops

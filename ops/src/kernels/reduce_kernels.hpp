#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"
#include "isobatch/ops/reduce.hpp"

namespace isobatch::ops {

/// Message e is `weight[e] * x[source[e]]`. Null stands for the identity, and for weights of 1.
template <typename T>
struct Messages {
  const T* x;
  std::int64_t channels;
  const std::int64_t* source = nullptr;
  const T* weight = nullptr;
};

/// Run r is the messages `order[p]` for p from `offsets[r]` up to `offsets[r + 1]`.
struct Runs {
  const std::int64_t* offsets;
  std::int64_t count;
  /// Null stands for the identity.
  const std::int64_t* order = nullptr;
};

/// Beyond this, the rows of a window would leave the cache between two messages.
inline constexpr std::int64_t kMostWindowChannels = 256;

/// Rows [first, first + rows) of a result, and a range of messages that includes all of theirs.
struct Window {
  std::int64_t first;
  std::int64_t rows;
  std::int64_t begin;
  std::int64_t end;
};

/// What the backward pass of a minimum or maximum knows. Both arrays are [targets, channels].
template <typename T>
struct Winners {
  const T* best;
  /// The gradient that each of the messages equal to `best` receives.
  const T* share;
  const std::int64_t* target;
};

template <typename T>
struct ReduceKernels {
  template <Isa>
  static ReduceKernels compiled_for();

  /// Writes one row for each run.
  void (*reduce)(const Messages<T>& messages, Runs runs, Reduction reduction, T* out);
  /// Writes the window's results and how many messages each has. Both start at its first row. A
  /// mean is left as a sum.
  void (*reduce_window)(const Messages<T>& messages, const std::int64_t* target, Window window,
                        Reduction reduction, T* out, std::int32_t* sizes);
  /// Adds row i of `rows` to row `target[i]` of `out`.
  void (*add_rows)(const T* rows, const std::int64_t* target, std::int64_t count,
                   std::int64_t channels, T* out);
  /// `out[i]` is the dot product of `a[a_rows[i]]` and `b[b_rows[i]]`.
  void (*dot_rows)(const T* a, const std::int64_t* a_rows, const T* b, const std::int64_t* b_rows,
                   std::int64_t count, std::int64_t channels, T* out);
  /// Divides each run's `grad` by the number of its messages that equal `best`.
  void (*share_among_ties)(const Messages<T>& messages, Runs runs, const T* best, const T* grad,
                           T* share);
  /// Adds the gradients of a run's messages into one row.
  void (*collect_shares)(const Messages<T>& messages, Runs runs, const Winners<T>& winners, T* out);
  /// The gradients of the rows [begin, end), where row e is message e. A target may be -1.
  void (*return_shares)(const Messages<T>& messages, std::int64_t begin, std::int64_t end,
                        const Winners<T>& winners, T* out);
  /// The gradients of the weights [begin, end).
  void (*weigh_shares)(const Messages<T>& messages, std::int64_t begin, std::int64_t end,
                       const Winners<T>& winners, T* out);
  /// Row e of `out` is its run's `grad` times the run's other rows, where row e is message e.
  void (*multiply_others)(const Messages<T>& messages, Runs runs, const T* grad, T* out);
};

}  // namespace isobatch::ops

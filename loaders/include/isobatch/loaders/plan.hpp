#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace isobatch {

/// Which graphs share each batch of an epoch.
struct Plan {
  /// The batches' graphs, end to end.
  std::vector<std::int64_t> graphs;
  /// Batch i is graphs[starts[i]] up to graphs[starts[i + 1]]. An empty batch is all padding.
  std::vector<std::int64_t> starts{0};
  /// The graphs left out by `OverSizeStrategy::Skip`.
  std::vector<std::int64_t> skipped{};

  /// Cuts `order` into batches of `batch_size`; the last may be shorter.
  static Plan chunks(std::span<const std::int64_t> order, std::int64_t batch_size);

  [[nodiscard]] std::int64_t num_batches() const { return std::ssize(starts) - 1; }
  /// With `joined` batches in each. The last step may be short.
  [[nodiscard]] std::int64_t num_steps(std::int64_t joined) const;
  [[nodiscard]] std::span<const std::int64_t> batch(std::int64_t index) const;

  /// Ends the batch that `graphs` has been gathering, unless that is empty.
  void close_batch();
  /// Drops batches from the end, or adds empty ones.
  void resize(std::int64_t count);
};

}  // namespace isobatch

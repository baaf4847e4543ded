#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "isobatch/core/parallel.hpp"
#include "isobatch/loaders/batch.hpp"
#include "isobatch/loaders/collator.hpp"
#include "isobatch/loaders/plan.hpp"

namespace isobatch {

/// Makes the batches of an epoch ahead of their use, on background threads, and delivers them
/// in order. A caller that would have to wait makes a batch itself. It serves one caller at a time.
///
/// The threads end with the last batch, with `stop`, or with the prefetcher. In a forked child the
/// epoch continues without them.
class Prefetcher {
 public:
  using MakeBatch = std::function<Batch(std::int64_t)>;

  /// `make` must be thread-safe. At most `depth` batches exist that are not yet delivered; with 0
  /// there is no thread.
  Prefetcher(MakeBatch make, std::int64_t num_batches, std::int64_t depth, int threads = 1);
  /// Collates the batches of `plan` on one thread, `joined` of them into each. The arguments must
  /// outlive the prefetcher.
  Prefetcher(const Collator& collator, const GraphTable& table, const Plan& plan,
             std::optional<std::int64_t> depth = std::nullopt, std::int64_t joined = 1);
  ~Prefetcher();
  Prefetcher(const Prefetcher&) = delete;
  Prefetcher& operator=(const Prefetcher&) = delete;

  /// About 4 MB of batches, but from 2 to 16 of them; none if memory is short.
  [[nodiscard]] static std::int64_t default_depth(std::int64_t batch_bytes);

  /// Nothing after the last batch. A batch that failed throws in its turn; later ones still follow.
  [[nodiscard]] std::optional<Batch> next();
  /// Whether `next` would return without working or waiting.
  [[nodiscard]] bool ready() const;
  /// Joins the threads and discards their work. From then on `next` makes each batch on demand.
  void stop();

 private:
  class Queue;

  MakeBatch make_;
  std::int64_t num_batches_;
  std::int64_t delivered_ = 0;
  ForkGuard guard_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace isobatch

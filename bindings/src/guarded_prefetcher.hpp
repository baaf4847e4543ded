#pragma once

#include <optional>
#include <stdexcept>
#include <utility>

#include "isobatch/loaders/prefetcher.hpp"
#include "python_support.hpp"

namespace isobatch::python {

/// A prefetcher that any Python thread may call. All functions need the GIL.
class GuardedPrefetcher {
 public:
  template <typename... Arguments>
  explicit GuardedPrefetcher(const Arguments&... arguments) : prefetcher_(arguments...) {}

  /// Raises `StopIteration` after the last batch.
  Batch next() {
    std::optional<Batch> batch;
    {
      const Exclusive exclusive(busy_);
      // Giving the GIL up for a batch that is ready could mean a long wait to get it back.
      std::optional<py::gil_scoped_release> released;
      if (!prefetcher_.ready()) released.emplace();
      batch = prefetcher_.next();
    }
    if (!batch) throw py::stop_iteration();
    return std::move(*batch);
  }

  /// A thread that is inside `next` needs the queue. It will see the end of the epoch itself.
  void stop() {
    if (!busy_) prefetcher_.stop();
  }

 private:
  class Exclusive {
   public:
    explicit Exclusive(bool& busy) : busy_(busy) {
      if (busy) fail<std::runtime_error>("two threads are reading one iterator; give each its own");
      busy = true;
    }
    ~Exclusive() { busy_ = false; }
    Exclusive(const Exclusive&) = delete;
    Exclusive& operator=(const Exclusive&) = delete;

   private:
    bool& busy_;
  };

  Prefetcher prefetcher_;
  bool busy_ = false;
};

}  // namespace isobatch::python

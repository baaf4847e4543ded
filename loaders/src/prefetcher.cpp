#include "isobatch/loaders/prefetcher.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "isobatch/core/machine.hpp"

namespace isobatch {
namespace {

std::int64_t depth_for(const Collator& collator, const GraphTable& table, const Plan& plan,
                       std::int64_t joined) {
  if (plan.num_steps(joined) < 2) return 0;
  return Prefetcher::default_depth(volume(std::array{
      collator.typical_bytes(table, std::ssize(plan.graphs) / plan.num_batches()), joined}));
}

}  // namespace

std::int64_t Prefetcher::default_depth(std::int64_t batch_bytes) {
  constexpr std::int64_t kQueueBytes = 4 << 20;
  constexpr std::int64_t kHugeBatch = 256 << 20;
  if (batch_bytes > kHugeBatch && batch_bytes > memory_bytes() / 8) return 0;
  return std::clamp<std::int64_t>(kQueueBytes / std::max<std::int64_t>(batch_bytes, 1), 2, 16);
}

/// A ring of results: batch i goes to slot i % depth, which is free once batch i - depth is taken.
class Prefetcher::Queue {
 public:
  Queue(const MakeBatch& make, std::int64_t num_batches, std::int64_t depth)
      : make_(make), num_batches_(num_batches), slots_(depth) {}

  ~Queue() {
    {
      const std::scoped_lock lock(mutex_);
      stopping_ = true;
    }
    has_room_.notify_all();
    for (std::thread& thread : threads_) thread.join();
  }

  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;

  void add_thread() {
    threads_.emplace_back([this] { work(); });
  }

  [[nodiscard]] bool ready(std::int64_t index) const {
    return slots_[index % slots_.size()].ready.load(std::memory_order_relaxed);
  }

  Batch take() {
    std::unique_lock lock(mutex_);
    Slot& slot = slots_[taken_ % slots_.size()];
    while (!slot.ready) {
      if (room() > 0) {
        make_next(lock);
      } else {
        has_batch_.wait(lock);
      }
    }
    Batch batch = std::move(slot.batch);
    const std::exception_ptr error = std::exchange(slot.error, nullptr);
    slot.ready = false;
    ++taken_;
    // A wake-up costs as much as a small batch, so each gets half a queue of work.
    const bool wake = 2 * (claimed_ - taken_) <= std::ssize(slots_);
    lock.unlock();
    if (wake) has_room_.notify_all();
    if (error) std::rethrow_exception(error);
    return batch;
  }

 private:
  struct Slot {
    Batch batch;
    std::exception_ptr error;
    std::atomic<bool> ready{false};
  };

  [[nodiscard]] std::int64_t room() const {
    return std::min(num_batches_, taken_ + std::ssize(slots_)) - claimed_;
  }

  void make_next(std::unique_lock<std::mutex>& lock) {
    const std::int64_t index = claimed_++;
    Slot& slot = slots_[index % slots_.size()];
    lock.unlock();
    try {
      slot.batch = make_(index);
    } catch (...) {
      slot.error = std::current_exception();
    }
    lock.lock();
    slot.ready = true;
  }

  void work() {
    std::unique_lock lock(mutex_);
    while (!stopping_ && claimed_ < num_batches_) {
      if (room() > 0) {
        make_next(lock);
        has_batch_.notify_one();
      } else {
        has_room_.wait(lock);
      }
    }
  }

  const MakeBatch& make_;
  const std::int64_t num_batches_;
  std::vector<Slot> slots_;
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_batch_;
  std::int64_t claimed_ = 0;
  std::int64_t taken_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

Prefetcher::Prefetcher(MakeBatch make, std::int64_t num_batches, std::int64_t depth, int threads)
    : make_(std::move(make)), num_batches_(num_batches) {
  if (num_batches < 0 || depth < 0 || threads < 1) {
    fail("a prefetcher cannot have ", num_batches, " batches, a depth of ", depth, " and ", threads,
         " threads");
  }
  depth = std::min(depth, num_batches);
  if (depth == 0) return;
  queue_ = std::make_unique<Queue>(make_, num_batches, depth);
  for (int i = 0; i < threads && i < depth; ++i) queue_->add_thread();
}

Prefetcher::Prefetcher(const Collator& collator, const GraphTable& table, const Plan& plan,
                       std::optional<std::int64_t> depth, std::int64_t joined)
    : Prefetcher(
          [&, joined](std::int64_t step) {
            return collator.collate_step(table, plan, step, joined);
          },
          plan.num_steps(joined), depth ? *depth : depth_for(collator, table, plan, joined)) {}

Prefetcher::~Prefetcher() { stop(); }

std::optional<Batch> Prefetcher::next() {
  if (delivered_ == num_batches_ || guard_.forked()) stop();
  if (delivered_ == num_batches_) return std::nullopt;
  const std::int64_t index = delivered_++;
  return queue_ ? queue_->take() : make_(index);
}

bool Prefetcher::ready() const { return queue_ && !guard_.forked() && queue_->ready(delivered_); }

void Prefetcher::stop() {
  // A forked child has no thread to join, and the queue may be in the middle of an update.
  if (guard_.forked()) std::ignore = queue_.release();
  queue_.reset();
}

}  // namespace isobatch

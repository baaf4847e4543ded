#include "isobatch/core/parallel.hpp"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/version.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "isobatch/core/error.hpp"

namespace isobatch {
namespace {

std::atomic<int> requested_threads{0};
std::atomic<int> fork_generation{0};
thread_local const BorrowedThreads* borrowed = nullptr;

[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { fork_generation.fetch_add(1); });

// Arenas are never destroyed: at exit, and in a forked child, that could wait on dead threads.
tbb::task_arena& arena_of(int threads) {
  static std::mutex mutex;
  static auto* const arenas = new std::map<int, tbb::task_arena>;
  const std::scoped_lock lock(mutex);
  return arenas->try_emplace(threads, threads).first->second;
}

}  // namespace

void set_num_threads(int count) {
  if (count < 1) fail("the number of threads must be at least 1, not ", count);
  requested_threads.store(count, std::memory_order_relaxed);
}

int num_threads() {
  if (fork_generation.load(std::memory_order_relaxed) > 0) return 1;
  const int requested = requested_threads.load(std::memory_order_relaxed);
  if (requested == 1) return 1;
  const int cores = tbb::info::default_concurrency();
  return requested == 0 ? cores : std::min(requested, cores);
}

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body) {
  int threads = 1;
  if (count > 1 && fork_generation.load(std::memory_order_relaxed) == 0) {
    threads = borrowed != nullptr ? borrowed->threads_ : num_threads();
  }
  if (threads <= 1) {
    for (std::int64_t i = 0; i < count; ++i) body(i);
  } else if (borrowed != nullptr) {
    borrowed->run(count, body);
  } else {
    arena_of(threads).execute([&] { tbb::parallel_for(std::int64_t{0}, count, body); });
  }
}

BorrowedThreads::BorrowedThreads(OpenMp library, int threads)
    : library_(library), threads_(threads), outer_(std::exchange(borrowed, this)) {}

BorrowedThreads::~BorrowedThreads() { borrowed = outer_; }

void BorrowedThreads::run(std::int64_t count, const std::function<void(std::int64_t)>& body) const {
  // A thread starts on the share that the host's own loops give it, which is then in its cache.
  struct alignas(64) Share {
    std::atomic<std::int64_t> taken{0};
  };
  std::vector<Share> shares(threads_);
  std::atomic_flag failed;
  std::exception_ptr error;
  auto work = [&] {
    const BorrowedThreads nested_loops_are_serial(library_, 1);
    try {
      for (int turn = 0, own = library_.thread_number(); turn < threads_; ++turn) {
        const std::int64_t share = (own + turn) % threads_;
        const std::int64_t begin = count * share / threads_;
        const std::int64_t end = count * (share + 1) / threads_;
        for (std::int64_t i = begin + shares[share].taken++; i < end;
             i = begin + shares[share].taken++) {
          body(i);
        }
      }
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
  };
  // Always the whole team: OpenMP ends the threads that a smaller one leaves out.
  library_.launch([](void* context) { (*static_cast<decltype(work)*>(context))(); }, &work,
                  threads_, 0);
  if (error) std::rethrow_exception(error);
}

const char* tbb_version() { return TBB_runtime_version(); }

ForkGuard::ForkGuard() : generation_(fork_generation.load(std::memory_order_relaxed)) {}

bool ForkGuard::forked() const {
  return generation_ != fork_generation.load(std::memory_order_relaxed);
}

}  // namespace isobatch

#include "isobatch/core/parallel.hpp"

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <oneapi/tbb/version.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "isobatch/core/error.hpp"

namespace isobatch {
namespace {

std::atomic<int> requested_threads{0};
std::atomic<int> fork_generation{0};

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
  const int threads = count > 1 ? num_threads() : 1;
  if (threads == 1) {
    for (std::int64_t i = 0; i < count; ++i) body(i);
    return;
  }
  arena_of(threads).execute([&] { tbb::parallel_for(std::int64_t{0}, count, body); });
}

const char* tbb_version() { return TBB_runtime_version(); }

ForkGuard::ForkGuard() : generation_(fork_generation.load(std::memory_order_relaxed)) {}

bool ForkGuard::forked() const {
  return generation_ != fork_generation.load(std::memory_order_relaxed);
}

}  // namespace isobatch

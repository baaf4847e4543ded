#pragma once

#include <cstdint>
#include <functional>

namespace isobatch {

/// Caps the threads of every parallel loop. The default is the number of cores.
void set_num_threads(int count);
/// 1 in a forked child, because oneTBB does not survive `fork()`.
[[nodiscard]] int num_threads();

/// Calls `body(i)` for each i in [0, count), in any order, on up to `num_threads()` threads.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);

/// Two entry points that the GNU, LLVM and Intel OpenMP libraries all export.
struct OpenMp {
  /// `GOMP_parallel`.
  void (*launch)(void (*work)(void*), void* context, unsigned threads, unsigned flags) = nullptr;
  /// `omp_get_thread_num`.
  int (*thread_number)() = nullptr;
};

/// While it lives, this thread's parallel loops run on the host program's OpenMP threads. Those
/// spin between the host's own loops, so oneTBB's would compete with them for the cores.
class BorrowedThreads {
 public:
  BorrowedThreads(OpenMp library, int threads);
  ~BorrowedThreads();
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;

 private:
  friend void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& body);
  void run(std::int64_t count, const std::function<void(std::int64_t)>& body) const;

  OpenMp library_;
  int threads_;
  const BorrowedThreads* outer_;
};

/// Of the oneTBB library in use.
[[nodiscard]] const char* tbb_version();

/// Tells an object that it was inherited through `fork()`: its threads are then gone, and its
/// locks may be held for ever.
class ForkGuard {
 public:
  ForkGuard();
  [[nodiscard]] bool forked() const;

 private:
  int generation_;
};

}  // namespace isobatch

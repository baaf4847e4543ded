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

#include "isobatch/core/buffer.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <mutex>
#include <new>

#include "isobatch/core/parallel.hpp"

namespace isobatch {
namespace {

// Four size classes to each power of two, so that batches of similar sizes share buffers.
constexpr std::size_t kClassesPerOctave = 4;
constexpr std::size_t kNumClasses = 64 * kClassesPerOctave;

std::size_t size_class_of(std::int64_t bytes) {
  const std::size_t last = std::max(static_cast<std::size_t>(bytes), kBufferAlignment) - 1;
  const std::size_t shift = std::bit_width(last) - 3;
  return (shift * kClassesPerOctave) + ((last >> shift) % kClassesPerOctave);
}

std::int64_t bytes_of_class(std::size_t size_class) {
  return static_cast<std::int64_t>((kClassesPerOctave + 1 + (size_class % kClassesPerOctave))
                                   << (size_class / kClassesPerOctave));
}

std::byte* allocate_aligned(std::int64_t bytes) {
  auto* data = static_cast<std::byte*>(operator new(bytes, std::align_val_t{kBufferAlignment}));
#ifdef MADV_HUGEPAGE
  // Large pages spare shuffled reads most of their page walks. It is only advice, and may fail.
  constexpr std::int64_t kLargePage = 2 << 20;
  if (bytes >= 2 * kLargePage) {
    const auto skip =
        static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(data) % kLargePage);
    madvise(data + skip, (bytes - skip) / kLargePage * kLargePage, MADV_HUGEPAGE);
  }
#endif
  return data;
}

void free_aligned(std::byte* data) { operator delete(data, std::align_val_t{kBufferAlignment}); }

}  // namespace

/// Idle buffers by size class, each linked to the next through its first bytes.
class detail::FreeLists {
 public:
  std::byte* take(std::size_t size_class) {
    if (guard_.forked()) return nullptr;
    const std::scoped_lock lock(mutex_);
    return pop(size_class);
  }

  bool give(std::byte* data, std::size_t size_class) {
    if (guard_.forked()) return false;
    const std::scoped_lock lock(mutex_);
    const std::int64_t room = limit_.load(std::memory_order_relaxed) - bytes_of_class(size_class);
    if (room < 0) return false;
    // Sizes that are no longer asked for must not hold the pool for ever.
    for (std::size_t other = kNumClasses; idle_ > room && other-- > 0;) {
      while (other != size_class && heads_[other] != nullptr && idle_ > room)
        free_aligned(pop(other));
    }
    if (idle_ > room) return false;
    std::memcpy(data, static_cast<const void*>(&heads_[size_class]), sizeof(std::byte*));
    heads_[size_class] = data;
    idle_ += bytes_of_class(size_class);
    return true;
  }

  void close() {
    if (guard_.forked()) return;
    const std::scoped_lock lock(mutex_);
    limit_ = 0;
    for (std::size_t size_class = 0; size_class < kNumClasses; ++size_class) {
      while (std::byte* data = pop(size_class)) free_aligned(data);
    }
  }

  void keep_up_to(std::int64_t bytes) {
    if (bytes > limit_.load(std::memory_order_relaxed)) limit_ = bytes;
  }

  std::int64_t idle_bytes() {
    if (guard_.forked()) return 0;
    const std::scoped_lock lock(mutex_);
    return idle_;
  }

 private:
  std::byte* pop(std::size_t size_class) {
    std::byte* data = heads_[size_class];
    if (data == nullptr) return nullptr;
    std::memcpy(static_cast<void*>(&heads_[size_class]), data, sizeof(std::byte*));
    idle_ -= bytes_of_class(size_class);
    return data;
  }

  ForkGuard guard_;
  std::mutex mutex_;
  std::int64_t idle_ = 0;
  std::atomic<std::int64_t> limit_{0};
  std::array<std::byte*, kNumClasses> heads_{};
};

void detail::ReleaseBuffer::operator()(std::byte* data) const noexcept {
  if (!pool || !pool->give(data, size_class)) free_aligned(data);
}

Buffer allocate_buffer(std::int64_t bytes) {
  return {allocate_aligned(bytes), detail::ReleaseBuffer{}};
}

BufferPool::BufferPool() : lists_(std::make_shared<detail::FreeLists>()) {}

BufferPool::~BufferPool() { lists_->close(); }

Buffer BufferPool::allocate(std::int64_t bytes) const {
  const std::size_t size_class = size_class_of(bytes);
  std::byte* data = lists_->take(size_class);
  if (data == nullptr) data = allocate_aligned(bytes_of_class(size_class));
  return {data, detail::ReleaseBuffer{lists_, size_class}};
}

void BufferPool::keep_up_to(std::int64_t bytes) const { lists_->keep_up_to(bytes); }

std::int64_t BufferPool::idle_bytes() const { return lists_->idle_bytes(); }

}  // namespace isobatch

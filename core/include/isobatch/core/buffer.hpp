#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace isobatch {

inline constexpr std::size_t kBufferAlignment = 64;

namespace detail {

class FreeLists;

struct ReleaseBuffer {
  std::shared_ptr<FreeLists> pool;
  std::size_t size_class = 0;
  void operator()(std::byte* data) const noexcept;
};

}  // namespace detail

/// Uninitialised, 64-byte aligned memory. It may outlive the pool that it came from.
using Buffer = std::unique_ptr<std::byte, detail::ReleaseBuffer>;

[[nodiscard]] Buffer allocate_buffer(std::int64_t bytes);

/// Hands released buffers out again, since faulting in fresh pages costs more than collating
/// into them. Thread-safe.
class BufferPool {
 public:
  BufferPool();
  ~BufferPool();
  BufferPool(const BufferPool&) = delete;
  BufferPool& operator=(const BufferPool&) = delete;

  [[nodiscard]] Buffer allocate(std::int64_t bytes) const;
  /// Raises the bound on idle memory, which starts at zero.
  void keep_up_to(std::int64_t bytes) const;
  [[nodiscard]] std::int64_t idle_bytes() const;

 private:
  std::shared_ptr<detail::FreeLists> lists_;
};

}  // namespace isobatch

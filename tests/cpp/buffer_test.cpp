#include "isobatch/core/buffer.hpp"

#include <cstring>

#include "support.hpp"

namespace isobatch::testing {
namespace {

TEST(BufferPool, GivesAlignedMemoryOfEverySize) {
  const BufferPool pool;
  pool.keep_up_to(1 << 20);
  for (std::int64_t bytes = 0; bytes < 5000; ++bytes) {
    const Buffer buffer = pool.allocate(bytes);
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(buffer.get()) % kBufferAlignment, 0U);
    std::memset(buffer.get(), 1, bytes);
  }
}

TEST(BufferPool, ReusesOnlyWhatWasReleased) {
  const BufferPool pool;
  pool.keep_up_to(1 << 20);
  Buffer first = pool.allocate(1000);
  const std::byte* address = first.get();
  EXPECT_NE(pool.allocate(2000).get(), address);
  const Buffer second = pool.allocate(1000);
  EXPECT_NE(second.get(), address);
  first.reset();
  EXPECT_EQ(pool.allocate(990).get(), address);
}

TEST(BufferPool, BoundsItsIdleMemory) {
  const BufferPool pool;
  pool.keep_up_to(10'000);
  std::vector<Buffer> buffers(100);
  for (Buffer& buffer : buffers) buffer = pool.allocate(1024);
  buffers.clear();
  EXPECT_EQ(pool.idle_bytes(), 9 * 1024);
}

TEST(BufferPool, EvictsOtherSizesToMakeRoomTheLargestFirst) {
  const BufferPool pool;
  pool.keep_up_to(8192);
  for (const std::int64_t bytes : {1024, 4096, 2048}) pool.allocate(bytes).reset();
  EXPECT_EQ(pool.idle_bytes(), 1024 + 4096 + 2048);
  pool.allocate(3072).reset();
  EXPECT_EQ(pool.idle_bytes(), 1024 + 2048 + 3072);
  pool.allocate(8192).reset();
  EXPECT_EQ(pool.idle_bytes(), 8192);
}

TEST(BufferPool, EvictsNothingForABufferAboveItsBound) {
  const BufferPool pool;
  pool.keep_up_to(8192);
  for (const std::int64_t bytes : {1024, 8193}) pool.allocate(bytes).reset();
  EXPECT_EQ(pool.idle_bytes(), 1024);
}

TEST(BufferPool, BuffersOutliveIt) {
  Buffer buffer;
  {
    const BufferPool pool;
    pool.keep_up_to(1 << 20);
    buffer = pool.allocate(8);
    *buffer = std::byte{7};
  }
  EXPECT_EQ(*buffer, std::byte{7});
}

}  // namespace
}  // namespace isobatch::testing

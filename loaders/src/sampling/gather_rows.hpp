#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "isobatch/core/rounding.hpp"

/// Copies rows from all over a large array, ahead of the cache's misses.
namespace isobatch {

/// One plane of a column.
struct Rows {
  const std::byte* first;
  std::int64_t stride;
  std::int64_t count;
};

inline constexpr std::int64_t kLine = 64;

/// Writes whole cache lines without reading them first, and without pushing the graph's features
/// out of the cache.
class StreamingCopy {
 public:
  /// A smaller array is likely to be in the cache when the model reads it.
  static bool suits(std::int64_t row_bytes, std::int64_t rows) {
    constexpr std::int64_t kLargeArray = 4 << 20;
    return row_bytes % kLine == 0 && row_bytes * rows >= kLargeArray;
  }

  explicit StreamingCopy(std::int64_t bytes) : bytes_(bytes) {}
  StreamingCopy(const StreamingCopy&) = delete;
  StreamingCopy& operator=(const StreamingCopy&) = delete;

#ifdef __SSE2__
  ~StreamingCopy() { _mm_sfence(); }
  void operator()(std::byte* out, const std::byte* in) const {
    for (std::int64_t done = 0; done < bytes_; done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + done)));
    }
  }
#else
  ~StreamingCopy() = default;
  void operator()(std::byte* out, const std::byte* in) const { std::memcpy(out, in, bytes_); }
#endif

 private:
  std::int64_t bytes_;
};

/// Calls `body` with the best function for copying a row of an array.
template <typename Body>
void with_copy(std::int64_t row_bytes, std::int64_t rows, const Body& body) {
  const auto plain = [](auto bytes) {
    return [bytes](std::byte* out, const std::byte* in) { std::memcpy(out, in, bytes); };
  };
  if (row_bytes == 1) {
    body(plain(std::integral_constant<int, 1>{}));
  } else if (row_bytes == 4) {
    body(plain(std::integral_constant<int, 4>{}));
  } else if (row_bytes == 8) {
    body(plain(std::integral_constant<int, 8>{}));
  } else if (StreamingCopy::suits(row_bytes, rows)) {
    body(StreamingCopy(row_bytes));
  } else {
    body(plain(row_bytes));
  }
}

/// Copies the rows with the given ids, and calls `missing(i)` instead for an id out of range.
template <typename Copy, typename Missing>
void copy_chosen(Rows rows, std::span<const std::int64_t> ids, std::int64_t row_bytes,
                 std::byte* out, const Copy& copy, const Missing& missing) {
  constexpr std::int64_t kLinesAhead = 64;
  // The hardware follows a long row by itself.
  const std::int64_t lines = std::min<std::int64_t>(divide_up(row_bytes, kLine), 8);
  const std::int64_t ahead = kLinesAhead / lines;
  const std::int64_t count = std::ssize(ids);
  const auto exists = [&](std::int64_t id) { return id >= 0 && id < rows.count; };
  for (std::int64_t i = 0; i < count; ++i) {
    if (i + ahead < count && exists(ids[i + ahead])) {
      const std::byte* later = rows.first + (ids[i + ahead] * rows.stride);
      for (std::int64_t line = 0; line < lines; ++line) __builtin_prefetch(later + (line * kLine));
    }
    if (exists(ids[i])) {
      copy(out + (i * row_bytes), rows.first + (ids[i] * rows.stride));
    } else {
      missing(i);
    }
  }
}

}  // namespace isobatch

#include "rows.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <vector>

#include "scatter.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// `Bytes` is the size of a row, or 0 if only `row_bytes` tells.
template <std::int64_t Bytes>
void take(const std::byte* rows, std::int64_t row_bytes, const std::int64_t* index,
          std::int64_t count, std::byte* out) {
  const std::int64_t bytes = Bytes > 0 ? Bytes : row_bytes;
  for (std::int64_t i = 0; i < count; ++i, out += bytes) {
    if (index[i] < 0) {
      std::memset(out, 0, bytes);
    } else {
      std::memcpy(out, rows + (index[i] * bytes), bytes);
    }
  }
}

template <typename T>
void reduce_long_runs(const Messages<T>& messages, Runs runs, Reduction reduction, T* out) {
  std::vector<std::int64_t> long_runs;
  std::vector<std::int64_t> first_pieces{0};
  std::vector<std::array<std::int64_t, 2>> pieces;
  for (std::int64_t run = 0; run < runs.count; ++run) {
    if (size_of(runs, run) <= kPieceRows) continue;
    const std::int64_t end = runs.offsets[run + 1];
    for (std::int64_t at = runs.offsets[run]; at < end; at += kPieceRows) {
      pieces.push_back({at, std::min(at + kPieceRows, end)});
    }
    long_runs.push_back(run);
    first_pieces.push_back(std::ssize(pieces));
  }
  if (pieces.empty()) return;

  const auto reduce = row_kernels<ReduceKernels<T>>(messages.channels).reduce;
  const std::int64_t channels = messages.channels;
  const Reduction partial = reduction == Reduction::Mean ? Reduction::Sum : reduction;
  const Scratch<T> partials(std::ssize(pieces) * channels);
  for_each_range(std::ssize(pieces), kPieceRows * (channels + kRowCost), [&](auto begin, auto end) {
    for (std::int64_t piece = begin; piece < end; ++piece) {
      reduce(messages, {pieces[piece].data(), 1, runs.order}, partial, &partials[piece * channels]);
    }
  });
  for (std::size_t i = 0; i < long_runs.size(); ++i) {
    T* const row = out + (long_runs[i] * channels);
    reduce({partials.data(), channels}, {&first_pieces[i], 1}, partial, row);
    if (reduction != Reduction::Mean) continue;
    for (std::int64_t c = 0; c < channels; ++c) row[c] /= size_of(runs, long_runs[i]);
  }
}

}  // namespace

void take_rows(const void* rows, std::int64_t row_bytes, const std::int64_t* index,
               std::int64_t count, void* out) {
  if (row_bytes == 0) return;
  auto copy = take<0>;
  if (row_bytes == 4) copy = take<4>;
  if (row_bytes == 8) copy = take<8>;
  if (row_bytes == 12) copy = take<12>;
  if (row_bytes == 16) copy = take<16>;
  for_each_range(count, (row_bytes / 4) + 2, [&](std::int64_t begin, std::int64_t end) {
    copy(static_cast<const std::byte*>(rows), row_bytes, index + begin, end - begin,
         static_cast<std::byte*>(out) + (begin * row_bytes));
  });
}

template <typename T>
void reduce_rows(const Messages<T>& messages, Partition& segments, Reduction reduction, T* out) {
  const std::int64_t channels = messages.channels;
  if (channels == 0) return;
  if (is_narrow(messages, segments)) {
    scatter_narrow(messages, segments, reduction, out);
    return;
  }
  if (const auto longest = reduce_in_windows(messages, segments, reduction, out)) {
    // Both ways take the rows in order, so which one ran does not show in the result.
    if (*longest > kPieceRows) reduce_long_runs(messages, segments.runs(), reduction, out);
    return;
  }
  const Runs runs = segments.runs();
  const auto reduce = row_kernels<ReduceKernels<T>>(messages.channels).reduce;
  std::atomic<bool> has_long_runs{false};
  for_each_segment_range(runs.offsets, runs.count, channels, [&](auto begin, auto end) {
    for (std::int64_t stop = begin; begin < end; begin = ++stop) {
      while (stop < end && size_of(runs, stop) <= kPieceRows) ++stop;
      reduce(messages, slice(runs, begin, stop), reduction, out + (begin * channels));
      if (stop < end) has_long_runs = true;
    }
  });
  if (has_long_runs) reduce_long_runs(messages, runs, reduction, out);
}

template <typename T>
void divide_by_sizes(const T* rows, std::int64_t channels, Partition& segments, T* out) {
  const std::int64_t* const offsets = segments.offsets();
  for_each_range(segments.count(), channels + 2, [=](std::int64_t begin, std::int64_t end) {
    for (std::int64_t s = begin; s < end; ++s) {
      const auto size = static_cast<T>(std::max<std::int64_t>(offsets[s + 1] - offsets[s], 1));
      for (std::int64_t i = s * channels; i < (s + 1) * channels; ++i) out[i] = rows[i] / size;
    }
  });
}

template <typename T>
void spread_rows(const T* grad, std::int64_t channels, Partition& segments, bool mean, T* out) {
  Scratch<T> divided;
  if (mean) {
    divided = Scratch<T>(segments.count() * channels);
    divide_by_sizes(grad, channels, segments, divided.data());
    grad = divided.data();
  }
  take_rows(grad, channels * sizeof(T), segments.index(), segments.rows(), out);
}

template void reduce_rows(const Messages<float>&, Partition&, Reduction, float*);
template void reduce_rows(const Messages<double>&, Partition&, Reduction, double*);
template void divide_by_sizes(const float*, std::int64_t, Partition&, float*);
template void divide_by_sizes(const double*, std::int64_t, Partition&, double*);
template void spread_rows(const float*, std::int64_t, Partition&, bool, float*);
template void spread_rows(const double*, std::int64_t, Partition&, bool, double*);

}  // namespace isobatch::ops

#include <algorithm>
#include <cmath>
#include <limits>

#include "isobatch/ops/reduce.hpp"
#include "kernels/extreme_kernels.hpp"
#include "partition.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// For one channel, grouping unsorted rows would cost more than the search.
template <typename T>
void find_by_index(const ExtremeSearch<T>& search, Partition& segments, std::int64_t* out) {
  const Scratch<T> memory(segments.count());
  T* const best = memory.data();
  const std::int64_t* const index = segments.index();
  const auto [x, rows, channels, sign] = search;
  std::fill_n(best, segments.count(), -std::numeric_limits<T>::infinity());
  std::fill_n(out, segments.count(), rows);
  // From the last row to the first, so that an earlier tie or NaN wins. Which row wins cannot be
  // predicted, so nothing branches on it.
  for (std::int64_t row = rows; row-- > 0;) {
    const std::int64_t segment = index[row];
    const T value = x[row] * sign;
    const std::int64_t wins = value >= best[segment] ? -1 : 0;
    out[segment] ^= (out[segment] ^ row) & wins;
    best[segment] = std::max(best[segment], value);
    if (std::isnan(value)) [[unlikely]] {
      out[segment] = row;
      best[segment] = value;
    }
  }
}

}  // namespace

Array segment_arg_extreme(const ArrayView& x, const Segments& segments, Reduction reduction) {
  const Check check(reduction == Reduction::Min ? "scatter_argmin" : "scatter_argmax");
  if (reduction != Reduction::Min && reduction != Reduction::Max) {
    check.fail("reduce must be 'min' or 'max'");
  }
  Partition partition = checked_segments(check, x, segments);
  const std::int64_t channels = x.shape[1];
  if (x.shape[0] > std::numeric_limits<std::int32_t>::max()) {
    check.fail(x.shape[0], " rows are more than int32 can number");
  }
  check.fits({partition.count(), channels}, DType::Int64);
  Output<std::int64_t> out({partition.count(), channels});
  with_precision(x.dtype, [&]<typename T>(T) {
    const Input<T> values(x);
    const ExtremeSearch<T> search{values.data(), x.shape[0], channels,
                                  reduction == Reduction::Max ? T{1} : T{-1}};
    if (channels == 1 && !partition.is_sorted()) {
      find_by_index(search, partition, out.data());
      return;
    }
    const Runs runs = partition.runs();
    const auto find = row_kernels<ExtremeKernels<T>>(channels).find;
    for_each_segment_range(runs.offsets, runs.count, channels, [&](auto begin, auto end) {
      find(search, slice(runs, begin, end), out.data() + (begin * channels));
    });
  });
  return out.finish();
}

}  // namespace isobatch::ops

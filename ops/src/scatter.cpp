#include "scatter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "tasks.hpp"

namespace isobatch::ops {
namespace {

constexpr std::int64_t kScatterStep = 32;
// Windows are made of whole blocks of messages.
constexpr std::int64_t kBlock = 64;
// A task's cost may be this many times the usual, before the index counts as too disordered.
constexpr std::int64_t kMostWindowTasks = 8;
// Beyond this, the rows of a window would leave the cache between two messages.
constexpr std::int64_t kMostWindowChannels = 256;

template <typename T, Reduction R, int Channels>
void scatter(const Messages<T>& messages, Partition& segments, T* out) {
  constexpr bool kAdds = R == Reduction::Sum || R == Reduction::Mean;
  constexpr bool kCounts = R != Reduction::Sum;
  constexpr int kStride = Channels + (kCounts ? 1 : 0);
  using Total = std::conditional_t<kAdds, double, T>;
  constexpr Total kInfinity = std::numeric_limits<Total>::infinity();

  // Each segment's totals, then how many rows it has, or for an extreme whether it has any.
  const Scratch<Total> state(segments.count() * kStride);
  Total* const totals = state.data();
  Total start = 0;
  if constexpr (!kAdds) start = R == Reduction::Min ? kInfinity : -kInfinity;
  std::fill_n(totals, segments.count() * kStride, start);
  const std::int64_t* const index = segments.index();
  const T* const x = messages.x;
  const std::int64_t* const source = messages.source;
  const T* const weight = messages.weight;
  const auto add = [&](std::int64_t e, Total* total) {
    const T* row = x + ((source != nullptr ? source[e] : e) * Channels);
    for (int c = 0; c < Channels; ++c) {
      const T value = weight != nullptr ? row[c] * weight[e] : row[c];
      if constexpr (kAdds) {
        total[c] += value;
      } else {
        const T best = R == Reduction::Min ? std::min(total[c], value) : std::max(total[c], value);
        total[c] = std::isnan(value) ? value : best;
      }
    }
    if constexpr (kCounts) total[Channels] = kAdds ? total[Channels] + 1 : 0;
  };
  for (std::int64_t e = 0, count = segments.rows(); e < count;) {
    const std::int64_t segment = index[e];
    const std::int64_t stop = std::min(e + kScatterStep, count);
    if (index[stop - 1] != segment) {
      for (; e < stop; ++e) add(e, totals + (index[e] * kStride));
      continue;
    }
    // Probably a long run, whose totals are better kept in registers.
    std::array<Total, kStride> total;
    std::copy_n(totals + (segment * kStride), kStride, total.begin());
    for (; e < count && index[e] == segment; ++e) add(e, total.data());
    std::ranges::copy(total, totals + (segment * kStride));
  }
  for (std::int64_t s = 0; s < segments.count(); ++s) {
    const Total* total = totals + (s * kStride);
    for (int c = 0; c < Channels; ++c) {
      Total value = total[c];
      if constexpr (R == Reduction::Mean) value /= std::max(total[Channels], 1.0);
      if constexpr (!kAdds) value = total[Channels] == 0 ? value : 0;
      out[(s * Channels) + c] = static_cast<T>(value);
    }
  }
}

template <typename T, int Channels>
void scatter_from(const Messages<T>& messages, Partition& segments, Reduction reduction, T* out) {
  using enum Reduction;
  if constexpr (Channels < kMostScatteredChannels) {
    if (messages.channels > Channels) {
      scatter_from<T, Channels + 1>(messages, segments, reduction, out);
      return;
    }
  }
  const std::array forms{scatter<T, Sum, Channels>, scatter<T, Mean, Channels>,
                         scatter<T, Min, Channels>, scatter<T, Max, Channels>};
  forms[static_cast<int>(reduction)](messages, segments, out);
}

// Nothing if the index is too disordered, or a window too large.
template <typename T>
std::vector<Window> plan_windows(Partition& segments, std::int64_t channels) {
  const std::int64_t rows = segments.rows();
  const std::int64_t blocks = divide_up(rows, kBlock);
  const std::int64_t step = divide_up(kTaskCost, kBlock * (channels + kRowCost));
  const auto find_extent = kernels<ReduceKernels<T>>().find_extent;
  std::vector<Window> windows{{0, 0, 0, 0}};
  std::int64_t reached = 0;
  for (std::int64_t block = 0; block < blocks; ++block) {
    const std::int64_t begin = block * kBlock;
    const std::int64_t end = std::min(begin + kBlock, rows);
    std::int32_t least = 0;
    std::int32_t greatest = 0;
    find_extent(segments.index() + begin, end - begin, &least, &greatest);
    // No earlier message belongs to a window that starts beyond all their targets.
    if (begin - windows.back().begin >= step * kBlock && greatest >= reached) {
      windows.push_back({reached, 0, begin, begin});
    }
    reached = std::max<std::int64_t>(reached, greatest + 1);
    for (auto window = windows.rbegin();; ++window) {
      window->end = end;
      if (end - window->begin > kMostWindowTasks * step * kBlock) return {};
      if (window->first <= least) break;
    }
  }
  for (std::size_t w = 0; w < windows.size(); ++w) {
    const std::int64_t next = w + 1 < windows.size() ? windows[w + 1].first : segments.count();
    windows[w].rows = next - windows[w].first;
  }
  return windows;
}

}  // namespace

template <typename T>
void scatter_narrow(const Messages<T>& messages, Partition& segments, Reduction reduction, T* out) {
  scatter_from<T, 1>(messages, segments, reduction, out);
}

template <typename T>
std::optional<std::int64_t> sum_in_windows(const Messages<T>& messages, Partition& segments,
                                           Reduction reduction, T* out) {
  const std::int64_t channels = messages.channels;
  const bool is_mean = reduction == Reduction::Mean;
  if ((!is_mean && reduction != Reduction::Sum) || segments.is_sorted() ||
      channels > kMostWindowChannels ||
      segments.count() > std::numeric_limits<std::int32_t>::max()) {
    return std::nullopt;
  }
  const std::vector<Window> windows = plan_windows<T>(segments, channels);
  if (windows.empty()) return std::nullopt;
  const auto sum_window = kernels<ReduceKernels<T>>().sum_window;
  const Scratch<std::int32_t> all_sizes(segments.count());
  std::vector<std::int32_t> longest(windows.size());
  parallel_for(std::ssize(windows), [&](std::int64_t w) {
    const Window window = windows[w];
    T* const totals = out + (window.first * channels);
    std::int32_t* const sizes = &all_sizes[window.first];
    sum_window(messages, segments.index(), window, totals, sizes);
    longest[w] = std::accumulate(sizes, sizes + window.rows, 0, std::ranges::max);
    for (std::int64_t row = 0; is_mean && row < window.rows; ++row) {
      const auto size = static_cast<T>(std::max(sizes[row], 1));
      for (std::int64_t i = row * channels; i < (row + 1) * channels; ++i) totals[i] /= size;
    }
  });
  return std::ranges::max(longest);
}

template void scatter_narrow(const Messages<float>&, Partition&, Reduction, float*);
template void scatter_narrow(const Messages<double>&, Partition&, Reduction, double*);
template std::optional<std::int64_t> sum_in_windows(const Messages<float>&, Partition&, Reduction,
                                                    float*);
template std::optional<std::int64_t> sum_in_windows(const Messages<double>&, Partition&, Reduction,
                                                    double*);

}  // namespace isobatch::ops

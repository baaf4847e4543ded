#include "scatter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <memory>
#include <numeric>
#include <vector>

#include "kernels/index_kernels.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

constexpr std::int64_t kScatterStep = 32;
// Windows are made of whole blocks of messages.
constexpr std::int64_t kBlock = 64;
// A task's cost may be this many times the usual, before the index counts as too disordered.
constexpr std::int64_t kMostWindowTasks = 8;

template <int Channels, typename T>
T value_of(const Messages<T>& messages, std::int64_t e, int c) {
  const T value =
      messages.x[((messages.source != nullptr ? messages.source[e] : e) * Channels) + c];
  return messages.weight != nullptr ? value * messages.weight[e] : value;
}

/// The running result of one segment.
template <typename T, Reduction R, int Channels>
class Totals {
 public:
  Totals() {
    constexpr Total kInfinity = std::numeric_limits<Total>::infinity();
    const Total extreme = R == Reduction::Min ? kInfinity : -kInfinity;
    values_.fill(kIsExtreme ? extreme : static_cast<Total>(kMultiplies));
  }

  void add(const Messages<T>& messages, std::int64_t e) {
    for (int c = 0; c < Channels; ++c) {
      values_[c] = combined(values_[c], value_of<Channels>(messages, e, c));
    }
    if constexpr (kCounts) values_[Channels] = kIsExtreme ? 0 : values_[Channels] + 1;
  }

  /// Within a long run an extreme seldom changes, so a branch is faster than a chain of selections.
  void add_in_run(const Messages<T>& messages, std::int64_t e) {
    bool is_settled = kIsExtreme;
    for (int c = 0; c < Channels && is_settled; ++c) {
      const T value = value_of<Channels>(messages, e, c);
      is_settled = R == Reduction::Min ? value > values_[c] : value < values_[c];
    }
    if (!is_settled) add(messages, e);
  }

  [[nodiscard]] T result(int c) const {
    if constexpr (!kCounts) {
      return static_cast<T>(values_[c]);
    } else if constexpr (R == Reduction::Mean) {
      return static_cast<T>(values_[c] / std::max(values_[Channels], 1.0));
    } else {
      return values_[Channels] == 0 ? values_[c] : 0;
    }
  }

 private:
  static constexpr bool kIsExtreme = R == Reduction::Min || R == Reduction::Max;
  static constexpr bool kMultiplies = R == Reduction::Product;
  static constexpr bool kCounts = kIsExtreme || R == Reduction::Mean;
  using Total = std::conditional_t<kIsExtreme, T, double>;

  static Total combined(Total total, Total value) {
    if constexpr (!kIsExtreme) return kMultiplies ? total * value : total + value;
    const Total best = R == Reduction::Min ? std::min(total, value) : std::max(total, value);
    return std::isnan(value) ? value : best;
  }

  /// After the channels, a mean's number of rows, or 0 once an extreme has had one.
  std::array<Total, Channels + (kCounts ? 1 : 0)> values_;
};

/// How many of a segment's messages equal its extreme. A NaN wins, since it makes the result NaN.
template <typename T, int Channels>
struct Ties {
  void add(const Messages<T>& messages, std::int64_t e) {
    for (int c = 0; c < Channels; ++c) {
      const T value = value_of<Channels>(messages, e, c);
      counts[c] += static_cast<int>(value == best[c]) | static_cast<int>(std::isnan(value));
    }
  }
  void add_in_run(const Messages<T>& messages, std::int64_t e) { add(messages, e); }

  std::array<T, Channels> best;
  std::array<std::int64_t, Channels> counts;
};

/// Adds each message to the state of its segment.
template <typename T, typename State>
void accumulate(const Messages<T>& shared, Partition& segments, State* states) {
  const Messages<T> messages = shared;  // Stores to the states cannot alias a local copy.
  const std::int64_t* const index = segments.index();
  for (std::int64_t e = 0, count = segments.rows(); e < count;) {
    const std::int64_t segment = index[e];
    const std::int64_t stop = std::min(e + kScatterStep, count);
    if (index[stop - 1] != segment) {
      for (; e < stop; ++e) states[index[e]].add(messages, e);
      continue;
    }
    // Probably a long run, whose state is better kept in registers.
    State state = states[segment];
    for (; e < count && index[e] == segment; ++e) state.add_in_run(messages, e);
    states[segment] = state;
  }
}

template <typename T, Reduction R, int Channels>
void scatter(const Messages<T>& messages, Partition& segments, T* out) {
  const Scratch<Totals<T, R, Channels>> totals(segments.count());
  std::uninitialized_default_construct_n(totals.data(), segments.count());
  accumulate(messages, segments, totals.data());
  for (std::int64_t s = 0; s < segments.count(); ++s) {
    for (int c = 0; c < Channels; ++c) out[(s * Channels) + c] = totals[s].result(c);
  }
}

/// Calls `body` with the number of channels as a constant.
template <int Channels = 1, typename Body>
void with_channels(std::int64_t channels, const Body& body) {
  if constexpr (Channels < kMostScatteredChannels) {
    if (channels > Channels) {
      with_channels<Channels + 1>(channels, body);
      return;
    }
  }
  body(std::integral_constant<int, Channels>{});
}

// Nothing if the index is too disordered, or a window too large.
std::vector<Window> plan_windows(Partition& segments, std::int64_t channels) {
  const std::int64_t rows = segments.rows();
  const std::int64_t blocks = divide_up(rows, kBlock);
  const std::int64_t step = divide_up(kTaskCost, kBlock * (channels + kRowCost));
  const auto find_extent = kernels<IndexKernels>().find_extent;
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
  with_channels(messages.channels, [&]<int C>(std::integral_constant<int, C>) {
    using enum Reduction;
    const std::array forms{scatter<T, Sum, C>, scatter<T, Mean, C>, scatter<T, Min, C>,
                           scatter<T, Max, C>, scatter<T, Product, C>};
    forms[static_cast<int>(reduction)](messages, segments, out);
  });
}

template <typename T>
void share_among_narrow_ties(const Messages<T>& messages, Partition& segments, const T* best,
                             const T* grad, T* share) {
  with_channels(messages.channels, [&]<int C>(std::integral_constant<int, C>) {
    const Scratch<Ties<T, C>> ties(segments.count());
    for (std::int64_t s = 0; s < segments.count(); ++s) {
      std::copy_n(best + (s * C), C, std::construct_at(&ties[s])->best.begin());
    }
    accumulate(messages, segments, ties.data());
    for (std::int64_t i = 0; i < segments.count() * C; ++i) {
      share[i] = grad[i] / static_cast<T>(ties[i / C].counts[i % C]);
    }
  });
}

template <typename T>
std::optional<std::int64_t> reduce_in_windows(const Messages<T>& messages, Partition& segments,
                                              Reduction reduction, T* out) {
  const std::int64_t channels = messages.channels;
  const bool is_mean = reduction == Reduction::Mean;
  if (segments.is_sorted() || channels > kMostWindowChannels ||
      segments.count() > std::numeric_limits<std::int32_t>::max()) {
    return std::nullopt;
  }
  const std::vector<Window> windows = plan_windows(segments, channels);
  if (windows.empty()) return std::nullopt;
  const auto reduce_window = row_kernels<ReduceKernels<T>>(channels).reduce_window;
  const Scratch<std::int32_t> all_sizes(segments.count());
  std::vector<std::int32_t> longest(windows.size());
  parallel_for(std::ssize(windows), [&](std::int64_t w) {
    const Window window = windows[w];
    T* const totals = out + (window.first * channels);
    std::int32_t* const sizes = &all_sizes[window.first];
    reduce_window(messages, segments.index(), window, reduction, totals, sizes);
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
template void share_among_narrow_ties(const Messages<float>&, Partition&, const float*,
                                      const float*, float*);
template void share_among_narrow_ties(const Messages<double>&, Partition&, const double*,
                                      const double*, double*);
template std::optional<std::int64_t> reduce_in_windows(const Messages<float>&, Partition&,
                                                       Reduction, float*);
template std::optional<std::int64_t> reduce_in_windows(const Messages<double>&, Partition&,
                                                       Reduction, double*);

}  // namespace isobatch::ops

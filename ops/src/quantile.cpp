#include "isobatch/ops/quantile.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/quantile_kernels.hpp"
#include "partition.hpp"
#include "quantile_rules.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// Sorting a value costs about this much.
constexpr std::int64_t kSortCost = 4;
// A segment with this many values is shared among threads, a cache line of channels each.
constexpr std::int64_t kLeastShared = 65536;
constexpr std::int64_t kCacheLine = 64;

// A network sorts all lanes for the price of one, so it pays for longer the more are in use.
std::int64_t longest_sorted(std::int64_t channels) { return channels < 4 ? 128 * channels : 4096; }

template <typename T>
void select_each(T* values, std::int64_t count, const QuantileRanks* ranks, std::int64_t num) {
  // Positions that already hold their sorted value bound the search for the others.
  std::vector<std::int64_t> settled{-1, count};
  const auto settle = [&](std::int64_t rank) {
    const auto above = std::ranges::lower_bound(settled, rank);
    if (*above == rank) return;
    T* const first = values + (above[-1] + 1);
    if (first == values + rank) {
      std::iter_swap(first, std::min_element(first, values + *above));
    } else {
      std::nth_element(first, values + rank, values + *above);
    }
    settled.insert(above, rank);
  };
  // Strides that halve keep the ranges balanced when the quantiles ascend.
  for (auto stride = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(num)); stride > 0;
       stride /= 2) {
    for (std::int64_t j = stride - 1; j < num; j += 2 * stride) {
      settle(ranks[j].low);
      settle(ranks[j].high);
    }
  }
}

Partition checked(const Check& check, const ArrayView& x, const Segments& segments,
                  const Quantiles& quantiles) {
  check.values("x", x, {kAny, kAny});
  if (x.shape[0] > std::numeric_limits<std::int32_t>::max()) {
    check.fail("x has ", x.shape[0], " rows, but the limit is 2^31 - 1");
  }
  check_quantiles(check, quantiles, x.dtype);
  Partition partition(check, segments, x.shape[0]);
  check.fits({partition.count(), std::ssize(quantiles.q), x.shape[1]}, x.dtype);
  return partition;
}

struct Task {
  std::int64_t begin;
  std::int64_t end;
  std::int64_t first_channel;
  std::int64_t end_channel;
};

std::vector<Task> plan_tasks(Runs runs, std::int64_t channels, std::int64_t channels_shared) {
  const auto bounds = cut_segments(runs.offsets, runs.count, kSortCost * (channels + kRowCost));
  std::vector<Task> tasks;
  for (std::size_t t = 0; t + 1 < bounds.size(); ++t) {
    const bool is_shared = size_of(runs, bounds[t]) * channels >= kLeastShared;
    const std::int64_t step = is_shared ? channels_shared : channels;
    for (std::int64_t c = 0; c < channels; c += step) {
      tasks.push_back({bounds[t], bounds[t + 1], c, std::min(c + step, channels)});
    }
  }
  return tasks;
}

// Calls `run(job, offset)`, where the job's first result is at that offset.
template <typename T, typename Run>
void for_each_job(const ArrayView& x, Runs runs, const Quantiles& quantiles, const Run& run) {
  constexpr std::int64_t kTile = kQuantileTileBytes / sizeof(T);
  const Input<T> input(x);
  const std::int64_t channels = x.shape[1];
  const std::int64_t num_q = std::ssize(quantiles.q);
  const std::int64_t limit = longest_sorted(channels);
  const auto tasks = plan_tasks(runs, channels, kCacheLine / sizeof(T));
  parallel_for(std::ssize(tasks), [&](std::int64_t t) {
    const auto [begin, end, first_channel, end_channel] = tasks[t];
    const std::int64_t rows = runs.offsets[end] - runs.offsets[begin];
    const Scratch<QuantileRanks> ranks(num_q);
    const Scratch<T> picked(2 * num_q * kTile);
    const Scratch<T> values(std::max(std::min(rows, limit) * kTile,
                                     rows * std::min(end_channel - first_channel, kTile)));
    run(QuantileJob<T>{input.data(), channels, first_channel, end_channel, slice(runs, begin, end),
                       quantiles.q.data(), num_q, quantiles.interpolation,
                       static_cast<T>(quantiles.fill_value), limit, ranks.data(), picked.data(),
                       values.data()},
        begin * num_q * channels);
  });
}

}  // namespace

void select_ranks(float* values, std::int64_t count, const QuantileRanks* ranks, std::int64_t num) {
  select_each(values, count, ranks, num);
}

void select_ranks(double* values, std::int64_t count, const QuantileRanks* ranks,
                  std::int64_t num) {
  select_each(values, count, ranks, num);
}

Interpolation interpolation_named(std::string_view name) {
  if (name == "linear") return Interpolation::Linear;
  if (name == "lower") return Interpolation::Lower;
  if (name == "higher") return Interpolation::Higher;
  if (name == "nearest") return Interpolation::Nearest;
  if (name == "midpoint") return Interpolation::Midpoint;
  fail("interpolation must be 'linear', 'lower', 'higher', 'nearest' or 'midpoint', not '", name,
       "'");
}

QuantileRanks quantile_ranks(double q, std::int64_t rows, Interpolation interpolation) {
  const double position = q * static_cast<double>(rows - 1);
  const auto low = static_cast<std::int64_t>(position);
  const double fraction = position - static_cast<double>(low);
  if (fraction == 0) return {low, low, 0};
  switch (interpolation) {
    case Interpolation::Linear: return {low, low + 1, fraction};
    case Interpolation::Midpoint: return {low, low + 1, 0.5};
    case Interpolation::Higher: return {low + 1, low + 1, 0};
    case Interpolation::Nearest:
      if (fraction > 0.5 || (fraction == 0.5 && low % 2 == 1)) return {low + 1, low + 1, 0};
      break;
    case Interpolation::Lower: break;
  }
  return {low, low, 0};
}

Array quantile(const ArrayView& x, const Segments& segments, const Quantiles& quantiles) {
  Partition partition = checked(Check("quantile"), x, segments, quantiles);
  return with_precision(x.dtype, [&]<typename T>(T) {
    Output<T> out({partition.count(), std::ssize(quantiles.q), x.shape[1]});
    const auto forward = row_kernels<QuantileKernels<T>>(x.shape[1]).forward;
    for_each_job<T>(x, partition.runs(), quantiles,
                    [&](const auto& job, std::int64_t at) { forward(job, out.data() + at); });
    return out.finish(x.dtype);
  });
}

Array quantile_backward(const ArrayView& grad, const ArrayView& x, const Segments& segments,
                        const Quantiles& quantiles) {
  const Check check("quantile_backward");
  Partition partition = checked(check, x, segments, quantiles);
  check.values("grad", grad, {partition.count(), std::ssize(quantiles.q), x.shape[1]});
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Input<T> given(grad);
    Output<T> out(x.shape);
    if (!partition.covers_all_rows()) std::fill_n(out.data(), volume(x.shape), T{0});
    const auto backward = row_kernels<QuantileKernels<T>>(x.shape[1]).backward;
    for_each_job<T>(x, partition.runs(), quantiles, [&](const auto& job, std::int64_t at) {
      backward(job, given.data() + at, out.data());
    });
    return out.finish(x.dtype);
  });
}

}  // namespace isobatch::ops

#include "isobatch/ops/farthest_points.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "cloud.hpp"
#include "kernels/farthest_kernels.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// Buckets pay for their making only in few dimensions, and with enough points and samples.
constexpr std::int64_t kMostBucketDimensions = 8;
constexpr std::int64_t kMostUnsplitPoints = 1024;
constexpr std::int64_t kMostUnsplitSamples = 64;
// A split's axis and value come from this many points.
constexpr int kProbes = 31;
// From this depth on a split is by position, which bounds the work for any input.
constexpr int kMostUnevenSplits = 48;

// A sample looks at every box and at the points of a few buckets, which this balances.
std::int64_t largest_bucket(std::int64_t points, std::int64_t dimensions, std::int64_t samples) {
  if (dimensions > kMostBucketDimensions || points <= kMostUnsplitPoints ||
      samples <= kMostUnsplitSamples) {
    return points;
  }
  return std::max<std::int64_t>(256, static_cast<std::int64_t>(1.5 * std::sqrt(points)));
}

/// Splits rows into buckets as a k-d tree does, and keeps the order of each bucket's rows.
template <typename T>
class Splitter {
 public:
  Splitter(const Cloud<T>& cloud, std::int64_t largest) : cloud_(cloud), largest_(largest) {}

  // NOLINTNEXTLINE(misc-no-recursion): the depth is bounded.
  void split(std::span<std::int32_t> rows, int depth = 0) {
    if (std::ssize(rows) <= largest_) {
      buckets_.emplace_back(rows);
      return;
    }
    const std::size_t middle = depth < kMostUnevenSplits ? partition(rows) : rows.size() / 2;
    split(rows.first(middle), depth + 1);
    split(rows.subspan(middle), depth + 1);
  }

  [[nodiscard]] const auto& buckets() const { return buckets_; }

 private:
  using Probes = std::array<T, kProbes>;

  // The coordinates of a few of the points, along the axis on which they spread most.
  std::int64_t widest_axis(std::span<const std::int32_t> rows, Probes& widest) const {
    std::int64_t axis = -1;
    T extent = 0;
    for (std::int64_t d = 0; d < cloud_.dimensions; ++d) {
      Probes probes;
      for (std::size_t i = 0; i < kProbes; ++i) {
        const std::int32_t row = rows[((2 * i) + 1) * rows.size() / (2 * kProbes)];
        probes[i] = cloud_.coordinates[(row * cloud_.dimensions) + d];
      }
      const T own = std::ranges::max(probes) - std::ranges::min(probes);
      if (own <= extent) continue;
      axis = d;
      extent = own;
      widest = probes;
    }
    return axis;
  }

  // Returns the size of the first part. Neither is empty.
  std::size_t partition(std::span<std::int32_t> rows) {
    Probes probes{};
    const std::int64_t axis = widest_axis(rows, probes);
    if (axis < 0) return rows.size() / 2;
    std::ranges::sort(probes);
    const T pivot = *std::upper_bound(probes.begin() + (kProbes / 2), probes.end() - 1, probes[0]);
    if (above_.size() < rows.size()) above_.resize(rows.size());
    const T* const values = cloud_.coordinates + axis;
    std::int32_t* const above = above_.data();
    std::size_t lower = 0;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::int32_t row = rows[i];
      above[i - lower] = rows[lower] = row;
      lower += values[row * cloud_.dimensions] < pivot ? 1 : 0;
    }
    std::copy_n(above, rows.size() - lower, rows.data() + lower);
    return lower;
  }

  Cloud<T> cloud_;
  std::int64_t largest_;
  std::vector<std::int32_t> above_;
  std::vector<std::span<const std::int32_t>> buckets_;
};

/// The memory of `Buckets`. One serves several graphs in turn.
template <typename T>
class Sampler {
 public:
  explicit Sampler(const Cloud<T>& cloud) : cloud_(cloud) {}

  /// `rows` ascend, and are reordered.
  void run(std::span<std::int32_t> rows, std::int32_t first, std::int64_t count,
           std::int64_t* out) {
    Splitter<T> splitter(cloud_, largest_bucket(std::ssize(rows), cloud_.dimensions, count));
    splitter.split(rows);
    const Buckets<T> buckets = lay_out(splitter.buckets());
    const std::int64_t position = std::ranges::find(rows_, first) - rows_.begin();
    const bool is_large = std::ssize(rows) * cloud_.dimensions >= 2048;
    const std::int64_t taken =
        kernels<FarthestKernels<T>>(is_large).sample(buckets, position, count, out);
    if (taken == count) return;
    // All others are at the distance 0, where the lowest row wins.
    std::vector<std::int32_t> rest;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (distances_[i] != kTaken) rest.push_back(rows_[i]);
    }
    std::ranges::sort(rest);
    std::copy_n(rest.begin(), count - taken, out + taken);
  }

 private:
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  static std::int64_t in_whole_blocks(std::int64_t count) {
    return divide_up(count, kSampleBlock) * kSampleBlock;
  }

  // The first coordinate of entry i, in blocks of entries with `width` coordinates.
  static T* entry(std::vector<T>& blocks, std::int64_t i, std::int64_t width) {
    return &blocks[(i / kSampleBlock * kSampleBlock * width) + (i % kSampleBlock)];
  }

  Buckets<T> lay_out(const std::vector<std::span<const std::int32_t>>& buckets) {
    const std::int64_t count = std::ssize(buckets);
    const std::int64_t dimensions = cloud_.dimensions;
    offsets_.assign(1, 0);
    for (const auto rows : buckets) {
      offsets_.push_back(offsets_.back() + in_whole_blocks(std::ssize(rows)));
    }
    blocks_.assign(offsets_.back() * dimensions, 0);
    rows_.assign(offsets_.back(), -1);
    distances_.assign(offsets_.back(), kTaken);
    boxes_.assign(2 * in_whole_blocks(count) * dimensions, 0);
    largest_.assign(in_whole_blocks(count), kTaken);
    std::fill_n(largest_.begin(), count, kInfinity);
    for (std::int64_t b = 0; b < count; ++b) {
      std::ranges::copy(buckets[b], &rows_[offsets_[b]]);
      std::fill_n(&distances_[offsets_[b]], buckets[b].size(), kInfinity);
      T* const box = entry(boxes_, b, 2 * dimensions);
      for (std::int64_t d = 0; d < dimensions; ++d) {
        T low = kInfinity;
        T high = -kInfinity;
        for (std::int64_t position = offsets_[b]; const std::int32_t row : buckets[b]) {
          const T value = cloud_.coordinates[(row * dimensions) + d];
          entry(blocks_, position++, dimensions)[d * kSampleBlock] = value;
          low = std::min(low, value);
          high = std::max(high, value);
        }
        box[d * kSampleBlock] = low;
        box[(dimensions + d) * kSampleBlock] = high;
      }
    }
    return {count,        dimensions,    offsets_.data(),   blocks_.data(),
            rows_.data(), boxes_.data(), distances_.data(), largest_.data()};
  }

  Cloud<T> cloud_;
  std::vector<std::int64_t> offsets_;
  std::vector<T> blocks_;
  std::vector<std::int32_t> rows_;
  std::vector<T> boxes_;
  std::vector<T> distances_;
  std::vector<T> largest_;
};

/// A graph that has points to take.
struct Graph {
  std::vector<std::int32_t> rows;
  std::int32_t first;
  Range samples;
  /// Of this graph and all before it.
  std::int64_t cost;
};

template <typename T>
std::vector<Graph> graphs_of(const Cloud<T>& cloud, double ratio, const double* start) {
  std::vector<Graph> graphs;
  std::int64_t samples = 0;
  std::int64_t cost = 0;
  for (Range range{0, 0}; range.end < cloud.count;) {
    const std::int64_t graph = cloud.graph_of(range.end);
    range = cloud.rows_of(graph);
    std::vector<std::int32_t> rows = cloud.usable(range);
    const std::int64_t size = std::ssize(rows);
    if (size == 0) continue;
    const float wanted = std::ceil(static_cast<float>(size) * static_cast<float>(ratio));
    const auto count = std::clamp<std::int64_t>(static_cast<std::int64_t>(wanted), 1, size);
    const auto offset = static_cast<std::int64_t>(start != nullptr ? start[graph] * size : 0);
    const std::int32_t first = rows[std::min(offset, size - 1)];
    cost += std::min(count * (size + (4 * kRowCost)), kTaskCost);
    graphs.push_back({std::move(rows), first, {samples, samples + count}, cost});
    samples += count;
  }
  return graphs;
}

Input<double> checked_starts(const Check& check, const ArrayView& start) {
  check.values("start", start, {kAny});
  Input<double> values(start);
  for (std::int64_t i = 0; i < start.shape[0]; ++i) {
    if (std::isnan(values[i]) || values[i] < 0 || values[i] >= 1) {
      check.fail("start must lie in [0, 1), but holds ", values[i]);
    }
  }
  return values;
}

}  // namespace

Samples farthest_points(const Points& points, const FarthestSampling& sampling) {
  const Check check("fps");
  check_points(check, "x", points.coordinates);
  if (std::isnan(sampling.ratio) || sampling.ratio <= 0 || sampling.ratio > 1) {
    check.fail("ratio must be above 0 and at most 1, not ", sampling.ratio);
  }
  Input<double> start;
  std::optional<std::int64_t> num_graphs;
  if (sampling.start) {
    start = checked_starts(check, *sampling.start);
    num_graphs = sampling.start->shape[0];
    if (!points.batch) check.at_least("the length of start", *num_graphs, 1);
  }
  return with_precision(points.coordinates.dtype, [&]<typename T>(T) {
    const CheckedCloud<T> checked(check, "x", points, num_graphs);
    const Cloud<T>& cloud = checked.cloud();
    std::vector<Graph> graphs = graphs_of(cloud, sampling.ratio, start.data());
    const Slots slots(check, "samples", graphs.empty() ? 0 : graphs.back().samples.end,
                      sampling.slots);
    Output<std::int64_t> index({slots.length()});
    const auto bounds = cut_by_cost(std::ssize(graphs), kTaskCost, [&](std::int64_t g) {
      return g == 0 ? 0 : graphs[g - 1].cost;
    });
    parallel_for(std::ssize(bounds) - 1, [&](std::int64_t task) {
      Sampler<T> sampler(cloud);
      for (std::int64_t g = bounds[task]; g < bounds[task + 1]; ++g) {
        const auto [begin, end] = graphs[g].samples;
        sampler.run(graphs[g].rows, graphs[g].first, end - begin, index.data() + begin);
      }
    });
    slots.fill_with_last(cloud.count, index.data());
    return Samples{index.finish(), slots.mask()};
  });
}

}  // namespace isobatch::ops

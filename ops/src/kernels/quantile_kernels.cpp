#include "quantile_kernels.hpp"

#include <array>

#include "simd.hpp"
#include "sorting_network.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

constexpr int kTileVectors = kQuantileTileBytes / kVectorBytes;

const SmallNetworks& small_networks() {
  static const SmallNetworks networks;
  return networks;
}

/// One tile of one segment's rows. Channels lie in the lanes, so a network sorts them all at once.
template <typename T, typename Tile>
class SegmentTile {
 public:
  static constexpr int kCount = Tile::kCount;
  static constexpr int kWidth = kCount * kLanes<T>;

  SegmentTile(const QuantileJob<T>& job, std::int64_t segment, Tile tile)
      : job_(job),
        tile_(tile),
        begin_(job.segments.offsets[segment]),
        rows_(job.segments.offsets[segment + 1] - begin_),
        is_sorted_(rows_ <= job.longest_sorted) {
    if (is_sorted_) {
      sort();
    } else {
      select();
    }
  }

  void write(T* out) const {
    for (std::int64_t j = 0; j < job_.num_q; ++j, out += job_.channels) {
      const auto fraction = static_cast<T>(job_.ranks[j].fraction);
      const auto rest = static_cast<T>(1 - job_.ranks[j].fraction);
      for (int v = 0; v < kCount; ++v) {
        const Vector<T> low = picked(j, false, v);
        const Vector<T> high = picked(j, true, v);
        // Unlike low + (high - low) * fraction, this is right for huge and infinite values.
        const Vector<T> value = low == high ? low : (low * rest) + (high * fraction);
        tile_.store(out, v, has_nan_[v] ? splat(kNan<T>) : value);
      }
    }
  }

  void write_gradient(const T* grad, T* grad_x) const {
    for (std::int64_t j = 0; j < job_.num_q; ++j, grad += job_.channels) {
      const QuantileRanks& ranks = job_.ranks[j];
      route(j, false, grad, static_cast<T>(1 - ranks.fraction), j > 0, grad_x);
      if (ranks.high != ranks.low)
        route(j, true, grad, static_cast<T>(ranks.fraction), true, grad_x);
    }
  }

 private:
  [[nodiscard]] std::int64_t start_of(std::int64_t row) const {
    const std::int64_t* order = job_.segments.order;
    return (order != nullptr ? order[begin_ + row] : begin_ + row) * job_.channels;
  }

  [[nodiscard]] Vector<T> picked(std::int64_t j, bool high, int v) const {
    const std::int64_t rank = high ? job_.ranks[j].high : job_.ranks[j].low;
    const T* row = is_sorted_ ? job_.values + (rank * kWidth)
                              : job_.picked + (((2 * j) + (high ? 1 : 0)) * kWidth);
    return load(row + (v * kLanes<T>));
  }

  void sort() {
    T* const values = job_.values;
    for (std::int64_t row = 0; row < rows_; ++row) {
      const T* source = job_.x + start_of(row);
      for (int v = 0; v < kCount; ++v) {
        const Vector<T> value = tile_.load(source, v);
        has_nan_[v] |= is_nan(value);
        store(values + (row * kWidth) + (v * kLanes<T>), value);
      }
    }
    const auto exchange = [values](std::int64_t i, std::int64_t j) {
      for (int lane = 0; lane < kWidth; lane += kLanes<T>) {
        const Vector<T> a = load(values + (i * kWidth) + lane);
        const Vector<T> b = load(values + (j * kWidth) + lane);
        store(values + (i * kWidth) + lane, lesser(a, b));
        store(values + (j * kWidth) + lane, greater(a, b));
      }
    };
    const auto count = static_cast<int>(rows_);
    if (count > SmallNetworks::kLargest) {
      for_each_comparator(count, exchange);
      return;
    }
    const SmallNetworks& networks = small_networks();
    const auto* const end = networks.end(count);
    for (const auto* pair = networks.begin(count); pair != end; ++pair) {
      exchange(pair->low, pair->high);
    }
  }

  [[gnu::noinline]] void select() {
    for (std::int64_t row = 0; row < rows_; ++row) {
      const T* source = job_.x + start_of(row);
      for (int v = 0; v < kCount; ++v) has_nan_[v] |= is_nan(tile_.load(source, v));
      for (int c = 0; c < tile_.width; ++c)
        job_.values[(c * rows_) + row] = source[tile_.first + c];
    }
    std::memset(job_.picked, 0, 2 * job_.num_q * kWidth * sizeof(T));
    for (int c = 0; c < tile_.width; ++c) {
      if (has_nan_[c / kLanes<T>][c % kLanes<T>] != 0) continue;
      T* const column = job_.values + (c * rows_);
      select_ranks(column, rows_, job_.ranks, job_.num_q);
      for (std::int64_t j = 0; j < job_.num_q; ++j) {
        job_.picked[(2 * j * kWidth) + c] = column[job_.ranks[j].low];
        job_.picked[(((2 * j) + 1) * kWidth) + c] = column[job_.ranks[j].high];
      }
    }
  }

  // Gives `grad * share` to the row that a stable sort would put at the picked rank.
  void route(std::int64_t j, bool high, const T* grad, T share, bool add, T* grad_x) const {
    using Integer = VectorTypes<T>::Integer;
    const auto rank = static_cast<Integer>(high ? job_.ranks[j].high : job_.ranks[j].low);
    std::array<Vector<T>, kCount> wanted;
    std::array<Vector<T>, kCount> given;
    std::array<Mask<T>, kCount> ties_to_skip;
    for (int v = 0; v < kCount; ++v) {
      wanted[v] = has_nan_[v] ? splat(kNan<T>) : picked(j, high, v);
      given[v] = tile_.load(grad, v) * share;
      ties_to_skip[v] = ~has_nan_[v] & rank;
    }
    for (std::int64_t row = 0; row < rows_; ++row) {
      const T* source = job_.x + start_of(row);
      for (int v = 0; v < kCount; ++v) ties_to_skip[v] += tile_.load(source, v) < wanted[v];
    }
    for (std::int64_t row = 0; row < rows_; ++row) {
      const std::int64_t start = start_of(row);
      for (int v = 0; v < kCount; ++v) {
        const Vector<T> value = tile_.load(job_.x + start, v);
        const Mask<T> tied = (value == wanted[v]) | is_nan(value);
        Vector<T> result = (tied & (ties_to_skip[v] == 0)) ? given[v] : Vector<T>{};
        if (add) result += tile_.load(grad_x + start, v);
        tile_.store(grad_x + start, v, result);
        ties_to_skip[v] += tied;
      }
    }
  }

  QuantileJob<T> job_;
  Tile tile_;
  std::int64_t begin_;
  std::int64_t rows_;
  bool is_sorted_;
  std::array<Mask<T>, kCount> has_nan_{};
};

// False for an empty segment.
template <typename T, typename Body>
bool visit_segment(const QuantileJob<T>& job, std::int64_t segment, const Body& body) {
  const std::int64_t rows = job.segments.offsets[segment + 1] - job.segments.offsets[segment];
  if (rows == 0) return false;
  for (std::int64_t j = 0; j < job.num_q; ++j) {
    job.ranks[j] = quantile_ranks(job.q[j], rows, job.interpolation);
  }
  for_each_tile<T, kTileVectors>(job.first_channel, job.end_channel, [&]<typename Tile>(Tile tile) {
    body(SegmentTile<T, Tile>(job, segment, tile));
  });
  return true;
}

template <typename T>
void forward(const QuantileJob<T>& job, T* out) {
  for (std::int64_t s = 0; s < job.segments.count; ++s, out += job.num_q * job.channels) {
    if (visit_segment(job, s, [&](const auto& tile) { tile.write(out); })) continue;
    for (std::int64_t j = 0; j < job.num_q; ++j) {
      for (std::int64_t c = job.first_channel; c < job.end_channel; ++c) {
        out[(j * job.channels) + c] = job.fill_value;
      }
    }
  }
}

template <typename T>
void backward(const QuantileJob<T>& job, const T* grad, T* grad_x) {
  for (std::int64_t s = 0; s < job.segments.count; ++s, grad += job.num_q * job.channels) {
    visit_segment(job, s, [&](const auto& tile) { tile.write_gradient(grad, grad_x); });
  }
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
QuantileKernels<T> QuantileKernels<T>::compiled_for() {
  return {ISOBATCH_ISA::forward<T>, ISOBATCH_ISA::backward<T>};
}

template QuantileKernels<float> QuantileKernels<float>::compiled_for<kIsa>();
template QuantileKernels<double> QuantileKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

#include "farthest_kernels.hpp"

#include <array>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

// Vectors that are worked on at once, so that none waits for another's sum or maximum.
constexpr int kGroup = kSampleBlock / kLanes<float> < 4 ? kSampleBlock / kLanes<float> : 4;

template <typename T>
using Group = std::array<Vector<T>, kGroup>;

template <typename T>
T largest_lane(const Group<T>& group) {
  Vector<T> vector = greater(group[0], group[1]);
  if constexpr (kGroup == 4) vector = greater(vector, greater(group[2], group[3]));
  for (int half = kLanes<T> / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) {
      vector[lane] = greater<T>(vector[lane], vector[lane + half]);
    }
  }
  return vector[0];
}

/// Bit i is set if `values[i]`, of one block, equals `wanted`.
template <typename T>
std::uint32_t matches(const T* values, T wanted) {
  std::uint32_t bits = 0;
#pragma GCC unroll 16
  for (int i = 0; i < kSampleBlock; i += kLanes<T>) {
    bits |= bits_of<T>(load(values + i) == wanted) << i;
  }
  return bits;
}

/// `Dimensions` is 0 if only the buckets tell.
///
/// A box's distance is computed by the same steps as a point's, and rounding is monotonic. So it
/// never exceeds that of a point in the box, and passing over a bucket changes no result.
template <typename T, int Dimensions>
class Sampler {
 public:
  explicit Sampler(const Buckets<T>& buckets) : buckets_(buckets) {}

  std::int64_t run(std::int64_t position, std::int64_t count, std::int64_t* out) const {
    for (std::int64_t taken = 1;; ++taken) {
      out[taken - 1] = buckets_.rows[position];
      buckets_.distances[position] = kTaken;
      if (taken == count) return taken;
      const std::int64_t lane = position % kSampleBlock;
      const T largest = update(buckets_.blocks + ((position - lane) * dimensions()) + lane);
      if (largest <= 0) return taken;
      position = position_of(largest);
    }
  }

 private:
  static constexpr int kStep = kGroup * kLanes<T>;

  [[nodiscard]] std::int64_t dimensions() const {
    return Dimensions > 0 ? Dimensions : buckets_.dimensions;
  }

  // Returns the largest distance that is left. The sample's coordinates are a block apart.
  T update(const T* sample) const {
    if (buckets_.count == 1) return update_bucket(0, sample);
    Group<T> most{};
    for (std::int64_t first = 0; first < buckets_.count; first += kSampleBlock) {
      for (std::uint32_t bits = within_reach(first, sample); bits != 0; bits &= bits - 1) {
        const std::int64_t bucket = first + __builtin_ctz(bits);
        buckets_.largest[bucket] = update_bucket(bucket, sample);
      }
    }
    for (std::int64_t first = 0; first < buckets_.count; first += kStep) {
      for (int v = 0; v < kGroup; ++v) {
        most[v] = greater(most[v], load(buckets_.largest + first + (v * kLanes<T>)));
      }
    }
    return largest_lane<T>(most);
  }

  // Of one block of buckets, those in which the sample could lower a distance.
  std::uint32_t within_reach(std::int64_t first, const T* sample) const {
    const T* const lows = buckets_.boxes + (2 * first * dimensions());
    const T* const highs = lows + (kSampleBlock * dimensions());
    std::uint32_t bits = 0;
    for (int i = 0; i < kSampleBlock; i += kLanes<T>) {
      Vector<T> total{};
      for (std::int64_t at = 0; at < kSampleBlock * dimensions(); at += kSampleBlock) {
        const Vector<T> outside =
            greater(load(lows + at + i) - sample[at], sample[at] - load(highs + at + i));
        const Vector<T> gap = greater(outside, Vector<T>{});
        total += gap * gap;
      }
      bits |= bits_of<T>(total < load(buckets_.largest + first + i)) << i;
    }
    return bits;
  }

  T update_bucket(std::int64_t bucket, const T* sample) const {
    // Unlike the sample's own memory, this cannot change when a distance is stored.
    std::array<Vector<T>, Dimensions + 1> copy{};
    for (int d = 0; d < Dimensions; ++d) copy[d] = splat(sample[d * kSampleBlock]);
    const auto square = [&](const T* block, std::int64_t d) {
      const Vector<T> own = Dimensions > 0 ? copy[d] : splat(sample[d * kSampleBlock]);
      const Vector<T> difference = load(block + (d * kSampleBlock)) - own;
      return difference * difference;
    };
    const std::int64_t begin = buckets_.offsets[bucket];
    const std::int64_t count = dimensions();
    const T* block = buckets_.blocks + (begin * count);
    const T* const end = buckets_.distances + buckets_.offsets[bucket + 1];
    Group<T> most{};
    for (T* distances = buckets_.distances + begin; distances < end; distances += kSampleBlock) {
      for (int i = 0; i < kSampleBlock; i += kStep) {
        Group<T> totals;
        for (int v = 0; v < kGroup; ++v) totals[v] = square(block + i + (v * kLanes<T>), 0);
        for (std::int64_t d = 1; d < count; ++d) {
          for (int v = 0; v < kGroup; ++v) totals[v] += square(block + i + (v * kLanes<T>), d);
        }
#pragma GCC unroll 4
        for (int v = 0; v < kGroup; ++v) {
          T* const own = distances + i + (v * kLanes<T>);
          const Vector<T> nearest = lesser(totals[v], load(own));
          store(own, nearest);
          most[v] = greater(most[v], nearest);
        }
      }
      block += kSampleBlock * count;
    }
    return largest_lane<T>(most);
  }

  // Of the points at this distance, that of the lowest row.
  [[nodiscard]] std::int64_t position_of(T distance) const {
    if (buckets_.count == 1) return first_in(0, distance);
    std::int64_t best = -1;
    for (std::int64_t first = 0; first < buckets_.count; first += kSampleBlock) {
      for (auto bits = matches(buckets_.largest + first, distance); bits != 0; bits &= bits - 1) {
        const std::int64_t position = first_in(first + __builtin_ctz(bits), distance);
        if (best < 0 || buckets_.rows[position] < buckets_.rows[best]) best = position;
      }
    }
    return best;
  }

  [[nodiscard]] std::int64_t first_in(std::int64_t bucket, T distance) const {
    for (std::int64_t at = buckets_.offsets[bucket];; at += kSampleBlock) {
      const std::uint32_t bits = matches(buckets_.distances + at, distance);
      if (bits != 0) return at + __builtin_ctz(bits);
    }
  }

  Buckets<T> buckets_;
};

template <typename T>
std::int64_t sample(const Buckets<T>& buckets, std::int64_t first, std::int64_t count,
                    std::int64_t* out) {
  if (buckets.dimensions == 3) return Sampler<T, 3>(buckets).run(first, count, out);
  return Sampler<T, 0>(buckets).run(first, count, out);
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
FarthestKernels<T> FarthestKernels<T>::compiled_for() {
  return {ISOBATCH_ISA::sample<T>};
}

template FarthestKernels<float> FarthestKernels<float>::compiled_for<kIsa>();
template FarthestKernels<double> FarthestKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

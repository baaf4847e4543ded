#include "propagate_kernels.hpp"

#include <algorithm>
#include <array>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

using Int = std::int64_t;

template <typename T, typename Tile>
using Vectors = std::array<Vector<T>, Tile::kCount>;

/// Of the edge at a position of the adjacency. `scale` is its receiver's.
template <typename T>
T factor_of(const Spreading<T>& job, double scale, Int position) {
  if (job.by_sender != nullptr) scale *= job.by_sender[job.adjacency.others[position]];
  const auto factor = static_cast<T>(scale);
  return job.by_edge != nullptr ? factor * job.by_edge[job.adjacency.edges[position]] : factor;
}

/// `change(tile, edge, factor, values)` turns the sender's values into the message, but for its
/// factor.
template <typename T, typename Change>
[[gnu::flatten]] void spread_with(const Spreading<T>& shared, Int begin, Int end,
                                  const Change& change) {
  const Spreading<T> job = shared;  // Stores to `out` cannot alias a local copy.
  const Adjacency adjacency = job.adjacency;
  for (Int node = begin; node < end; ++node) {
    const Int first = adjacency.offsets[node];
    const Int last = adjacency.offsets[node + 1];
    const double scale = job.by_receiver != nullptr ? job.by_receiver[node] : 1;
    for_each_tile<T, 8>(0, job.channels, [&]<typename Tile>(Tile tile) {
      Vectors<T, Tile> totals{};
      for (Int position = first; position < last; ++position) {
        const Int other = adjacency.others[position];
        const T factor = factor_of(job, scale, position);
        Vectors<T, Tile> values;
#pragma GCC unroll 8
        for (int v = 0; v < Tile::kCount; ++v) {
          values[v] = tile.load(job.x + (other * job.channels), v);
        }
        change(tile, Int{adjacency.edges[position]}, factor, values);
#pragma GCC unroll 8
        for (int v = 0; v < Tile::kCount; ++v) {
          totals[v] = multiply_add<T>(values[v], splat(factor), totals[v]);
        }
      }
      const Int at = node * job.channels;
#pragma GCC unroll 8
      for (int v = 0; v < Tile::kCount; ++v) {
        if (job.own != nullptr) {
          totals[v] = multiply_add<T>(tile.load(job.x + at, v), splat(*job.own), totals[v]);
        }
        tile.store(job.out + at, v, totals[v]);
      }
    });
  }
}

template <typename T>
void spread(const Spreading<T>& job, Int begin, Int end) {
  spread_with(job, begin, end, [](auto, Int, T, auto&) {});
}

Int words_for(Int channels) { return (channels + kGatesInWord - 1) / kGatesInWord; }

template <typename T>
void spread_rectified(const Spreading<T>& job, Int begin, Int end, const T* edge_attr,
                      std::uint16_t* gates) {
  const Int channels = job.channels;
  spread_with(job, begin, end, [=]<typename Tile>(Tile tile, Int edge, T, auto& values) {
    // A tile fills whole words, or lies within one.
    constexpr int kVectors = std::min(Tile::kCount, kGatesInWord / kLanes<T>);
    std::uint16_t* word = gates + (edge * words_for(channels)) + (tile.first / kGatesInWord);
    const int shift = kVectors * kLanes<T> == kGatesInWord ? 0 : tile.first % kGatesInWord;
#pragma GCC unroll 8
    for (int first = 0; first < Tile::kCount; first += kVectors, ++word) {
      unsigned bits = shift == 0 ? 0 : *word;
#pragma GCC unroll 8
      for (int v = first; v < first + kVectors; ++v) {
        values[v] += tile.load(edge_attr + (edge * channels), v);
        bits |= bits_of<T>(~(values[v] <= 0)) << (shift + ((v - first) * kLanes<T>));
        values[v] = rectified(values[v]);
      }
      *word = static_cast<std::uint16_t>(bits);
    }
  });
}

template <typename T>
void spread_gated(const Spreading<T>& job, Int begin, Int end, const std::uint16_t* gates,
                  T* messages) {
  const Int channels = job.channels;
  spread_with(job, begin, end, [=]<typename Tile>(Tile tile, Int edge, T factor, auto& values) {
    const std::uint16_t* const words = gates + (edge * words_for(channels));
#pragma GCC unroll 8
    for (int v = 0; v < Tile::kCount; ++v) {
      const auto channel = static_cast<std::uint64_t>(tile.first + (v * kLanes<T>));
      const unsigned bits = words[channel / kGatesInWord] >> (channel % kGatesInWord);
      values[v] = mask_of<T>(bits) ? values[v] : Vector<T>{};
      if (messages != nullptr) tile.store(messages + (edge * channels), v, values[v] * factor);
    }
  });
}

template <typename T>
T dot(const T* a, const T* b, Int count) {
  std::array<Vector<T>, 4> totals{};
  for_each_tile<T, 4>(0, count, [&]<typename Tile>(Tile tile) {
#pragma GCC unroll 4
    for (int v = 0; v < Tile::kCount; ++v) {
      totals[v] = multiply_add<T>(tile.load(a, v), tile.load(b, v), totals[v]);
    }
  });
  return sum_of_lanes<T>((totals[0] + totals[1]) + (totals[2] + totals[3]));
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
PropagateKernels<T> PropagateKernels<T>::compiled_for() {
  namespace own = ISOBATCH_ISA;
  return {own::spread<T>, own::spread_rectified<T>, own::spread_gated<T>, own::dot<T>};
}

template PropagateKernels<float> PropagateKernels<float>::compiled_for<kIsa>();
template PropagateKernels<double> PropagateKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

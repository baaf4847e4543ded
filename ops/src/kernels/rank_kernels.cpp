#include "rank_kernels.hpp"

#include <array>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

constexpr int kVectors = 2;
constexpr int kStep = kVectors * kLanes<double>;

template <bool WithTies>
void count_below(const double* keys, const double* ties, int count, std::int64_t* ranks) {
  for (int first = 0; first < count; first += kStep) {
    std::array<Mask<double>, kVectors> below{};
    for (int j = 0; j < count; ++j) {
      for (int v = 0; v < kVectors; ++v) {
        const int at = first + (v * kLanes<double>);
        const Vector<double> own = load(keys + at);
        below[v] -= keys[j] < own;
        if constexpr (WithTies) below[v] -= (keys[j] == own) & (ties[j] < load(ties + at));
      }
    }
    std::memcpy(ranks + first, &below, sizeof(below));
  }
}

void rank(const double* keys, const double* ties, int count, std::int64_t* ranks) {
  count_below<false>(keys, ties, count, ranks);
  std::int64_t total = 0;
  for (int i = 0; i < count; ++i) total += ranks[i];
  // Equal keys count each other in neither direction, which leaves the total short.
  if (2 * total != count * (count - 1)) count_below<true>(keys, ties, count, ranks);
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <Isa>
RankKernels RankKernels::compiled_for() {
  return {ISOBATCH_ISA::rank};
}

template RankKernels RankKernels::compiled_for<kIsa>();

}  // namespace isobatch::ops

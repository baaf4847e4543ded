#pragma once

#include <cmath>
#include <map>

#include "library.hpp"

// The cycle estimates of the built-in codelets. All are for a whole tile.
namespace isobatch::tiles {

/// What one vertex of a gather or scatter does, if the indices are uniform.
struct Work {
  double vertices = 1;
  /// Compared with the tile's range.
  double indices = 0;
  /// Found there, and the 32-bit words in them.
  double rows = 0;
  double words = 0;
  /// Of partial results: cleared, or passed over in the second step.
  double partial_words = 0;
};

/// The cycles for one of each.
extern const Work kGatherRates;
extern const Work kScatterRates;

inline std::uint64_t cycles_of(const Work& work, const Work& rates) {
  return std::llround((work.vertices * rates.vertices) + (work.indices * rates.indices) +
                      (work.rows * rates.rows) + (work.words * rates.words) +
                      (work.partial_words * rates.partial_words));
}

/// For calibration: while this is set, it gets the costliest vertex of each compute set.
inline thread_local std::map<unsigned, Work>* costliest_work = nullptr;

inline std::uint64_t fitted_cycles(poplar::ComputeSet set, const Work& work, const Work& rates) {
  if (costliest_work != nullptr) {
    Work& most = costliest_work->try_emplace(set.getId(), work).first->second;
    if (cycles_of(work, rates) > cycles_of(most, rates)) most = work;
  }
  return cycles_of(work, rates);
}

// The other estimates are not calibrated. They assume code that keeps the data path full.
inline constexpr double kVertexCycles = 200;
/// For a division, a root or a transcendental function, which take a worker's turn each.
inline constexpr double kSlowCycles = 6;
/// For a comparison and a move in a sort or search.
inline constexpr double kCompareCycles = 8;

inline std::uint64_t vertex_cycles(double cycles) { return std::llround(kVertexCycles + cycles); }

/// To load or store this many elements.
inline double streaming_cycles(const Graph& graph, Type type, double elements) {
  return elements / graph.getTarget().getVectorWidth(type);
}

}  // namespace isobatch::tiles

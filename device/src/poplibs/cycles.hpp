#pragma once

#include <array>
#include <cmath>
#include <map>

#include "library.hpp"

// The cycle estimates of the built-in codelets. All are for a whole tile.
namespace isobatch::tiles {

/// What one vertex of a gather or scatter does, if the indices are uniform.
struct Work {
  /// 1 for its step. A gather's second step starts slowly, which dominates small lookups.
  double steps = 0;
  double picking_steps = 0;
  /// Compared with the tile's range.
  double indices = 0;
  /// The 32-bit words of the table, or of the updates, that the tile arranges.
  double operand_words = 0;
  /// Of the rows that a gather finds there, or that a scatter merges.
  double result_words = 0;
  /// Of partial results: a gather picks among them, and a scatter clears them.
  double partial_words = 0;
};

inline constexpr std::array kKindsOfWork{&Work::steps,        &Work::picking_steps,
                                         &Work::indices,      &Work::operand_words,
                                         &Work::result_words, &Work::partial_words};

/// The cycles for one of each.
extern const Work kGatherRates;
extern const Work kScatterRates;

inline std::uint64_t cycles_of(const Work& work, const Work& rates) {
  double cycles = 0;
  for (const auto kind : kKindsOfWork) cycles += work.*kind * rates.*kind;
  return std::llround(cycles);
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

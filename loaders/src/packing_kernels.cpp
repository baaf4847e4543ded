#include "packing_kernels.hpp"

#include <cstring>

namespace isobatch {
namespace ISOBATCH_ISA {
namespace {

using Goal = WindowSearch::Goal;

constexpr int kLanes = kVectorBytes / sizeof(float);
static_assert(kWindow % kLanes == 0);
using Floats [[gnu::vector_size(kLanes * sizeof(float))]] = float;
using Integers [[gnu::vector_size(kLanes * sizeof(std::int32_t))]] = std::int32_t;

constexpr float kNoFit = 1e30F;

// Ties go to the lowest slot, whatever the number of lanes.
int first_of_least(Floats costs, Integers firsts) {
  float least = kNoFit;
  for (int lane = 0; lane < kLanes; ++lane) least = costs[lane] < least ? costs[lane] : least;
  int slot = kWindow;
  for (int lane = 0; lane < kLanes; ++lane) {
    const int its_slot = costs[lane] == least ? firsts[lane] + lane : kWindow;
    slot = its_slot < slot ? its_slot : slot;
  }
  return least < kNoFit ? slot : -1;
}

// With `Dimensions` of 0 their number is read at run time.
template <Goal Wanted, int Dimensions>
int best_slot(const WindowSearch& search) {
  const int dimensions = Dimensions > 0 ? Dimensions : search.dimensions;
  Floats best = Floats{} + kNoFit;
  Integers best_first{};
  for (int first = 0; first < kWindow; first += kLanes) {
    Floats need = Floats{} + search.need;
    Floats room = Floats{} + search.room;
    for (int d = 0; d < dimensions; ++d) {
      Floats sizes;
      std::memcpy(&sizes, search.sizes + (d * kWindow) + first, sizeof sizes);
      const Floats free = search.free[d] - sizes;
      const Floats its_room = free * search.scale[d];
      const Floats its_need = (free - search.allowed[d]) * search.scale[d];
      room = its_room < room ? its_room : room;
      need = its_need > need ? its_need : need;
    }
    Floats cost = Wanted == Goal::Largest ? room : need;
    if constexpr (Wanted == Goal::Balance) cost -= room;
    cost = room < 0 ? Floats{} + kNoFit : cost;
    best_first = cost < best ? Integers{} + first : best_first;
    best = cost < best ? cost : best;
  }
  return first_of_least(best, best_first);
}

template <Goal Wanted>
int best_slot(const WindowSearch& search) {
  if (search.dimensions == 1) return best_slot<Wanted, 1>(search);
  return search.dimensions == 2 ? best_slot<Wanted, 2>(search) : best_slot<Wanted, 0>(search);
}

int search_window(const WindowSearch& search) {
  if (search.goal == Goal::Fill) return best_slot<Goal::Fill>(search);
  return search.goal == Goal::Balance ? best_slot<Goal::Balance>(search)
                                      : best_slot<Goal::Largest>(search);
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <Isa>
PackingKernels PackingKernels::compiled_for() {
  return {ISOBATCH_ISA::search_window};
}

template PackingKernels PackingKernels::compiled_for<kIsa>();

}  // namespace isobatch

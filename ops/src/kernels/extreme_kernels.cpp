#include "extreme_kernels.hpp"

#include <array>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

template <typename T, typename Tile>
void find_in_run(const ExtremeSearch<T>& search, Runs run, Tile tile, std::int64_t* out) {
  using Integer = VectorTypes<T>::Integer;
  std::array<Vector<T>, Tile::kCount> best;
  std::array<Mask<T>, Tile::kCount> winners;
  for (auto& values : best) values = splat(-kInfinity<T>);
  for (auto& rows : winners) rows = Mask<T>{} + static_cast<Integer>(search.rows);
  // From the last row to the first, so that one comparison lets an earlier tie or NaN win.
  for (std::int64_t position = run.offsets[1]; position-- > run.offsets[0];) {
    const std::int64_t row = run.order != nullptr ? run.order[position] : position;
    const Mask<T> own = Mask<T>{} + static_cast<Integer>(row);
    for (int v = 0; v < Tile::kCount; ++v) {
      const Vector<T> value = tile.load(search.x + (row * search.channels), v) * search.sign;
      const Mask<T> wins = (value >= best[v]) | is_nan(value);
      best[v] = wins ? value : best[v];
      winners[v] = wins ? own : winners[v];
    }
  }
  std::array<Integer, Tile::kCount * kLanes<T>> rows;
  std::memcpy(rows.data(), winners.data(), sizeof(rows));
  const int width = Tile::kCount > 1 ? Tile::kCount * kLanes<T> : tile.width;
  for (int c = 0; c < width; ++c) out[tile.first + c] = rows[c];
}

template <typename T>
void find(const ExtremeSearch<T>& shared, Runs runs, std::int64_t* out) {
  const ExtremeSearch<T> search = shared;  // Stores to `out` cannot alias a local copy.
  for (std::int64_t run = 0; run < runs.count; ++run, out += search.channels) {
    for_each_tile<T, 4>(0, search.channels, [&](auto tile) {
      find_in_run(search, {runs.offsets + run, 1, runs.order}, tile, out);
    });
  }
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
ExtremeKernels<T> ExtremeKernels<T>::compiled_for() {
  return {ISOBATCH_ISA::find<T>};
}

template ExtremeKernels<float> ExtremeKernels<float>::compiled_for<kIsa>();
template ExtremeKernels<double> ExtremeKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

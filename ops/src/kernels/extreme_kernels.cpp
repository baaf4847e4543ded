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

// One channel of rows that lie together, with the rows in the lanes: the extreme, and then its row.
template <typename T>
std::int64_t find_in_range(const ExtremeSearch<T>& search, std::int64_t begin, std::int64_t end) {
  if (begin == end) return search.rows;
  const auto values_from = [&](std::int64_t row) {
    if (row + kLanes<T> <= end) return load(search.x + row) * search.sign;
    Vector<T> lanes{};
    for (int lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = lane;
    const auto count = static_cast<int>(end - row);
    const Vector<T> values = load_first(search.x + row, count) * search.sign;
    return lanes < static_cast<T>(count) ? values : splat(-kInfinity<T>);
  };
  Vector<T> best = splat(-kInfinity<T>);
  for (std::int64_t row = begin; row < end; row += kLanes<T>) {
    const Vector<T> values = values_from(row);
    if (const unsigned nans = bits_of<T>(is_nan(values))) return row + __builtin_ctz(nans);
    best = greater(best, values);
  }
  T extreme = best[0];
  for (int lane = 1; lane < kLanes<T>; ++lane) extreme = greater<T>(extreme, best[lane]);
  for (std::int64_t row = begin;; row += kLanes<T>) {
    const unsigned wins = bits_of<T>(values_from(row) == extreme);
    if (wins != 0) return row + __builtin_ctz(wins);
  }
}

template <typename T>
void find(const ExtremeSearch<T>& shared, Runs runs, std::int64_t* out) {
  const ExtremeSearch<T> search = shared;  // Stores to `out` cannot alias a local copy.
  for (std::int64_t run = 0; run < runs.count; ++run, out += search.channels) {
    if (search.channels == 1 && runs.order == nullptr) {
      *out = find_in_range(search, runs.offsets[run], runs.offsets[run + 1]);
      continue;
    }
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

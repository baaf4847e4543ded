#include "isobatch/ops/periodic.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;
using Pair = std::array<std::int64_t, 5>;
using Flags = std::array<std::uint8_t, 3>;

PeriodicPairs pairs_of(const Reals& atoms, const Reals& cell, Flags periodic, double radius,
                       std::optional<std::int64_t> slots = std::nullopt) {
  const Cells cells{{cell, {1, 3, 3}}, {periodic.data(), DType::Bool, {1, 3}}};
  return periodic_pairs({{atoms, {std::ssize(atoms) / 3, 3}}}, cells, radius, slots);
}

std::vector<Pair> sorted(const PeriodicPairs& found) {
  const auto ends = found.edge_index.values<std::int64_t>();
  const auto shifts = found.shifts.values<std::int32_t>();
  std::vector<Pair> pairs(ends.size() / 2);
  for (std::size_t e = 0; e < pairs.size(); ++e) {
    pairs[e] = {ends[e], ends[pairs.size() + e], shifts[3 * e], shifts[(3 * e) + 1],
                shifts[(3 * e) + 2]};
  }
  std::ranges::sort(pairs);
  return pairs;
}

bool is_pair(const Reals& atoms, const Reals& cell, Flags periodic, double radius, Pair pair) {
  const auto [i, j, a, b, c] = pair;
  double square = 0;
  for (int d = 0; d < 3; ++d) {
    if (periodic[d] == 0 && pair[2 + d] != 0) return false;
    const double shift = (a * cell[d]) + (b * cell[3 + d]) + (c * cell[6 + d]);
    square += std::pow(atoms[(3 * j) + d] - atoms[(3 * i) + d] + shift, 2);
  }
  return square < radius * radius && pair != Pair{i, i, 0, 0, 0};
}

std::vector<Pair> by_brute_force(const Reals& atoms, const Reals& cell, Flags periodic,
                                 double radius) {
  constexpr std::int64_t kSide = 21;
  const std::int64_t count = std::ssize(atoms) / 3;
  std::vector<Pair> pairs;
  for (std::int64_t both = 0; both < count * count; ++both) {
    for (std::int64_t n = 0; n < kSide * kSide * kSide; ++n) {
      const Pair pair{both / count, both % count, (n / kSide / kSide) - 10,
                      (n / kSide % kSide) - 10, (n % kSide) - 10};
      if (is_pair(atoms, cell, periodic, radius, pair)) pairs.push_back(pair);
    }
  }
  return pairs;
}

TEST(PeriodicPairs, MatchBruteForce) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 16; ++trial) {
    Flags periodic{};
    for (int axis = 0; axis < 3; ++axis) periodic[axis] = (trial >> axis) & 1;
    Reals cell = uniform(random, {3, 3}, -0.6, 0.6).values;
    for (int axis = 0; axis < 3; ++axis) cell[4 * axis] += trial > 7 && axis == 1 ? -2 : 2;
    const Reals atoms = uniform(random, {4, 3}, -2, 2).values;
    EXPECT_EQ(sorted(pairs_of(atoms, cell, periodic, 3)), by_brute_force(atoms, cell, periodic, 3));
  }
}

TEST(PeriodicPairs, AShearedCellNeedsFewImages) {
  const auto pairs = sorted(pairs_of({0, 0, 0}, {1, 0, 0, 2000, 1, 0, 0, 3000, 1}, {1, 1, 1}, 1.1));
  ASSERT_EQ(pairs.size(), 6);
  EXPECT_EQ(pairs.back(), (Pair{0, 0, 6'000'000, -3000, 1}));
}

TEST(PeriodicPairs, FillSlotsOrFail) {
  const Reals atoms{0, 0, 0, 1, 0, 0, 9, 9, 9};
  const PeriodicPairs found = pairs_of(atoms, Reals(9), {}, 2, 3);
  EXPECT_TRUE(
      std::ranges::equal(found.edge_index.values<std::int64_t>(), Integers{0, 1, 1, 1, 0, 2}));
  EXPECT_TRUE(std::ranges::equal(found.mask.values<bool>(), std::array{true, true, false}));
  EXPECT_THROW(pairs_of(atoms, Reals(9), {}, 2, 1), std::invalid_argument);
  EXPECT_THROW(pairs_of(atoms, Reals(9), {1, 0, 0}, 2), std::invalid_argument);
  EXPECT_THROW(pairs_of(atoms, {1, 0, 0, 0, 1, 0, 0, 0, 1}, {1, 1, 1}, 500), std::invalid_argument);
  EXPECT_THROW(pairs_of({kNan, 0, 0}, Reals(9), {}, 2), std::invalid_argument);
}

}  // namespace
}  // namespace isobatch::testing

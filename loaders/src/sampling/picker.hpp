#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "../random.hpp"
#include "isobatch/core/rounding.hpp"

namespace isobatch {

/// A position with the probability of its weight, given running sums that end above zero.
inline std::int64_t draw_by_weight(std::span<const double> sums, Random& random) {
  // Rounding can reach the total. The first position that has it has a weight.
  const double point = random.fraction() * sums.back();
  const auto found = std::ranges::upper_bound(sums, point);
  return (found != sums.end() ? found : std::ranges::lower_bound(sums, point)) - sums.begin();
}

/// Chooses among one node's edges, in time that follows the number chosen. Each function writes
/// positions, counted from 0, to `out` and returns how many.
class Picker {
 public:
  Picker(Random& random, bool replace) : random_(random), replace_(replace) {}

  /// The most positions that the functions below write.
  [[nodiscard]] std::int64_t most(std::int64_t degree, std::int64_t fan_out) const {
    if (fan_out < 0 || degree == 0) return degree;
    return replace_ ? fan_out : std::min(degree, fan_out);
  }

  std::int64_t uniformly(std::int64_t degree, std::int64_t fan_out, std::int64_t* out) {
    const std::int64_t count = most(degree, fan_out);
    if (fan_out < 0 || (count == degree && !replace_)) {
      std::iota(out, out + count, 0);
    } else if (replace_) {
      std::generate_n(out, count, [&] { return random_.below(degree); });
    } else {
      floyd(degree, count, out);
    }
    return count;
  }

  /// Draws one edge after another, each with the probability of its weight among those left.
  std::int64_t by_weight(std::span<const double> weights, std::span<const double> sums,
                         std::int64_t fan_out, std::int64_t* out) {
    const std::int64_t degree = std::ssize(weights);
    if (fan_out < 0) return uniformly(degree, fan_out, out);
    if (degree == 0 || sums.back() == 0) return 0;
    if (replace_) {
      std::generate_n(out, fan_out, [&] { return draw_by_weight(sums, random_); });
      return fan_out;
    }
    make_room(degree);
    std::int64_t count = 0;
    // Repeats are thrown away, until they show that a few edges have most of the weight.
    for (std::int64_t misses = 0; count < fan_out && fan_out < degree && misses < degree;) {
      const std::int64_t position = draw_by_weight(sums, random_);
      if (is_taken(position)) {
        ++misses;
      } else {
        take(out[count++] = position);
      }
    }
    const std::int64_t rest = race(weights, fan_out - count, out + count);
    release(out, count);
    return count + rest;
  }

 private:
  void make_room(std::int64_t degree) {
    if (degree > 64 * std::ssize(taken_)) taken_.resize(divide_up(degree, 64));
  }
  [[nodiscard]] bool is_taken(std::uint64_t position) const {
    return ((taken_[position / 64] >> (position % 64)) & 1U) != 0;
  }
  void take(std::uint64_t position) {
    taken_[position / 64] |= std::uint64_t{1} << (position % 64);
  }
  void release(const std::int64_t* positions, std::int64_t count) {
    for (std::int64_t i = 0; i < count; ++i) taken_[positions[i] / 64] = 0;
  }

  /// Robert Floyd's algorithm: every subset is as likely, with one draw for each member.
  void floyd(std::int64_t degree, std::int64_t count, std::int64_t* out) {
    make_room(degree);
    // A copy that the stores to `out` cannot alias stays in a register.
    Random random = random_;
    for (std::int64_t i = 0, last = degree - count; i < count; ++i, ++last) {
      const std::int64_t drawn = random.below(last + 1);
      take(out[i] = drawn + ((last - drawn) & -static_cast<std::int64_t>(is_taken(drawn))));
    }
    random_ = random;
    release(out, count);
  }

  /// Efraimidis and Spirakis: the first to arrive, when each edge that is left waits for an
  /// exponential time at the rate of its weight.
  std::int64_t race(std::span<const double> weights, std::int64_t count, std::int64_t* out) {
    if (count == 0) return 0;
    arrivals_.clear();
    for (std::int64_t position = 0; position < std::ssize(weights); ++position) {
      if (weights[position] > 0 && !is_taken(position)) arrivals_.emplace_back(0, position);
    }
    if (count < std::ssize(arrivals_)) {
      for (auto& [time, position] : arrivals_) {
        time = std::log(-std::log1p(-random_.fraction())) - std::log(weights[position]);
      }
      std::ranges::partial_sort(arrivals_, arrivals_.begin() + count);
      arrivals_.resize(count);
    }
    std::ranges::transform(arrivals_, out, [](const auto& arrival) { return arrival.second; });
    return std::ssize(arrivals_);
  }

  Random& random_;
  bool replace_;
  /// A bit for each position, all clear between calls.
  std::vector<std::uint64_t> taken_;
  std::vector<std::pair<double, std::int64_t>> arrivals_;
};

}  // namespace isobatch

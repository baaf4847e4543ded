#include "reduce_kernels.hpp"

#include <array>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

std::int64_t through(const std::int64_t* map, std::int64_t i) {
  return map != nullptr ? map[i] : i;
}

template <typename T>
const T* row_of(const Messages<T>& messages, std::int64_t e) {
  return messages.x + (through(messages.source, e) * messages.channels);
}

template <typename T>
T weight_of(const Messages<T>& messages, std::int64_t e) {
  return messages.weight != nullptr ? messages.weight[e] : T{1};
}

template <Reduction R, typename V>
V combine(V total, V value) {
  if constexpr (R == Reduction::Min) return is_nan(value) ? value : lesser(value, total);
  if constexpr (R == Reduction::Max) return is_nan(value) ? value : greater(value, total);
  if constexpr (R == Reduction::Product) return total * value;
  return total + value;
}

template <typename T, Reduction R>
constexpr T identity() {
  if (R == Reduction::Sum) return 0;
  if (R == Reduction::Product) return 1;
  return R == Reduction::Min ? kInfinity<T> : -kInfinity<T>;
}

template <typename T>
T when_empty(Reduction reduction) {
  return reduction == Reduction::Product ? 1 : 0;
}

/// Calls `body` with the reduction, and whether there are weights, as template arguments.
template <typename T, typename Body>
void with_constants(const Messages<T>& messages, Reduction reduction, const Body& body) {
  const auto as = [&]<Reduction R> {
    if (messages.weight != nullptr) {
      body.template operator()<R, true>();
    } else {
      body.template operator()<R, false>();
    }
  };
  using enum Reduction;
  switch (reduction) {
    case Min: as.template operator()<Min>(); break;
    case Max: as.template operator()<Max>(); break;
    case Product: body.template operator()<Product, false>(); break;  // It never has weights.
    default: as.template operator()<Sum>();
  }
}

template <typename T, bool Weighted>
Vector<T> weighted(Vector<T> value, const Messages<T>& messages, std::int64_t e) {
  return Weighted ? value * messages.weight[e] : value;
}

template <typename T, Reduction R, bool Weighted>
void reduce_as(const Messages<T>& shared, Runs runs, bool mean, T* out) {
  const Messages<T> messages = shared;  // Stores to `out` cannot alias a local copy.
  for (std::int64_t run = 0; run < runs.count; ++run, out += messages.channels) {
    const std::int64_t begin = runs.offsets[run];
    const std::int64_t end = runs.offsets[run + 1];
    const T start = end > begin ? identity<T, R>() : when_empty<T>(R);
    for_each_tile<T, 8>(0, messages.channels, [&]<typename Tile>(Tile tile) {
      std::array<Vector<T>, Tile::kCount> totals;
      for (auto& total : totals) total = splat(start);
      for (std::int64_t position = begin; position < end; ++position) {
        const std::int64_t e = through(runs.order, position);
        const T* row = row_of(messages, e);
        for (int v = 0; v < Tile::kCount; ++v) {
          totals[v] = combine<R>(totals[v], weighted<T, Weighted>(tile.load(row, v), messages, e));
        }
      }
      if (mean && end - begin > 1) {
        for (auto& total : totals) total /= static_cast<T>(end - begin);
      }
#pragma GCC unroll 8
      for (int v = 0; v < Tile::kCount; ++v) tile.store(out, v, totals[v]);
    });
  }
}

template <typename T>
void reduce(const Messages<T>& messages, Runs runs, Reduction reduction, T* out) {
  with_constants(messages, reduction, [&]<Reduction R, bool Weighted> {
    reduce_as<T, R, Weighted>(messages, runs, reduction == Reduction::Mean, out);
  });
}

template <typename T, Reduction R, bool Weighted>
void add_to_window(const Messages<T>& shared, const std::int64_t* target, Window window, T* out,
                   std::int32_t* sizes) {
  alignas(64) static constexpr auto kIdentities = [] {
    std::array<T, kMostWindowChannels> values{};
    values.fill(identity<T, R>());
    return values;
  }();
  const Messages<T> messages = shared;
  for (std::int64_t e = window.begin; e < window.end; ++e) {
    const std::int64_t at = target[e] - window.first;
    if (static_cast<std::uint64_t>(at) >= static_cast<std::uint64_t>(window.rows)) continue;
    const T* const row = row_of(messages, e);
    T* const total = out + (at * messages.channels);
    // A row's first message joins identities from elsewhere, which spares a pass to clear it.
    // Which message is the first cannot be predicted, so nothing branches on it.
    const std::array<const T*, 2> starts{total, kIdentities.data()};
    const T* const before = starts[sizes[at]++ == 0 ? 1 : 0];
    const T weight = Weighted ? messages.weight[e] : 1;
    for_each_tile<T, 8>(0, messages.channels, [&]<typename Tile>(Tile tile) {
#pragma GCC unroll 8
      for (int v = 0; v < Tile::kCount; ++v) {
        const Vector<T> value = Weighted ? tile.load(row, v) * weight : tile.load(row, v);
        tile.store(total, v, combine<R>(tile.load(before, v), value));
      }
    });
  }
}

template <typename T>
void reduce_window(const Messages<T>& messages, const std::int64_t* target, Window window,
                   Reduction reduction, T* out, std::int32_t* sizes) {
  std::memset(sizes, 0, window.rows * sizeof(std::int32_t));
  with_constants(messages, reduction, [&]<Reduction R, bool Weighted> {
    add_to_window<T, R, Weighted>(messages, target, window, out, sizes);
  });
  const std::int64_t channels = messages.channels;
  for (std::int64_t row = 0; row < window.rows; ++row) {
    if (sizes[row] > 0) continue;
    for (std::int64_t c = 0; c < channels; ++c)
      out[(row * channels) + c] = when_empty<T>(reduction);
  }
}

template <typename T>
void add_rows(const T* rows, const std::int64_t* target, std::int64_t count, std::int64_t channels,
              T* out) {
  for (std::int64_t i = 0; i < count; ++i) {
    const T* __restrict row = rows + (i * channels);
    T* __restrict total = out + (target[i] * channels);
    for (std::int64_t c = 0; c < channels; ++c) total[c] += row[c];
  }
}

template <typename T>
void dot_rows(const T* a, const std::int64_t* a_rows, const T* b, const std::int64_t* b_rows,
              std::int64_t count, std::int64_t channels, T* out) {
  for (std::int64_t i = 0; i < count; ++i) {
    const T* left = a + (a_rows[i] * channels);
    const T* right = b + (b_rows[i] * channels);
    Vector<T> total{};
    for_each_tile<T, 1>(0, channels,
                        [&](auto tile) { total += tile.load(left, 0) * tile.load(right, 0); });
    out[i] = sum_of_lanes<T>(total);
  }
}

// A NaN wins, since it makes the result NaN.
template <typename V>
auto wins(V value, V best) {
  return (value == best) | is_nan(value);
}

template <typename T>
void share_among_ties(const Messages<T>& messages, Runs runs, const T* best, const T* grad,
                      T* share) {
  for (std::int64_t run = 0; run < runs.count; ++run) {
    const std::int64_t at = run * messages.channels;
    for_each_tile<T, 4>(0, messages.channels, [&]<typename Tile>(Tile tile) {
      std::array<Mask<T>, Tile::kCount> ties{};
      for (std::int64_t p = runs.offsets[run]; p < runs.offsets[run + 1]; ++p) {
        const std::int64_t e = through(runs.order, p);
        const T* row = row_of(messages, e);
        const T weight = weight_of(messages, e);
        for (int v = 0; v < Tile::kCount; ++v) {
          ties[v] -= wins(tile.load(row, v) * weight, tile.load(best + at, v));
        }
      }
      for (int v = 0; v < Tile::kCount; ++v) {
        tile.store(share + at, v,
                   tile.load(grad + at, v) / __builtin_convertvector(ties[v], Vector<T>));
      }
    });
  }
}

template <typename T>
void collect_shares(const Messages<T>& messages, Runs runs, const Winners<T>& winners, T* out) {
  for (std::int64_t run = 0; run < runs.count; ++run, out += messages.channels) {
    const std::int64_t begin = runs.offsets[run];
    const std::int64_t end = runs.offsets[run + 1];
    for_each_tile<T, 4>(0, messages.channels, [&]<typename Tile>(Tile tile) {
      std::array<Vector<T>, Tile::kCount> totals{};
      for (std::int64_t p = begin; p < end; ++p) {
        const std::int64_t e = through(runs.order, p);
        const std::int64_t at = winners.target[e] * messages.channels;
        const T* row = row_of(messages, e);
        const T weight = weight_of(messages, e);
        for (int v = 0; v < Tile::kCount; ++v) {
          const auto won = wins(tile.load(row, v) * weight, tile.load(winners.best + at, v));
          totals[v] += won ? tile.load(winners.share + at, v) * weight : Vector<T>{};
        }
      }
#pragma GCC unroll 4
      for (int v = 0; v < Tile::kCount; ++v) tile.store(out, v, totals[v]);
    });
  }
}

template <typename T>
void return_shares(const Messages<T>& messages, std::int64_t begin, std::int64_t end,
                   const Winners<T>& winners, T* out) {
  const auto run = [&](std::int64_t channels) {
    for (std::int64_t e = begin; e < end; ++e) {
      T* __restrict result = out + (e * channels);
      if (winners.target[e] < 0) {
        std::memset(result, 0, channels * sizeof(T));
        continue;
      }
      const T* row = messages.x + (e * channels);
      const T* best = winners.best + (winners.target[e] * channels);
      const T* shares = winners.share + (winners.target[e] * channels);
      for (std::int64_t c = 0; c < channels; ++c) {
        const T share = shares[c];
        result[c] = wins(row[c], best[c]) != 0 ? share : 0;
      }
    }
  };
  if (messages.channels == 1) {
    run(1);
  } else {
    run(messages.channels);
  }
}

template <typename T>
void weigh_shares(const Messages<T>& messages, std::int64_t begin, std::int64_t end,
                  const Winners<T>& winners, T* out) {
  for (std::int64_t e = begin; e < end; ++e) {
    const std::int64_t at = winners.target[e] * messages.channels;
    Vector<T> total{};
    for_each_tile<T, 1>(0, messages.channels, [&](auto tile) {
      const Vector<T> value = tile.load(row_of(messages, e), 0);
      const auto won = wins(value * messages.weight[e], tile.load(winners.best + at, 0));
      total += won ? tile.load(winners.share + at, 0) * value : Vector<T>{};
    });
    out[e] = sum_of_lanes<T>(total);
  }
}

// The rows before, and then those after. Dividing the whole product would fail on a factor of 0.
template <typename T>
void multiply_others(const Messages<T>& shared, Runs runs, const T* grad, T* out) {
  const Messages<T> messages = shared;
  for (std::int64_t run = 0; run < runs.count; ++run, grad += messages.channels) {
    const std::int64_t begin = runs.offsets[run];
    const std::int64_t end = runs.offsets[run + 1];
    for_each_tile<T, 4>(0, messages.channels, [&]<typename Tile>(Tile tile) {
      std::array<Vector<T>, Tile::kCount> products;
      for (auto& product : products) product = splat(T{1});
      for (std::int64_t p = begin; p < end; ++p) {
        const std::int64_t at = through(runs.order, p) * messages.channels;
        for (int v = 0; v < Tile::kCount; ++v) {
          tile.store(out + at, v, products[v]);
          products[v] *= tile.load(messages.x + at, v);
        }
      }
      for (int v = 0; v < Tile::kCount; ++v) products[v] = tile.load(grad, v);
      for (std::int64_t p = end; p-- > begin;) {
        const std::int64_t at = through(runs.order, p) * messages.channels;
        for (int v = 0; v < Tile::kCount; ++v) {
          tile.store(out + at, v, tile.load(out + at, v) * products[v]);
          products[v] *= tile.load(messages.x + at, v);
        }
      }
    });
  }
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
ReduceKernels<T> ReduceKernels<T>::compiled_for() {
  namespace own = ISOBATCH_ISA;
  return {own::reduce<T>,        own::reduce_window<T>,    own::add_rows<T>,
          own::dot_rows<T>,      own::share_among_ties<T>, own::collect_shares<T>,
          own::return_shares<T>, own::weigh_shares<T>,     own::multiply_others<T>};
}

template ReduceKernels<float> ReduceKernels<float>::compiled_for<kIsa>();
template ReduceKernels<double> ReduceKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

#include "search_kernels.hpp"

#include <array>
#include <limits>

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

/// Each lane is one query. It keeps its k smallest distances, whose largest bounds the search.
template <typename T>
class Group {
 public:
  explicit Group(const GroupSearch<T>& search)
      : search_(search),
        dimensions_(search.tree.dimensions),
        rounding_(static_cast<T>(8 * (dimensions_ + 4)) * kEpsilon) {
    if (search.tree.squared_norms != nullptr) centre_queries();
    bound_ = loosened(splat(search.squared_radius));
  }

  [[nodiscard]] unsigned within(Vector<T> distance) const { return bits_of<T>(distance <= bound_); }

  [[nodiscard]] Vector<T> query_norms() const { return query_norms_; }
  [[nodiscard]] std::int64_t pending() const { return seen_ - absorbed_; }

  [[nodiscard]] Vector<T> distance_to_box(std::int32_t node) const {
    const T* low = search_.tree.boxes + (2 * dimensions_ * node);
    const T* high = low + dimensions_;
    Vector<T> total{};
    for (std::int64_t d = 0; d < dimensions_; ++d) {
      const Vector<T> gap = greater(greater(low[d] - query(d), query(d) - high[d]), Vector<T>{});
      total = multiply_add<T>(gap, gap, total);
    }
    return total;
  }

  /// Keeps those of the points from position `first` on that are within some lane's bound.
  template <std::size_t Count>
  [[gnu::always_inline]] void see(std::int64_t first, const std::array<Vector<T>, Count>& found) {
    T* const distances = search_.seen_distances;
    std::int32_t* const positions = search_.seen_positions;
    const Vector<T> bound = bound_;
    std::int64_t seen = seen_;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < Count; ++i) {
      store(distances + (seen * kLanes<T>), found[i]);
      positions[seen] = static_cast<std::int32_t>(first + i);
      seen += bits_of<T>(found[i] <= bound) != 0 ? 1 : 0;
    }
    seen_ = seen;
  }

  /// Merges the newly seen distances into each lane's sorted list.
  void tighten() {
    const std::int64_t k = search_.k;
    if (seen_ < k || seen_ == absorbed_) return;
    T* const sorted = search_.nearest;
    T* const distances = search_.seen_distances;
    const Vector<T> infinity = splat(kInfinity<T>);
    for (std::int64_t j = 0; absorbed_ == 0 && j < k; ++j)
      store(sorted + (j * kLanes<T>), infinity);
    for (int i = 0; i < kAbsorbAtOnce; ++i) store(distances + ((seen_ + i) * kLanes<T>), infinity);
    for (std::int64_t first = absorbed_; first < seen_; first += kAbsorbAtOnce) {
      std::array<Vector<T>, kAbsorbAtOnce> carried;
      for (int i = 0; i < kAbsorbAtOnce; ++i)
        carried[i] = load(distances + ((first + i) * kLanes<T>));
      for (std::int64_t j = 0; j < k; ++j) {
        Vector<T> kept = load(sorted + (j * kLanes<T>));
        for (auto& value : carried) {
          const Vector<T> smaller = lesser(kept, value);
          value = greater(kept, value);
          kept = smaller;
        }
        store(sorted + (j * kLanes<T>), kept);
      }
    }
    absorbed_ = seen_;
    bound_ = lesser(bound_, loosened(nearest(k - 1)));
  }

  void report() const {
    const GroupSearch<T> search = search_;
    T* const distances = search.seen_distances;
    std::int64_t kept = 0;
    Mask<T> counts{};
    for (std::int64_t i = 0; i < seen_; ++i) {
      const Vector<T> distance = load(distances + (i * kLanes<T>));
      store(distances + (kept * kLanes<T>), distance);
      search.seen_positions[kept] = search.tree.ids[search.seen_positions[i]];
      counts -= distance <= bound_;
      kept += within(distance) != 0 ? 1 : 0;
    }
    const unsigned ordered = *search.ordered_lanes = ordered_lanes(counts);
    if (ordered != 0) list_in_order(kept);
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      search.counts[lane] = counts[lane];
      if ((ordered >> lane & 1U) != 0) continue;
      std::int32_t* out = search.candidates + (lane * search.capacity);
      for (std::int64_t i = 0; i < kept; ++i) {
        *out = search.seen_positions[i];
        out += distances[(i * kLanes<T>)+lane] <= bound_[lane] ? 1 : 0;
      }
    }
  }

 private:
  using Integer = VectorTypes<T>::Integer;
  static constexpr T kEpsilon = std::numeric_limits<T>::epsilon();
  static constexpr T kUnderflow = std::numeric_limits<T>::min() / kEpsilon;
  static constexpr int kAbsorbAtOnce = 4;

  // Those with just k candidates, of which rounding could swap none, nor put one beyond the radius.
  [[nodiscard]] unsigned ordered_lanes(Mask<T> counts) const {
    const std::int64_t k = search_.k;
    if (absorbed_ != seen_ || seen_ < k || k > kMostOrdered) return 0;
    Mask<T> is_clear = counts == static_cast<Integer>(k);
    for (std::int64_t j = 0; j < k; ++j) {
      const Vector<T> next = j + 1 < k ? nearest(j + 1) : splat(search_.squared_radius);
      is_clear &= loosened(nearest(j)) < next;
    }
    return bits_of<T>(is_clear);
  }

  // A point's place is the number of nearer ones. Those that are no candidates all go to place k.
  void list_in_order(std::int64_t kept) const {
    const GroupSearch<T> search = search_;
    const auto k = static_cast<Integer>(search.k);
    const Mask<T> starts = (lane_numbers<T>() * (k + 1)) + k;
    std::array<std::int32_t, kLanes<T>*(kMostOrdered + 1)> ordered;
    for (std::int64_t first = 0; first < kept; first += kAbsorbAtOnce) {
      std::array<Vector<T>, kAbsorbAtOnce> distances;
      std::array<Mask<T>, kAbsorbAtOnce> places;
      for (int i = 0; i < kAbsorbAtOnce; ++i) {
        places[i] = starts;
        distances[i] = load(search.seen_distances + (lesser(first + i, kept - 1) * kLanes<T>));
      }
      for (std::int64_t j = 0; j < search.k; ++j) {
#pragma GCC unroll 4
        for (int i = 0; i < kAbsorbAtOnce; ++i) places[i] += distances[i] <= nearest(j);
      }
      std::array<Integer, kAbsorbAtOnce * kLanes<T>> slots;
      std::memcpy(&slots, &places, sizeof(slots));
#pragma GCC unroll 1
      for (int i = 0; i < kAbsorbAtOnce; ++i) {
        const std::int32_t id = search.seen_positions[lesser(first + i, kept - 1)];
#pragma GCC unroll 16
        for (int lane = 0; lane < kLanes<T>; ++lane) {
          ordered[slots[(i * kLanes<T>)+lane]] = id;
        }
      }
    }
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      std::memcpy(search.candidates + (lane * search.capacity), &ordered[lane * (k + 1)],
                  k * sizeof(std::int32_t));
    }
  }

  [[nodiscard]] Vector<T> nearest(std::int64_t j) const {
    return load(search_.nearest + (j * kLanes<T>));
  }

  // Covers the rounding of two distances, so that no true neighbour is lost.
  [[nodiscard]] Vector<T> loosened(Vector<T> distance) const {
    return (greater(distance, Vector<T>{}) * (1 + rounding_)) + margin_;
  }

  // A dot product's rounding grows with both lengths, and a near point's is close to the query's.
  void centre_queries() {
    for (std::int64_t d = 0; d < dimensions_; ++d) {
      const Vector<T> offset = query(d) - search_.tree.centre[d];
      query_norms_ += offset * offset;
    }
    const Mask<T> is_safe = query_norms_ < T{kLargestNorm};
    for (std::int64_t d = 0; d < dimensions_; ++d) {
      const Vector<T> offset = query(d) - search_.tree.centre[d];
      store(search_.centred_queries + (d * kLanes<T>), is_safe ? offset : Vector<T>{});
    }
    margin_ += is_safe ? query_norms_ * rounding_ : splat(kInfinity<T>);
    query_norms_ = is_safe ? query_norms_ : Vector<T>{};
  }

  [[nodiscard]] Vector<T> query(std::int64_t d) const {
    return load(search_.queries + (d * kLanes<T>));
  }

  Vector<T> margin_ = splat(kUnderflow);
  Vector<T> query_norms_{};
  Vector<T> bound_;
  GroupSearch<T> search_;
  std::int64_t dimensions_;
  T rounding_;
  std::int64_t seen_ = 0;
  std::int64_t absorbed_ = 0;
};

/// Takes `Groups` groups through the tree. Two share each load of a point, which bounds the speed
/// in many dimensions, but they rule out fewer nodes than one.
template <typename T, int Groups, bool ByDotProduct>
class Walk {
 public:
  template <typename... Searches>
  explicit Walk(const GroupSearch<T>& first, const Searches&... searches)
      : groups_{Group<T>(first), Group<T>(searches)...},
        tree_(first.tree),
        queries_{ByDotProduct ? first.centred_queries : first.queries,
                 (ByDotProduct ? searches.centred_queries : searches.queries)...} {}

  void run() {
    visit(0);
    for (const auto& group : groups_) group.report();
  }

 private:
  static constexpr int kPoints = kPointBlock / Groups;
  static constexpr int kTightenEvery = 16;

  struct Child {
    std::array<Vector<T>, Groups> distances;
    std::int32_t node;
  };

  void visit(std::int32_t index) {  // NOLINT(misc-no-recursion): the tree is balanced.
    const TreeNode& node = tree_.nodes[index];
    if (node.second_child == 0) {
      scan_leaf(node);
      return;
    }
    std::array<Child, 2> children{Child{{}, index + 1}, Child{{}, node.second_child}};
    int votes_for_second = 0;
    for (int g = 0; g < Groups; ++g) {
      const auto first = children[0].distances[g] = groups_[g].distance_to_box(children[0].node);
      const auto second = children[1].distances[g] = groups_[g].distance_to_box(children[1].node);
      const unsigned active = groups_[g].within(lesser(first, second));
      votes_for_second += (2 * __builtin_popcount(bits_of<T>(second < first) & active)) -
                          __builtin_popcount(active);
    }
    const int nearer = votes_for_second > 0 ? 1 : 0;
    if (is_wanted(children[nearer])) visit(children[nearer].node);
    if (is_wanted(children[1 - nearer])) visit(children[1 - nearer].node);
  }

  [[nodiscard]] bool is_wanted(const Child& child) const {
    unsigned lanes = 0;
    for (int g = 0; g < Groups; ++g) lanes |= groups_[g].within(child.distances[g]);
    return lanes != 0;
  }

  void scan_leaf(const TreeNode& node) {
    for (std::int64_t at = node.begin; at < node.end; at += kPointBlock) {
      for (int offset = 0; offset < kPointBlock; offset += kPoints) {
        scan(tree_.blocks + (at * tree_.dimensions) + offset, at + offset);
      }
      for (auto& group : groups_) {
        if (group.pending() >= kTightenEvery || at + kPointBlock >= node.end) group.tighten();
      }
    }
  }

  void scan(const T* block, std::int64_t first) {
    std::array<std::array<Vector<T>, kPoints>, Groups> totals;
#pragma GCC unroll 8
    for (int i = 0; i < kPointBlock; ++i) {
      const int g = i / kPoints;
      totals[g][i % kPoints] =
          ByDotProduct ? groups_[g].query_norms() + tree_.squared_norms[first + (i % kPoints)]
                       : Vector<T>{};
    }
#pragma GCC unroll 2
    for (std::int64_t d = 0; d < tree_.dimensions; ++d, block += kPointBlock) {
      for (int g = 0; g < Groups; ++g) {
        const Vector<T> own = load(queries_[g] + (d * kLanes<T>));
        for (int i = 0; i < kPoints; ++i) {
          const Vector<T> point = splat(block[i]);
          totals[g][i] = ByDotProduct ? multiply_add<T>(own, point, totals[g][i])
                                      : multiply_add<T>(own - point, own - point, totals[g][i]);
        }
      }
    }
#pragma GCC unroll 2
    for (int g = 0; g < Groups; ++g) groups_[g].see(first, totals[g]);
  }

  std::array<Group<T>, Groups> groups_;
  TreeView<T> tree_;
  const T* queries_[Groups];  // NOLINT(modernize-avoid-c-arrays)
};

template <typename T>
void find_candidates(const GroupSearch<T>* searches, int count) {
  const bool by_dot_product = searches[0].tree.squared_norms != nullptr;
  if (by_dot_product && count == 2) {
    Walk<T, 2, true>(searches[0], searches[1]).run();
    return;
  }
  for (int g = 0; g < count; ++g) {
    if (by_dot_product) {
      Walk<T, 1, true>(searches[g]).run();
    } else {
      Walk<T, 1, false>(searches[g]).run();
    }
  }
}

template <typename T>
Vector<double> load_wide(const T* values) {
#ifdef __AVX512F__
  if constexpr (sizeof(T) == 4) return _mm512_maskz_cvtps_pd(0xff, _mm256_loadu_ps(values));
#elif defined(__AVX2__)
  if constexpr (sizeof(T) == 4) return _mm256_cvtps_pd(_mm_loadu_ps(values));
#endif
  Vector<double> wide;
  for (int lane = 0; lane < kLanes<double>; ++lane) wide[lane] = values[lane];
  return wide;
}

// Whole groups of dimensions go into as many sums, whatever the width of a vector.
constexpr int kSums = 8;

template <typename T>
double distance_in_groups(const T* a, const T* b, std::int64_t dimensions) {
  std::array<Vector<double>, kSums / kLanes<double>> sums{};
  for (std::int64_t d = 0; d < dimensions;) {
    for (auto& sum : sums) {
      const Vector<double> difference = load_wide(a + d) - load_wide(b + d);
      sum += difference * difference;
      d += kLanes<double>;
    }
  }
  const auto at = [&](int s) { return sums[s / kLanes<double>][s % kLanes<double>]; };
  return ((at(0) + at(4)) + (at(2) + at(6))) + ((at(1) + at(5)) + (at(3) + at(7)));
}

template <typename T>
void squared_distances(const T* query, const T* points, const std::int32_t* ids, std::int64_t count,
                       std::int64_t dimensions, double* out) {
  const std::int64_t whole = dimensions / kSums * kSums;
  for (std::int64_t i = 0; i < count; ++i) {
    out[i] = whole > 0 ? distance_in_groups(query, points + (ids[i] * dimensions), whole) : 0;
  }
  for (std::int64_t d = whole; d < dimensions; ++d) {
    const double own = query[d];
    for (std::int64_t i = 0; i < count; ++i) {
      const double difference = own - points[(ids[i] * dimensions) + d];
      out[i] += difference * difference;
    }
  }
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
SearchKernels<T> SearchKernels<T>::compiled_for() {
  namespace own = ISOBATCH_ISA;
  return {own::kLanes<T>, own::find_candidates<T>, own::squared_distances<T>};
}

template SearchKernels<float> SearchKernels<float>::compiled_for<kIsa>();
template SearchKernels<double> SearchKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

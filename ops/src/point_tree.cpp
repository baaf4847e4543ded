#include "point_tree.hpp"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// Splits scatter equal points over many leaves, which all tie. Thinning them out takes a pass that
// pays once more than one point in this many is a duplicate that no search can find.
constexpr std::int64_t kPointsPerSurplus = 16;

// Boxes rule out little in many dimensions, so a tree pays only for far more points there.
std::int64_t largest_leaf(std::int64_t points, std::int64_t dimensions) {
  const bool is_low = dimensions <= 8;
  if (points <= (is_low ? 64 : 2048)) return points;
  return is_low ? 16 : 128;
}

}  // namespace

template <typename T>
class PointTree<T>::Builder {
 public:
  Builder(PointTree& tree, const T* points, std::int64_t most_wanted)
      : tree_(tree),
        points_(points),
        dimensions_(tree.dimensions_),
        most_wanted_(most_wanted),
        largest_leaf_(largest_leaf(tree.size(), tree.dimensions_)) {}

  void build() {
    add_node(0, static_cast<std::int32_t>(tree_.size()));
    if (!has_many_duplicates()) return;
    tree_.nodes_.clear();
    tree_.boxes_.clear();
    surplus_ = 0;
    add_node(0, set_surplus_aside());
  }

 private:
  struct Keyed {
    T key;
    std::int32_t id;
  };

  [[nodiscard]] bool has_many_duplicates() const {
    return surplus_ * kPointsPerSurplus > tree_.size();
  }

  [[nodiscard]] std::span<const T> point(std::int32_t id) const {
    return {points_ + (id * dimensions_), static_cast<std::size_t>(dimensions_)};
  }

  // Moves all but the first `most_wanted_` points at each place to the end. Returns how many stay.
  std::int32_t set_surplus_aside() {
    const auto hash = [this](std::int32_t id) {
      std::size_t total = 0;
      for (const T value : point(id)) total = (total * 31) + std::hash<T>()(value);
      return total;
    };
    const auto coincide = [this](std::int32_t a, std::int32_t b) {
      return std::ranges::equal(point(a), point(b));
    };
    // The points so far at each place, by the first of them.
    std::unordered_map<std::int32_t, std::int64_t, decltype(hash), decltype(coincide)> counts(
        0, hash, coincide);
    std::vector<std::pair<std::int32_t, std::int32_t>> surplus;
    std::vector<std::int32_t>& ids = tree_.ids_;
    std::ranges::sort(ids);
    std::int32_t kept = 0;
    for (const std::int32_t id : ids) {
      auto& [first, count] = *counts.try_emplace(id, 0).first;
      if (count++ < most_wanted_) {
        ids[kept++] = id;
      } else {
        surplus.emplace_back(first, id);
      }
    }
    // As queries, the points of one place then walk the tree together.
    std::ranges::sort(surplus);
    for (std::int64_t i = 0; i < std::ssize(surplus); ++i) ids[kept + i] = surplus[i].second;
    return kept;
  }

  void add_node(std::int32_t begin, std::int32_t end) {  // NOLINT(misc-no-recursion): it halves.
    if (has_many_duplicates()) return;                   // `build` starts again.
    const std::int64_t node = std::ssize(tree_.nodes_);
    tree_.nodes_.push_back({begin, end, 0});
    const bool is_leaf = end - begin <= largest_leaf_;
    if (is_leaf && node == 0) return;  // The root's box is never looked at.
    const std::int64_t axis = add_box(begin, end);
    if (is_leaf) return;
    if (axis < 0) {
      // Without this, every one of many duplicates would be a candidate for all the others.
      std::sort(tree_.ids_.begin() + begin, tree_.ids_.begin() + end);
      tree_.nodes_[node].end =
          static_cast<std::int32_t>(std::min<std::int64_t>(end, begin + most_wanted_));
      surplus_ += end - tree_.nodes_[node].end;
      return;
    }
    // Every node starts at a block.
    const auto middle = static_cast<std::int32_t>(
        begin + (divide_up((end - begin) / 2, kPointBlock) * kPointBlock));
    split(begin, middle, end, axis);
    add_node(begin, middle);
    tree_.nodes_[node].second_child = static_cast<std::int32_t>(tree_.nodes_.size());
    add_node(middle, end);
  }

  // Returns the box's longest axis, or -1 if it is a point.
  std::int64_t add_box(std::int32_t begin, std::int32_t end) {
    const std::int64_t dimensions = dimensions_;
    tree_.boxes_.resize(tree_.boxes_.size() + (2 * dimensions));
    T* const high = tree_.boxes_.data() + tree_.boxes_.size() - dimensions;
    T* const low = high - dimensions;
    std::int64_t longest = -1;
    T longest_extent = 0;
    for (std::int64_t d = 0; d < dimensions; ++d) {
      T least = std::numeric_limits<T>::infinity();
      T most = -least;
      for (std::int32_t i = begin; i < end; ++i) {
        const T value = points_[(tree_.ids_[i] * dimensions) + d];
        least = std::min(least, value);
        most = std::max(most, value);
      }
      low[d] = least;
      high[d] = most;
      if (most - least > longest_extent) {
        longest_extent = most - least;
        longest = d;
      }
    }
    return longest;
  }

  // As `nth_element`, whose branches a processor guesses wrong half of the time.
  void select(std::span<Keyed> items, std::int64_t nth) {
    sides_.resize(std::max(sides_.size(), items.size()));
    Keyed* const sides = sides_.data();
    for (int round = 0; items.size() > 4 && round < 32; ++round) {
      const T first = items.front().key;
      const T last = items.back().key;
      const T pivot = std::max(std::min(first, last),
                               std::min(std::max(first, last), items[items.size() / 2].key));
      std::int64_t below = 0;
      std::int64_t above = std::ssize(items) - 1;
      for (const Keyed item : items) {
        const auto is_below = static_cast<std::int64_t>(item.key < pivot);
        sides[below] = sides[above] = item;
        below += is_below;
        above += is_below - 1;
      }
      std::copy_n(sides, items.size(), items.begin());
      if (below == nth) return;
      if (below == 0) break;  // Many keys may be equal.
      items = nth < below ? items.first(below) : items.subspan(below);
      nth -= nth < below ? 0 : below;
    }
    std::ranges::nth_element(items, items.begin() + nth, {}, &Keyed::key);
  }

  void split(std::int32_t begin, std::int32_t middle, std::int32_t end, std::int64_t axis) {
    keyed_.resize(end - begin);
    std::int32_t* const ids = tree_.ids_.data() + begin;
    for (std::int32_t i = 0; i < end - begin; ++i) {
      keyed_[i] = {points_[(ids[i] * dimensions_) + axis], ids[i]};
    }
    select(keyed_, middle - begin);
    for (std::int32_t i = 0; i < end - begin; ++i) ids[i] = keyed_[i].id;
  }

  PointTree& tree_;
  const T* points_;
  std::int64_t dimensions_;
  std::int64_t most_wanted_;
  std::int64_t largest_leaf_;
  std::int64_t surplus_ = 0;
  std::vector<Keyed> keyed_;
  std::vector<Keyed> sides_;
};

template <typename T>
PointTree<T>::PointTree(const T* points, std::int64_t dimensions, std::vector<std::int32_t> ids,
                        std::int64_t most_wanted)
    : dimensions_(dimensions), ids_(std::move(ids)) {
  Builder(*this, points, most_wanted).build();
  blocks_.assign(divide_up(size(), kPointBlock) * kPointBlock * dimensions,
                 std::numeric_limits<T>::quiet_NaN());
  if (dimensions >= kLeastForDotProducts && size() > 0) find_norms(points);
  const bool is_centred = !squared_norms_.empty();
  for (std::int64_t i = 0; i < size(); ++i) {
    const std::int64_t lane = i % kPointBlock;
    T* const block = blocks_.data() + ((i - lane) * dimensions);
    for (std::int64_t d = 0; d < dimensions; ++d) {
      const T value = points[(ids_[i] * dimensions) + d];
      block[(d * kPointBlock) + lane] = is_centred ? -2 * (value - centre_[d]) : value;
    }
  }
}

template <typename T>
void PointTree<T>::find_norms(const T* points) {
  const std::int64_t dimensions = dimensions_;
  const T share = 1 / static_cast<T>(size());
  centre_.assign(dimensions, 0);
  for (const std::int32_t id : ids_) {
    for (std::int64_t d = 0; d < dimensions; ++d)
      centre_[d] += share * points[(id * dimensions) + d];
  }
  squared_norms_.assign(divide_up(size(), kPointBlock) * kPointBlock, 0);
  const auto square = [](T value, T centre) { return (value - centre) * (value - centre); };
  for (std::int64_t i = 0; i < size(); ++i) {
    const T* const point = points + (ids_[i] * dimensions);
    squared_norms_[i] =
        std::transform_reduce(point, point + dimensions, centre_.data(), T{0}, std::plus(), square);
    if (squared_norms_[i] < kLargestNorm) continue;
    squared_norms_.clear();
    return;
  }
}

template class PointTree<float>;
template class PointTree<double>;

}  // namespace isobatch::ops

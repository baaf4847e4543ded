#include "isobatch/ops/neighbors.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "neighbor_lists.hpp"
#include "partition.hpp"
#include "search_rules.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

constexpr std::int64_t kMostPoints = std::numeric_limits<std::int32_t>::max() - 64;

Check check_for(const NeighborSearch& search) { return Check(search.radius ? "radius" : "knn"); }

bool is_same(const std::optional<ArrayView>& a, const std::optional<ArrayView>& b) {
  if (!a || !b) return !a && !b;
  return a->data == b->data && a->dtype == b->dtype && a->shape == b->shape &&
         a->strides == b->strides;
}

/// Checks the points, and owns whatever had to be converted.
template <typename T>
class CheckedCloud {
 public:
  CheckedCloud(const Check& check, const std::string& name, const Points& points,
               const NeighborSearch& search)
      : coordinates_(points.coordinates),
        cloud_{coordinates_.data(), points.coordinates.shape[0], points.coordinates.shape[1],
               nullptr, nullptr} {
    if (points.batch) read_batch(check, "the batch of " + name, *points.batch, search);
    if (points.mask) {
      if (points.mask->dtype != DType::Bool) {
        check.fail("the mask of ", name, " must be bool, not ", name_of(points.mask->dtype));
      }
      check.shape("the mask of " + name, *points.mask, {cloud_.count});
      mask_ = RawInput(*points.mask, DType::Bool);
      cloud_.mask = static_cast<const std::uint8_t*>(mask_.bytes());
    }
    if (search.cosine) normalise();
  }

  [[nodiscard]] const Cloud<T>& cloud() const { return cloud_; }

 private:
  void read_batch(const Check& check, const std::string& name, const ArrayView& batch,
                  const NeighborSearch& search) {
    check.indices(name, batch, {cloud_.count});
    batch_ = Input<std::int64_t>(batch);
    cloud_.batch = batch_.data();
    const std::int64_t limit = search.num_graphs.value_or(std::numeric_limits<std::int64_t>::max());
    if (check_range(check, name, cloud_.batch, cloud_.count, limit)) return;
    const auto* drop = std::is_sorted_until(cloud_.batch, cloud_.batch + cloud_.count);
    check.fail(name, " must be sorted, but ", *drop, " follows ", drop[-1], " at position ",
               drop - cloud_.batch);
  }

  void normalise() {
    const std::int64_t dimensions = cloud_.dimensions++;
    directions_ = Scratch<T>(cloud_.count * (dimensions + 1));
    for_each_range(cloud_.count, kRowCost * dimensions, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        write_direction(&coordinates_[i * dimensions], dimensions,
                        &directions_[i * (dimensions + 1)]);
      }
    });
    cloud_.coordinates = directions_.data();
  }

  Input<T> coordinates_;
  Input<std::int64_t> batch_;
  RawInput mask_;
  Scratch<T> directions_;
  Cloud<T> cloud_;
};

void check_search(const Check& check, const ArrayView& x, const ArrayView& y,
                  const NeighborSearch& search) {
  check.values("x", x, {kAny, kAny});
  check.at_least("the number of dimensions", x.shape[1], 1);
  check.values("y", y, {search.skip_self ? x.shape[0] : kAny, x.shape[1]});
  if (std::max(x.shape[0], y.shape[0]) > kMostPoints) {
    check.fail(std::max(x.shape[0], y.shape[0]), " points are more than the limit of ",
               kMostPoints);
  }
  check_settings(check, search);
}

NeighborLists search_lists(const Check& check, const Points& points, const Points& queries,
                           const NeighborSearch& search) {
  const bool is_wide = search.cosine || queries.coordinates.dtype == DType::Float64;
  return with_precision(is_wide ? DType::Float64 : points.coordinates.dtype, [&]<typename T>(T) {
    const CheckedCloud<T> x(check, "x", points, search);
    if (is_same(points.coordinates, queries.coordinates) && is_same(points.batch, queries.batch) &&
        is_same(points.mask, queries.mask)) {
      return find_neighbors(check, x.cloud(), x.cloud(), search);
    }
    return find_neighbors(check, x.cloud(), CheckedCloud<T>(check, "y", queries, search).cloud(),
                          search);
  });
}

/// Query i's pairs are [offsets[i], offsets[i + 1]). Those beyond its list get the filler point.
Array write_pairs(const NeighborLists& lists, const std::vector<std::int64_t>& offsets,
                  std::int64_t num_points, bool neighbors_first) {
  const std::int64_t total = offsets.back();
  Output<std::int64_t> out({2, total});
  std::int64_t* const queries = out.data() + (neighbors_first ? total : 0);
  std::int64_t* const points = out.data() + (neighbors_first ? 0 : total);
  for_each_segment_range(offsets.data(), std::ssize(lists.of_query), 0, [&](auto begin, auto end) {
    for (std::int64_t query = begin; query < end; ++query) {
      std::fill(queries + offsets[query], queries + offsets[query + 1], query);
      std::fill(std::ranges::copy(lists.of_query[query], points + offsets[query]).out,
                points + offsets[query + 1],
                std::max<std::int64_t>(std::min(query, num_points - 1), 0));
    }
  });
  return out.finish();
}

}  // namespace

Array neighbors(const Points& points, const Points& queries, const NeighborSearch& search) {
  const Check check = check_for(search);
  check_search(check, points.coordinates, queries.coordinates, search);
  const std::int64_t num_points = points.coordinates.shape[0];
  const NeighborLists lists = search_lists(check, points, queries, search);
  std::vector<std::int64_t> offsets{0};
  offsets.reserve(lists.of_query.size() + 1);
  for (const auto& list : lists.of_query) offsets.push_back(offsets.back() + std::ssize(list));
  check.fits({2, offsets.back()}, DType::Int64);
  return write_pairs(lists, offsets, num_points, search.neighbors_first);
}

NeighborSlots neighbor_slots(const Points& points, const Points& queries,
                             const NeighborSearch& search) {
  const Check check = check_for(search);
  check_search(check, points.coordinates, queries.coordinates, search);
  const std::int64_t count = queries.coordinates.shape[0];
  check.fits({2, count, search.k}, DType::Int64);
  const NeighborLists lists = search_lists(check, points, queries, search);
  std::vector<std::int64_t> offsets(count + 1);
  Output<bool> mask({count * search.k});
  for (std::int64_t query = 0; query < count; ++query) {
    offsets[query + 1] = offsets[query] + search.k;
    bool* const empty =
        std::fill_n(mask.data() + offsets[query], lists.of_query[query].size(), true);
    std::fill(empty, mask.data() + offsets[query + 1], false);
  }
  return {write_pairs(lists, offsets, points.coordinates.shape[0], search.neighbors_first),
          mask.finish()};
}

}  // namespace isobatch::ops

#include "isobatch/ops/neighbors.hpp"

#include <algorithm>

#include "neighbor_lists.hpp"
#include "partition.hpp"
#include "search_rules.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

Check check_for(const NeighborSearch& search) { return Check(search.radius ? "radius" : "knn"); }

bool is_same(const std::optional<ArrayView>& a, const std::optional<ArrayView>& b) {
  if (!a || !b) return !a && !b;
  return a->data == b->data && a->dtype == b->dtype && a->shape == b->shape &&
         a->strides == b->strides;
}

/// What is searched: the points, or for a cosine search their directions.
template <typename T>
class SearchedCloud {
 public:
  SearchedCloud(const Check& check, const std::string& name, const Points& points,
                const NeighborSearch& search)
      : checked_(check, name, points, search.num_graphs), cloud_(checked_.cloud()) {
    if (search.cosine) normalise();
  }

  [[nodiscard]] const Cloud<T>& cloud() const { return cloud_; }

 private:
  void normalise() {
    const std::int64_t dimensions = cloud_.dimensions++;
    directions_ = Scratch<T>(cloud_.count * (dimensions + 1));
    for_each_range(cloud_.count, kRowCost * dimensions, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        write_direction(cloud_.coordinates + (i * dimensions), dimensions,
                        &directions_[i * (dimensions + 1)]);
      }
    });
    cloud_.coordinates = directions_.data();
  }

  CheckedCloud<T> checked_;
  Scratch<T> directions_;
  Cloud<T> cloud_;
};

void check_search(const Check& check, const ArrayView& x, const ArrayView& y,
                  const NeighborSearch& search) {
  check_points(check, "x", x);
  check_points(check, "y", y, {search.skip_self ? x.shape[0] : kAny, x.shape[1]});
  check_settings(check, search);
}

/// What errors call the two clouds.
struct Names {
  const char* points;
  const char* queries;
};

NeighborLists search_lists(const Check& check, const Points& points, const Points& queries,
                           const NeighborSearch& search, Names names = {"x", "y"}) {
  const bool is_wide = search.cosine || queries.coordinates.dtype == DType::Float64;
  return with_precision(is_wide ? DType::Float64 : points.coordinates.dtype, [&]<typename T>(T) {
    const SearchedCloud<T> x(check, names.points, points, search);
    if (is_same(points.coordinates, queries.coordinates) && is_same(points.batch, queries.batch) &&
        is_same(points.mask, queries.mask)) {
      return find_neighbors(check, x.cloud(), x.cloud(), search);
    }
    return find_neighbors(check, x.cloud(),
                          SearchedCloud<T>(check, names.queries, queries, search).cloud(), search);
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

Array nearest(const Points& queries, const Points& points) {
  const Check check("nearest");
  check_points(check, "x", queries.coordinates);
  check_points(check, "y", points.coordinates, {kAny, queries.coordinates.shape[1]});
  const NeighborLists lists = search_lists(check, points, queries, {}, {"y", "x"});
  Output<std::int64_t> out({queries.coordinates.shape[0]});
  std::ranges::transform(lists.of_query, out.data(),
                         [](const auto& list) { return list.empty() ? -1 : list.front(); });
  return out.finish();
}

}  // namespace isobatch::ops

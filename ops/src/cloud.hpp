#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "isobatch/ops/neighbors.hpp"
#include "partition.hpp"
#include "slots.hpp"

/// The points of a batch of graphs, as the searches and the sampling read them.
namespace isobatch::ops {

/// Rows are held as int32.
inline constexpr std::int64_t kMostPoints = std::numeric_limits<std::int32_t>::max() - 64;

struct Range {
  std::int64_t begin;
  std::int64_t end;
};

/// Checked points, row-major. A null `batch` is all 0, and a null `mask` all true.
template <typename T>
struct Cloud {
  const T* coordinates;
  std::int64_t count;
  std::int64_t dimensions;
  const std::int64_t* batch;
  const std::uint8_t* mask;

  bool operator==(const Cloud&) const = default;

  [[nodiscard]] std::int64_t graph_of(std::int64_t row) const {
    return batch != nullptr ? batch[row] : 0;
  }

  [[nodiscard]] Range rows_of(std::int64_t graph) const {
    if (batch == nullptr) return {0, graph == 0 ? count : 0};
    const auto [first, last] = std::equal_range(batch, batch + count, graph);
    return {first - batch, last - batch};
  }

  /// Those of the rows that are finite and not masked out.
  [[nodiscard]] std::vector<std::int32_t> usable(Range rows) const {
    std::vector<std::int32_t> ids(rows.end - rows.begin);
    std::size_t kept = 0;
    for (std::int64_t i = rows.begin; i < rows.end; ++i) {
      const T* const point = coordinates + (i * dimensions);
      bool counts = mask == nullptr || mask[i] != 0;
      for (std::int64_t d = 0; d < dimensions; ++d) counts &= std::isfinite(point[d]);
      ids[kept] = static_cast<std::int32_t>(i);
      kept += counts ? 1 : 0;
    }
    ids.resize(kept);
    return ids;
  }
};

/// Checks the batch and the mask of some points, and owns whatever had to be converted.
template <typename T>
class CheckedCloud {
 public:
  CheckedCloud(const Check& check, const std::string& name, const Points& points,
               std::optional<std::int64_t> num_graphs)
      : coordinates_(points.coordinates),
        mask_(check, "the mask of " + name, points.mask, points.coordinates.shape[0]),
        cloud_{coordinates_.data(), points.coordinates.shape[0], points.coordinates.shape[1],
               nullptr, mask_.data()} {
    if (points.batch) read_batch(check, "the batch of " + name, *points.batch, num_graphs);
  }

  [[nodiscard]] const Cloud<T>& cloud() const { return cloud_; }

 private:
  void read_batch(const Check& check, const std::string& name, const ArrayView& batch,
                  std::optional<std::int64_t> num_graphs) {
    check.indices(name, batch, {cloud_.count});
    batch_ = Input<std::int64_t>(batch);
    cloud_.batch = batch_.data();
    const std::int64_t limit = num_graphs.value_or(std::numeric_limits<std::int64_t>::max());
    if (check_range(check, name, cloud_.batch, cloud_.count, limit)) return;
    const auto* drop = std::is_sorted_until(cloud_.batch, cloud_.batch + cloud_.count);
    check.fail(name, " must be sorted, but ", *drop, " follows ", drop[-1], " at position ",
               drop - cloud_.batch);
  }

  Input<T> coordinates_;
  Input<std::int64_t> batch_;
  RowMask mask_;
  Cloud<T> cloud_;
};

/// The shape of the coordinates.
inline void check_points(const Check& check, std::string_view name, const ArrayView& points,
                         const Shape& expected = {kAny, kAny}) {
  check.values(name, points, expected);
  check.at_least("the number of dimensions", points.shape[1], 1);
  if (points.shape[0] > kMostPoints) {
    check.fail(points.shape[0], " points are more than the limit of ", kMostPoints);
  }
}

}  // namespace isobatch::ops

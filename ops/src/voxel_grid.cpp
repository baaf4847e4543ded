#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "cloud.hpp"
#include "isobatch/ops/clusters.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// Well within int64, whatever the rounding of the product that is compared with it.
constexpr double kMostVoxels = 0x1p62;

template <typename T>
struct Interval {
  T low = std::numeric_limits<T>::infinity();
  T high = -std::numeric_limits<T>::infinity();
};

template <typename T>
struct Axis {
  T start;
  T size;
  /// The position of the last voxel.
  T last;
  std::int64_t stride;
};

/// Of the finite coordinates that are not masked out.
template <typename T>
std::vector<Interval<T>> extents_of(const Cloud<T>& cloud) {
  const std::int64_t dimensions = cloud.dimensions;
  const std::int64_t step = divide_up(kTaskCost, 2 * dimensions);
  const std::int64_t tasks = divide_up(cloud.count, step);
  std::vector<Interval<T>> extents((tasks + 1) * dimensions);
  parallel_for(tasks, [&](std::int64_t task) {
    const std::int64_t end = std::min(cloud.count, (task + 1) * step);
    for (std::int64_t d = 0; d < dimensions; ++d) {
      Interval<T> extent;
      for (std::int64_t i = task * step; i < end; ++i) {
        const T value = cloud.coordinates[(i * dimensions) + d];
        if (value >= extent.low && value <= extent.high) continue;
        if (!std::isfinite(value) || (cloud.mask != nullptr && cloud.mask[i] == 0)) continue;
        extent = {std::min(extent.low, value), std::max(extent.high, value)};
      }
      extents[((task + 1) * dimensions) + d] = extent;
    }
  });
  for (std::int64_t i = dimensions; i < std::ssize(extents); ++i) {
    Interval<T>& all = extents[i % dimensions];
    all = {std::min(all.low, extents[i].low), std::max(all.high, extents[i].high)};
  }
  extents.resize(dimensions);
  return extents;
}

template <typename T>
Input<T> finite_values(const Check& check, std::string_view name, const ArrayView& array,
                       std::int64_t dimensions) {
  check.values(name, array, {dimensions});
  Input<T> values(array);
  for (std::int64_t d = 0; d < dimensions; ++d) {
    if (!std::isfinite(values[d])) check.fail(name, " must be finite, not ", values[d]);
  }
  return values;
}

/// One for each dimension, and then one that has only the stride of the graphs.
template <typename T>
std::vector<Axis<T>> axes_of(const Check& check, const Cloud<T>& cloud, const Grid& grid) {
  const std::int64_t dimensions = cloud.dimensions;
  const Input<T> size = finite_values<T>(check, "size", grid.size, dimensions);
  const auto corner = [&](std::string_view name, const std::optional<ArrayView>& given) {
    return given ? finite_values<T>(check, name, *given, dimensions) : Input<T>();
  };
  const Input<T> start = corner("start", grid.start);
  const Input<T> end = corner("end", grid.end);
  const auto extents = grid.start && grid.end ? std::vector<Interval<T>>() : extents_of(cloud);
  std::vector<Axis<T>> axes;
  std::int64_t voxels = 1;
  for (std::int64_t d = 0; d < dimensions; ++d) {
    if (size[d] <= 0) check.fail("size must be above 0, not ", size[d]);
    const T low = grid.start ? start[d] : extents[d].low;
    const T high = grid.end ? end[d] : extents[d].high;
    if (extents.empty() && high < low) check.fail("end, ", high, ", is below start, ", low);
    const T last = high > low ? std::trunc((high - low) / size[d]) : 0;
    if (static_cast<double>(voxels) * (last + 1.0) > kMostVoxels) {
      check.fail("a size of ", size[d], " from ", low, " to ", high,
                 " gives more voxels than int64 can number");
    }
    axes.push_back({low, size[d], last, voxels});
    voxels *= static_cast<std::int64_t>(last) + 1;
  }
  axes.push_back({0, 1, 0, voxels});
  return axes;
}

template <typename T>
void number_voxels(const Cloud<T>& cloud, const std::vector<Axis<T>>& axes, Range rows,
                   std::int64_t* out) {
  const std::int64_t dimensions = cloud.dimensions;
  const std::int64_t voxels = axes.back().stride;
  for (std::int64_t i = rows.begin; i < rows.end; ++i) out[i] = cloud.graph_of(i) * voxels;
  for (std::int64_t d = 0; d < dimensions; ++d) {
    const Axis<T> axis = axes[d];
    const T* const values = cloud.coordinates + d;
    for (std::int64_t i = rows.begin; i < rows.end; ++i) {
      const T position = (values[i * dimensions] - axis.start) / axis.size;
      const T inside = std::min(std::max(T{0}, position), axis.last);  // NaN becomes 0.
      out[i] += static_cast<std::int64_t>(inside) * axis.stride;
    }
  }
}

}  // namespace

Array voxel_grid(const Points& points, const Grid& grid) {
  const Check check("voxel_grid");
  check_points(check, "pos", points.coordinates);
  const std::int64_t count = points.coordinates.shape[0];
  const RowMask mask(check, "mask", points.mask, count);
  if (points.batch) check.indices("batch", *points.batch, {count});
  const auto batch = optional_input<std::int64_t>(points.batch);
  return with_precision(points.coordinates.dtype, [&]<typename T>(T) {
    const Input<T> coordinates(points.coordinates);
    const Cloud<T> cloud{coordinates.data(), count, points.coordinates.shape[1], batch.data(),
                         mask.data()};
    const std::vector<Axis<T>> axes = axes_of(check, cloud, grid);
    if (points.batch) {
      const std::int64_t most = std::numeric_limits<std::int64_t>::max() / axes.back().stride;
      check_range(check, "batch", batch.data(), count, most);
    }
    Output<std::int64_t> out({count});
    for_each_range(count, 4 * cloud.dimensions, [&](std::int64_t begin, std::int64_t end) {
      number_voxels(cloud, axes, {begin, end}, out.data());
    });
    return out.finish();
  });
}

}  // namespace isobatch::ops

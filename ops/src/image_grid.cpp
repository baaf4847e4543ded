#include "image_grid.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "counting_sort.hpp"
#include "isobatch/core/error.hpp"
#include "isobatch/core/machine.hpp"
#include "isobatch/ops/periodic.hpp"

namespace isobatch::ops {
namespace {

constexpr int kAxisBits = 21;
/// Bins beyond this many from the median atom are merged, which costs only time.
constexpr double kFarthestBin = (1 << (kAxisBits - 1)) - 2;
/// The difference of two shifts must fit int32.
constexpr double kLargestShift = 1e9;
constexpr std::int64_t kBytesOfAnImage = 128;

double largest_in(const Vec3& v) {
  return std::max({std::abs(v[0]), std::abs(v[1]), std::abs(v[2])});
}

double largest_in(std::span<const Vec3> vectors) {
  double largest = 0;
  for (const Vec3& v : vectors) largest = std::max(largest, largest_in(v));
  return largest;
}

/// Where the atoms lie along one axis's normal, once they are wrapped into the cell.
struct Axis {
  Axis(const std::vector<Vec3>& atoms, const Lattice& lattice, int axis, double reach)
      : height(lattice.periodic[axis] ? lattice.heights[axis] : 0), width(reach) {
    for (const Vec3& atom : atoms) {
      const double depth = dot(atom, lattice.normals[axis]);
      wraps.push_back(height > 0 ? -std::floor(depth / height) : 0);
      depths.push_back(depth + (wraps.back() * height));
    }
    std::vector<double> sorted = depths;
    const auto middle = sorted.begin() + (std::ssize(sorted) / 2);
    std::ranges::nth_element(sorted, middle);
    median = *middle;
    low = std::ranges::min(depths) - reach;
    high = std::ranges::max(depths) + reach;
  }

  /// The first and the last of an atom's images that may be near some atom. 0 is among them.
  [[nodiscard]] std::array<int, 2> images_of(std::size_t atom) const {
    if (height == 0) return {0, 0};
    return {-static_cast<int>((depths[atom] - low) / height),
            static_cast<int>((high - depths[atom]) / height)};
  }

  [[nodiscard]] std::int64_t bin_of(std::size_t atom, int image) const {
    const double bin = (depths[atom] + (image * height) - median) / width;
    return static_cast<std::int64_t>(std::clamp(bin, -kFarthestBin, kFarthestBin) + kFarthestBin +
                                     1);
  }

  /// 0 if it is open.
  double height;
  double width;
  std::vector<double> wraps;
  std::vector<double> depths;
  double median;
  double low;
  double high;
};

using Axes = std::array<Axis, 3>;

std::int64_t count_images(const Axes& axes, std::size_t atoms) {
  double cells = 1;
  for (const Axis& axis : axes) cells *= axis.height > 0 ? (2 * axis.width / axis.height) + 1 : 1;
  if (cells > kMostImages) {
    fail("needs about ", cells, " images of its cell, but the limit is ", kMostImages,
         ". Check that the cell and r have the same unit");
  }
  std::int64_t total = 0;
  for (std::size_t atom = 0; atom < atoms; ++atom) {
    std::int64_t own = 1;
    for (const Axis& axis : axes) own *= axis.images_of(atom)[1] - axis.images_of(atom)[0] + 1;
    total += own;
  }
  // Asking for the memory reads files, which takes longer than a small cell.
  static const std::int64_t most = std::min<std::int64_t>(memory_bytes() / kBytesOfAnImage,
                                                          std::numeric_limits<std::int32_t>::max());
  if (total > most) {
    fail("needs ", total, " images of its atoms, which would not fit in memory. Lower r");
  }
  return total;
}

/// An image's bin and shift, as far as some axes decide them.
struct Partial {
  std::int64_t bin = 0;
  Vec3 shift{};
};

/// A bin, and the number of an image in it.
using Key = std::pair<std::int64_t, std::int32_t>;

/// By counting, unless most bins between the first and the last are empty.
std::vector<Key> sorted(std::vector<Key> keys) {
  const auto along = [](const Key& key, int axis) {
    return (key.first >> ((2 - axis) * kAxisBits)) & ((1 << kAxisBits) - 1);
  };
  std::array<std::int64_t, 3> low{};
  std::array<std::int64_t, 3> extent{};
  for (int axis = 0; axis < 3; ++axis) {
    std::int64_t high = low[axis] = along(keys[0], axis);
    for (const Key& key : keys) {
      low[axis] = std::min(low[axis], along(key, axis));
      high = std::max(high, along(key, axis));
    }
    extent[axis] = high - low[axis] + 1;
  }
  const std::int64_t bins = extent[0] * extent[1] * extent[2];
  if (bins > 8 * std::ssize(keys)) {
    std::ranges::sort(keys);
    return keys;
  }
  const auto number_of = [&](const Key& key) {
    const std::int64_t row = ((along(key, 0) - low[0]) * extent[1]) + along(key, 1) - low[1];
    return (row * extent[2]) + along(key, 2) - low[2];
  };
  std::vector<Key> result(keys.size());
  counting_sort(
      std::ssize(keys), [&](std::int64_t i) { return keys[i]; }, bins, number_of, result.data());
  return result;
}

}  // namespace

struct ImageGrid::Unsorted {
  void add(std::size_t atom, const Partial& image, bool home) {
    if (largest_in(image.shift) > kLargestShift)
      fail("has an atom over 10^9 cells away from its cell");
    const auto whole = [&](int d) { return static_cast<std::int32_t>(image.shift[d]); };
    keys.emplace_back(image.bin, images.size());
    images.push_back({static_cast<std::int32_t>(atom), {whole(0), whole(1), whole(2)}});
    is_home.push_back(home ? 1 : 0);
  }

  std::vector<Image> images;
  std::vector<Key> keys;
  std::vector<std::uint8_t> is_home;
};

ImageGrid::ImageGrid(std::vector<Vec3> atoms, const Lattice& lattice, double radius)
    : atoms_(std::move(atoms)), cell_(lattice.cell), squared_radius_(radius * radius) {
  const double scale = largest_in(atoms_) + largest_in(cell_) + radius;
  const double slack = 1e-13 * scale * std::max(largest_in(lattice.steps), 1.0);
  // Only an atom that is absurdly far off makes it as large as the radius.
  if (slack > radius && std::ranges::count(lattice.periodic, true) > 0) {
    fail("has coordinates of up to ", scale, ", at which distances of r are lost in rounding");
  }
  surely_within_ = std::pow(std::max(radius - slack, 0.0), 2);
  surely_beyond_ = std::pow(radius + slack, 2);
  sort_into_bins(make_images(lattice, (radius + slack) * (1 + 1e-6)));
}

ImageGrid::Unsorted ImageGrid::make_images(const Lattice& lattice, double reach) const {
  const auto along = [&](int axis) { return Axis(atoms_, lattice, axis, reach); };
  const Axes axes{along(0), along(1), along(2)};
  const std::int64_t total = count_images(axes, atoms_.size());
  Unsorted found;
  found.images.reserve(total);
  found.keys.reserve(total);
  found.is_home.reserve(total);
  // Adds one axis to an image's bin and shift.
  const auto with = [&](Partial image, std::size_t atom, int axis, int step) {
    image.bin = (image.bin << kAxisBits) + axes[axis].bin_of(atom, step);
    for (int d = 0; d < 3; ++d)
      image.shift[d] += (axes[axis].wraps[atom] + step) * lattice.steps[axis][d];
    return image;
  };
  for (std::size_t atom = 0; atom < atoms_.size(); ++atom) {
    const std::array span{axes[0].images_of(atom), axes[1].images_of(atom),
                          axes[2].images_of(atom)};
    for (int a = span[0][0]; a <= span[0][1]; ++a) {
      for (int b = span[1][0]; b <= span[1][1]; ++b) {
        const Partial row = with(with({}, atom, 0, a), atom, 1, b);
        for (int c = span[2][0]; c <= span[2][1]; ++c) {
          found.add(atom, with(row, atom, 2, c), (a | b | c) == 0);
        }
      }
    }
  }
  return found;
}

void ImageGrid::sort_into_bins(Unsorted found) {
  const std::vector<Key> keys = sorted(std::move(found.keys));
  const auto count = static_cast<std::int32_t>(keys.size());
  images_.reserve(count);
  positions_.reserve(count);
  homes_.resize(atoms_.size());
  // The bins come in order, so the bounds of their runs only ever advance.
  Runs runs{};
  const auto advance = [&](std::int32_t& bound, std::int64_t key) {
    while (bound < count && keys[bound].first < key) ++bound;
  };
  std::int64_t current = 0;
  for (const auto& [key, number] : keys) {
    const Image& image = images_.emplace_back(found.images[number]);
    const auto& [a, b, c] = image.shift;
    positions_.push_back(moved(atoms_[image.atom], {1.0 * a, 1.0 * b, 1.0 * c}, cell_));
    if (found.is_home[number] == 0) continue;
    if (std::exchange(current, key) != key) {
      for (std::int64_t row = 0; row < 9; ++row) {
        const std::int64_t offset = ((((row / 3) - 1) << kAxisBits) + (row % 3) - 1) << kAxisBits;
        advance(runs[row][0], key + offset - 1);
        advance(runs[row][1], key + offset + 2);
      }
      runs_.push_back(runs);
    }
    homes_[image.atom] = {static_cast<std::int32_t>(images_.size() - 1),
                          static_cast<std::int32_t>(runs_.size() - 1)};
  }
}

std::int64_t ImageGrid::num_candidates(std::int64_t atom) const {
  std::int64_t count = 0;
  for (const auto& [begin, end] : runs_[homes_[atom].bin]) count += end - begin;
  return count;
}

/// From the given positions, so that it gives the same for a pair and for its reverse.
bool ImageGrid::is_within(const Image& centre, const Image& other) const {
  Vec3 vector;
  Vec3 shift;
  for (int d = 0; d < 3; ++d) {
    vector[d] = atoms_[other.atom][d] - atoms_[centre.atom][d];
    shift[d] = other.shift[d] - centre.shift[d];
  }
  vector = moved(vector, shift, cell_);
  return dot(vector, vector) < squared_radius_;
}

std::int32_t* ImageGrid::neighbors(std::int64_t atom, std::int32_t* out) const {
  const auto [own, bin] = homes_[atom];
  const Vec3 centre = positions_[own];
  const Vec3* const positions = positions_.data();
  const auto distance_to = [&](std::int32_t image) {
    const Vec3& at = positions[image];
    const Vec3 vector{at[0] - centre[0], at[1] - centre[1], at[2] - centre[2]};
    return dot(vector, vector);
  };
  const double beyond = surely_beyond_;
  std::int32_t* end = out;
  for (const auto [first, last] : runs_[bin]) {
    for (std::int32_t image = first; image < last; ++image) {
      *end = image;
      end += distance_to(image) <= beyond ? 1 : 0;
    }
  }
  return std::remove_if(out, end, [&, own = own](std::int32_t image) {
    return image == own ||
           (distance_to(image) >= surely_within_ && !is_within(images_[own], images_[image]));
  });
}

}  // namespace isobatch::ops

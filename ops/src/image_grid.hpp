#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "lattice.hpp"

namespace isobatch::ops {

/// One graph's atoms, wrapped into its cell, and those of their images that are within reach of
/// any, in bins as wide as the radius. Only the occupied bins exist, so a vacuum costs nothing.
class ImageGrid {
 public:
  struct Image {
    std::int32_t atom;
    /// From the atom's given position, in vectors of the given cell.
    std::array<std::int32_t, 3> shift;
  };

  ImageGrid() = default;
  /// Throws `std::invalid_argument`, with a text that follows the graph's name.
  ImageGrid(std::vector<Vec3> atoms, const Lattice& lattice, double radius);

  [[nodiscard]] const Image& image(std::int32_t number) const { return images_[number]; }
  /// The image that lies in the cell.
  [[nodiscard]] const Image& home(std::int64_t atom) const { return images_[homes_[atom].image]; }
  /// How many images `neighbors` looks at, and so the room that it needs.
  [[nodiscard]] std::int64_t num_candidates(std::int64_t atom) const;
  /// Writes the images within the radius of the atom's home, and returns their end.
  std::int32_t* neighbors(std::int64_t atom, std::int32_t* out) const;

 private:
  struct Home {
    std::int32_t image;
    std::int32_t bin;
  };
  /// The images in three bins in a row, for each of the nine rows around a bin.
  using Runs = std::array<std::array<std::int32_t, 2>, 9>;
  struct Unsorted;

  [[nodiscard]] Unsorted make_images(const Lattice& lattice, double reach) const;
  void sort_into_bins(Unsorted found);
  [[nodiscard]] bool is_within(const Image& centre, const Image& other) const;

  std::vector<Vec3> atoms_;
  Basis cell_{};
  double squared_radius_ = 0;
  /// Squared distances between which the rounding of the wrapped positions could decide.
  double surely_within_ = 0;
  double surely_beyond_ = 0;
  std::vector<Image> images_;
  std::vector<Vec3> positions_;
  std::vector<Home> homes_;
  std::vector<Runs> runs_;
};

}  // namespace isobatch::ops

#pragma once

#include <array>
#include <cmath>
#include <cstdint>

namespace isobatch::ops {

using Vec3 = std::array<double, 3>;
using Basis = std::array<Vec3, 3>;

inline double dot(const Vec3& a, const Vec3& b) {
  return (a[0] * b[0]) + (a[1] * b[1]) + (a[2] * b[2]);
}

/// `start` plus the rows of `basis` times `weights`.
inline Vec3 moved(const Vec3& start, const Vec3& weights, const Basis& basis) {
  Vec3 end;
  for (int d = 0; d < 3; ++d) {
    end[d] = start[d] + dot(weights, {basis[0][d], basis[1][d], basis[2][d]});
  }
  return end;
}

/// The translations of one graph, in a basis whose vectors are short and nearly orthogonal. A
/// sheared cell would otherwise need far more images than there are pairs.
struct Lattice {
  /// Throws `std::invalid_argument`, with a text that follows "the cell".
  Lattice(const Basis& vectors, std::array<bool, 3> is_periodic);

  /// As given, with 0 for an open axis.
  Basis cell{};
  std::array<bool, 3> periodic;
  /// Each reduced vector, in whole vectors of `cell`.
  Basis steps{};
  /// For each axis, the unit vector across the reduced cell, and the cell's height along it.
  Basis normals{};
  Vec3 heights{};
};

}  // namespace isobatch::ops

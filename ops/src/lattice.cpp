#include "lattice.hpp"

#include <algorithm>

#include "isobatch/core/error.hpp"

namespace isobatch::ops {
namespace {

/// Below this share of its vectors' product, a cell's volume is no more than float32's rounding.
constexpr double kFlattest = 1e-7;

Vec3 cross(const Vec3& a, const Vec3& b) {
  return {(a[1] * b[2]) - (a[2] * b[1]), (a[2] * b[0]) - (a[0] * b[2]),
          (a[0] * b[1]) - (a[1] * b[0])};
}

Vec3 unit(const Vec3& a) {
  const double length = std::hypot(a[0], a[1], a[2]);
  return {a[0] / length, a[1] / length, a[2] / length};
}

/// Gives each open axis a unit vector that is orthogonal to the other axes.
Basis completed(Basis basis, std::array<bool, 3> known) {
  for (int axis = 0; axis < 3; ++axis) {
    if (known[axis]) continue;
    const int next = (axis + 1) % 3;
    const int last = (axis + 2) % 3;
    Vec3 across{};
    if (known[next] && known[last]) {
      across = cross(unit(basis[next]), unit(basis[last]));
    } else if (known[next] || known[last]) {
      const Vec3 only = unit(basis[known[next] ? next : last]);
      across[std::ranges::min_element(only, {}, [](double x) { return x * x; }) - only.begin()] = 1;
      across = cross(only, across);
    } else {
      across[axis] = 1;
    }
    basis[axis] = unit(across);
    known[axis] = true;
  }
  return basis;
}

/// Shortens one vector by whole multiples of the others, if that is possible.
bool shorten(Basis& basis, Basis& steps, int axis) {
  const int next = (axis + 1) % 3;
  const int last = (axis + 2) % 3;
  const auto share = [&](int other) {
    const double square = dot(basis[other], basis[other]);
    return square > 0 ? -std::round(dot(basis[axis], basis[other]) / square) : 0;
  };
  for (const auto [a, b] : std::array<std::array<double, 2>, 6>{
           {{share(next), 0}, {0, share(last)}, {1, 1}, {1, -1}, {-1, 1}, {-1, -1}}}) {
    Vec3 weights{};
    weights[next] = a;
    weights[last] = b;
    const Vec3 shorter = moved(basis[axis], weights, basis);
    if (dot(shorter, shorter) < 0.99 * dot(basis[axis], basis[axis])) {
      basis[axis] = shorter;
      steps[axis] = moved(steps[axis], weights, steps);
      return true;
    }
  }
  return false;
}

}  // namespace

Lattice::Lattice(const Basis& vectors, std::array<bool, 3> is_periodic) : periodic(is_periodic) {
  for (int axis = 0; axis < 3; ++axis) {
    if (!periodic[axis]) continue;
    cell[axis] = vectors[axis];
    steps[axis][axis] = 1;
    if (!std::isfinite(dot(cell[axis], cell[axis]))) fail("is not finite");
  }
  Basis basis = completed(cell, periodic);
  const double volume = dot(unit(basis[0]), cross(unit(basis[1]), unit(basis[2])));
  if (std::isnan(volume) || std::abs(volume) < kFlattest) {
    fail("is singular: the vectors of its periodic axes are 0, parallel or in one plane. Give an ",
         "axis without a vector pbc=False");
  }
  basis = cell;
  while (shorten(basis, steps, 0) || shorten(basis, steps, 1) || shorten(basis, steps, 2)) {
  }
  basis = completed(basis, periodic);
  for (int axis = 0; axis < 3; ++axis) {
    normals[axis] = unit(cross(unit(basis[(axis + 1) % 3]), unit(basis[(axis + 2) % 3])));
    if (dot(normals[axis], basis[axis]) < 0) {
      for (double& x : normals[axis]) x = -x;
    }
    heights[axis] = dot(normals[axis], basis[axis]);
  }
}

}  // namespace isobatch::ops

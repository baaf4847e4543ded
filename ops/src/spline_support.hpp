#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "check.hpp"
#include "isobatch/ops/spline.hpp"

// The arithmetic of a spline's basis, which the device's codelets share.
namespace isobatch::ops {

struct Axis {
  std::int64_t size;
  /// The step of `weight_index` along this axis.
  std::int64_t stride;
  std::int64_t intervals;
  bool is_open;
};

struct SplineGrid {
  std::vector<Axis> axes;
  std::int64_t basis_size = 1;
};

/// Checks the spline for that many coordinates.
[[nodiscard]] SplineGrid spline_grid(const Check& check, const Spline& spline,
                                     std::int64_t coordinates);

/// The B-splines that are not zero at one coordinate.
template <typename T, int Degree>
struct Support {
  Support(T pseudo, const Axis& axis) {
    const bool is_flat = axis.is_open && (pseudo < 0 || pseudo > 1);
    scale = is_flat ? 0 : static_cast<T>(axis.intervals);
    if (axis.is_open) {
      pseudo = std::clamp<T>(pseudo, 0, 1);
    } else if (pseudo < 0 || pseudo > 1) {
      pseudo -= std::floor(pseudo);
    }
    const T position = pseudo * static_cast<T>(axis.intervals);
    std::int64_t interval = std::isnan(position) ? 0 : static_cast<std::int64_t>(position);
    // An open spline's last interval includes its end, so the slope at 1 is the one from the left.
    if (axis.is_open) interval = std::min(interval, axis.intervals - 1);
    t = position - static_cast<T>(interval);
    for (int i = 0; i <= Degree; ++i) {
      const std::int64_t point = interval + i;
      offsets[i] = (point < axis.size ? point : point % axis.size) * axis.stride;
    }
  }

  [[nodiscard]] std::array<T, Degree + 1> values() const {
    const T u = 1 - t;
    if constexpr (Degree == 1) {
      return {u, t};
    } else if constexpr (Degree == 2) {
      return {u * u / 2, (t * u) + T{0.5}, t * t / 2};
    } else {
      return {u * u * u / 6, ((t * t * ((3 * t) - 6)) + 4) / 6, ((u * u * ((3 * u) - 6)) + 4) / 6,
              t * t * t / 6};
    }
  }

  /// With respect to `t`.
  [[nodiscard]] std::array<T, Degree + 1> slopes() const {
    const T u = 1 - t;
    if constexpr (Degree == 1) {
      return {-1, 1};
    } else if constexpr (Degree == 2) {
      return {-u, u - t, t};
    } else {
      return {-u * u / 2, t * ((3 * t) - 4) / 2, -u * ((3 * u) - 4) / 2, t * t / 2};
    }
  }

  /// The position within the interval, and its derivative by the coordinate.
  T t;
  T scale;
  std::array<std::int64_t, Degree + 1> offsets;
};

template <typename T, int Degree, typename Index>
void basis_of_edge(const T* pseudo, std::span<const Axis> axes, T* basis, Index* index) {
  basis[0] = 1;
  index[0] = 0;
  std::int64_t done = 1;
  for (const Axis& axis : axes) {
    const Support<T, Degree> support(*pseudo++, axis);
    const auto values = support.values();
    for (std::int64_t s = 0; s < done; ++s) {
      const T product = basis[s];
      const std::int64_t offset = index[s];
      for (int i = 0; i <= Degree; ++i) {
        basis[(i * done) + s] = product * values[i];
        index[(i * done) + s] = static_cast<Index>(offset + support.offsets[i]);
      }
    }
    done *= Degree + 1;
  }
}

}  // namespace isobatch::ops

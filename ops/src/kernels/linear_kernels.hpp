#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"

namespace isobatch::ops {

/// Element (i, j) of a matrix is `data[i * row_step + j * column_step]`.
template <typename T>
struct Strided {
  const T* data;
  std::int64_t row_step;
  std::int64_t column_step;
};

/// `out = left * right + start`, where `left` is [rows, depth] and `out` is [rows, columns].
template <typename T>
struct PanelProduct {
  Strided<T> left;
  /// `right`, as `pack` leaves it.
  const T* panels;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  T* out;
  /// Null, `out` itself, or with a step of 0 a bias.
  const T* start = nullptr;
  std::int64_t start_step = 0;
  bool relu = false;
  /// Null, or arrays of `upcoming_size` values that are fetched meanwhile, for the next step.
  const T* upcoming = nullptr;
  const T* also_upcoming = nullptr;
  std::int64_t upcoming_size = 0;
};

/// Products of matrices with few columns. Eigen's pack both sides and end with a pass of their own,
/// which costs too much at these sizes.
template <typename T>
struct LinearKernels {
  template <Isa>
  static LinearKernels compiled_for();
  static constexpr bool kBoundByArithmetic = true;

  /// The columns of a panel.
  std::int64_t panel_width;
  /// Copies [depth, columns] into panels of [depth, panel_width], filling up with zeros.
  void (*pack)(Strided<T> right, std::int64_t depth, std::int64_t columns, T* panels);
  void (*multiply)(const PanelProduct<T>& product);
  /// Adds the rows of a gradient to `sums`, and copies them to `out` unless that is null. With the
  /// `result` of a ReLU, the gradient is that before it.
  void (*sum_gradient)(const T* grad, const T* result, std::int64_t rows, std::int64_t columns,
                       T* out, std::int64_t out_step, T* sums);
  /// The sum of `count` arrays of `size` values, which lie `step` apart.
  void (*add_up)(const T* arrays, std::int64_t count, std::int64_t step, std::int64_t size, T* out);
};

}  // namespace isobatch::ops

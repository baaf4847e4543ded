#pragma once

#include <optional>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

struct Normalization {
  /// [rows], bool: the rows that count.
  ArrayView mask;
  /// Each [channels].
  std::optional<ArrayView> weight = std::nullopt;
  std::optional<ArrayView> bias = std::nullopt;
  double eps = 1e-5;
};

struct Normalized {
  /// As `x`. Rows that do not count are 0, whatever they held.
  Array values;
  /// [2, channels], in at least float32: the mean and the unbiased variance, or 0 for too few rows.
  Array moments;
};

/// Batch normalisation of [rows, channels]: `(x - mean) / sqrt(variance + eps) * weight + bias`.
[[nodiscard]] Normalized normalize(const ArrayView& x, const Normalization& normalization);

struct NormalizeGradients {
  Array x;
  std::optional<Array> weight;
  std::optional<Array> bias;
};

[[nodiscard]] NormalizeGradients normalize_backward(const ArrayView& grad, const ArrayView& x,
                                                    const Normalization& normalization);

}  // namespace isobatch::ops

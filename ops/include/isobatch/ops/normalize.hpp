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
  /// Whether a ReLU follows.
  bool relu = false;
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
/// The same for a normalisation that may end in a ReLU, whose `result` it then needs.
[[nodiscard]] NormalizeGradients normalize_relu_backward(const ArrayView& grad,
                                                         const std::optional<ArrayView>& result,
                                                         const ArrayView& x,
                                                         const Normalization& normalization);

/// Arrays that are written in place. They must be row-major.
struct RunningMoments {
  /// Each [channels], in the dtype of the moments.
  ArrayView mean;
  ArrayView variance;
  /// One int64.
  ArrayView batches;
};

/// Moves them towards the moments of a batch, unless fewer than two of its rows count. Without a
/// `momentum`, they become the average over all batches.
void track_moments(const ArrayView& moments, const ArrayView& mask, const RunningMoments& running,
                   std::optional<double> momentum);

/// Each array is [channels].
struct Standardization {
  ArrayView mean;
  ArrayView variance;
  std::optional<ArrayView> weight = std::nullopt;
  std::optional<ArrayView> bias = std::nullopt;
  double eps = 1e-5;
  bool relu = false;
};

/// Batch normalisation of all rows by given moments, as in inference.
[[nodiscard]] Array standardize(const ArrayView& x, const Standardization& standardization);

}  // namespace isobatch::ops

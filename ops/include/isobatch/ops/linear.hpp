#pragma once

#include <optional>
#include <vector>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// `x * transpose(weight)`, where `x` is [rows, inputs] and `weight` is [outputs, inputs].
struct LinearTerm {
  ArrayView x;
  ArrayView weight;
  /// Which gradients the backward pass makes. It reads `x` only for that of `weight`, and the
  /// other way round.
  bool wants_x = true;
  bool wants_weight = true;
};

struct Linear {
  /// At least one.
  std::vector<LinearTerm> terms;
  /// [outputs].
  std::optional<ArrayView> bias = std::nullopt;
  bool relu = false;
};

/// A dense layer: the sum of its terms and its bias, and then its ReLU. It is made for many rows
/// and up to some hundreds of channels.
[[nodiscard]] Array linear(const Linear& layer);

struct LinearGradients {
  /// One for each term.
  std::vector<std::optional<Array>> x;
  std::vector<std::optional<Array>> weight;
  std::optional<Array> bias;
};

/// Only a layer with a ReLU needs its `result`.
[[nodiscard]] LinearGradients linear_backward(const ArrayView& grad,
                                              const std::optional<ArrayView>& result,
                                              const Linear& layer);

}  // namespace isobatch::ops

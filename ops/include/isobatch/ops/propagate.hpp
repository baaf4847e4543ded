#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// What divides a message: nothing, its target's degree, or the roots of both its ends' degrees.
/// A degree counts the edges that lead to a node.
enum class DegreeScaling : std::uint8_t { Sum, Mean, Symmetric };

/// For "sum", "mean" or "symmetric".
[[nodiscard]] DegreeScaling degree_scaling_named(std::string_view name);

struct Propagation {
  Edges edges;
  DegreeScaling scaling = DegreeScaling::Sum;
  /// Whether the graph's own loops give way to one for each node. Edges then take no attributes or
  /// weights.
  bool loops = false;
  /// [1]. Adds `1 + eps` times a node's own row to its sum, as GIN does.
  std::optional<ArrayView> eps = std::nullopt;
  /// [edges, channels]. A message is then `relu(x[source] + edge_attr)`, as in GINE.
  std::optional<ArrayView> edge_attr = std::nullopt;
  /// [edges]: a factor for each message. It has no gradient.
  std::optional<ArrayView> edge_weight = std::nullopt;
};

struct Propagated {
  Array values;
  /// With `edge_attr`, a bit for each channel of each edge, set where the ReLU let it pass: int16
  /// [edges, channels / 16, rounded up]. Otherwise it has no rows.
  Array gates;
};

/// The sum of the messages `x[source]` at each target, as the common convolutions take it.
[[nodiscard]] Propagated propagate(const ArrayView& x, const Propagation& propagation);

struct PropagateWanted {
  bool eps = true;
  bool edge_attr = true;
};

struct PropagateGradients {
  Array x;
  std::optional<Array> eps;
  std::optional<Array> edge_attr;
};

/// It reads the values of `x` only for the gradient of `eps`, and never those of `edge_attr`.
[[nodiscard]] PropagateGradients propagate_backward(const ArrayView& grad, const ArrayView& gates,
                                                    const ArrayView& x,
                                                    const Propagation& propagation,
                                                    PropagateWanted wanted = {});

}  // namespace isobatch::ops

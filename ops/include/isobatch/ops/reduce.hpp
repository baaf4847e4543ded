#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "isobatch/ops/segments.hpp"

namespace isobatch::ops {

/// An empty segment gives 0, or 1 for `Product`, which only `segment_reduce` takes. `Min` and `Max`
/// pass NaN on, and split a gradient evenly among ties.
enum class Reduction : std::uint8_t { Sum, Mean, Min, Max, Product };

/// "sum", "mean", "min" or "max".
[[nodiscard]] Reduction reduction_named(std::string_view name);

/// [rows, channels] to [segments, channels].
[[nodiscard]] Array segment_reduce(const ArrayView& x, const Segments& segments,
                                   Reduction reduction);
/// For `Sum` and `Mean`, the values of `x` are not read.
[[nodiscard]] Array segment_reduce_backward(const ArrayView& grad, const ArrayView& x,
                                            const Segments& segments, Reduction reduction);

/// [segments, channels] as int64: the first row that holds each segment's `Min` or `Max`, which is
/// its first NaN if it has one. An empty segment gives the number of rows.
[[nodiscard]] Array segment_arg_extreme(const ArrayView& x, const Segments& segments,
                                        Reduction reduction);

/// Reduces `weight[e] * x[source[e]]` by target, and stores none of these messages:
/// [sources, channels] to [targets, channels].
[[nodiscard]] Array gather_reduce(const ArrayView& x, const Edges& edges,
                                  const std::optional<ArrayView>& weight, Reduction reduction);

struct GatherWanted {
  bool x = true;
  bool weight = true;
};

struct GatherGradients {
  std::optional<Array> x;
  std::optional<Array> weight;
};

/// For `Sum` and `Mean`, the values of `x` are read only for the weight's gradient.
[[nodiscard]] GatherGradients gather_reduce_backward(const ArrayView& grad, const ArrayView& x,
                                                     const Edges& edges,
                                                     const std::optional<ArrayView>& weight,
                                                     Reduction reduction, GatherWanted wanted = {});

}  // namespace isobatch::ops

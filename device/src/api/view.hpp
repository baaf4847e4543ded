#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "blocks.hpp"
#include "poplar/Type.hpp"

namespace poplar::detail {

/// The most elements of a tensor, so that a block's figures fit 32 bits.
inline constexpr std::size_t kMostElements = UINT32_MAX;

/// Elements in a row: those of a variable, or those of other views, joined.
struct Source;

struct Axis {
  std::size_t size;
  std::size_t stride;
};

/// What a `Tensor` is: strides over a source.
struct View {
  std::shared_ptr<const Source> source;
  std::uint32_t graph = 0;
  Type type;
  std::size_t offset = 0;
  std::vector<Axis> axes;

  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::vector<std::size_t> shape() const;
};

/// The product of the extents. Throws if it is more than `kMostElements`.
[[nodiscard]] std::size_t checked_volume(std::span<const std::size_t> shape);

[[nodiscard]] View view_of_variable(std::uint32_t graph, std::uint32_t variable, bool is_constant,
                                    Type type, std::span<const std::size_t> shape);
/// The shape must have the view's size.
[[nodiscard]] View reshaped(const View& view, std::span<const std::size_t> shape);
/// The parts must agree in everything but their extent in `dimension`.
[[nodiscard]] View joined(std::span<const View* const> parts, unsigned dimension);

/// Appends the view's elements, in order. Returns whether one of them is a constant's.
bool append_blocks(const View& view, Blocks& out);
[[nodiscard]] Blocks blocks_of(const View& view);

}  // namespace poplar::detail

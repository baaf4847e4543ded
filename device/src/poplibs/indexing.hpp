#pragma once

#include <array>
#include <stdexcept>

#include "grid.hpp"
#include "scan_kernels.hpp"

// Gather and scatter of a matrix's rows, by a vector of `UNSIGNED_INT`.
namespace isobatch::tiles {

/// What an index beyond the table does. By default it is skipped.
struct IndexRules {
  /// Whether `padding` is skipped whatever else is set.
  bool has_padding = false;
  unsigned padding = 0;
  /// Whether it fails the run.
  bool validates = false;
  /// Whether it stands for row 0.
  bool remaps = false;

  /// As one plain field of a vertex.
  [[nodiscard]] std::uint64_t packed() const {
    return padding | (has_padding ? kPadding : 0) | (validates ? kValidates : 0) |
           (remaps ? kRemaps : 0);
  }
  static IndexRules unpacked(std::uint64_t bits) {
    return {(bits & kPadding) != 0, static_cast<unsigned>(bits), (bits & kValidates) != 0,
            (bits & kRemaps) != 0};
  }

  /// For an index of at least `rows`: whether it stands for row 0.
  [[nodiscard]] bool is_remapped(unsigned index, unsigned rows) const {
    if (has_padding && index == padding) return false;
    if (validates) {
      const auto value = static_cast<int>(index);
      fail<std::out_of_range>("the index ", value, value < 0 ? " is negative, and so" : " is",
                              " not in [0, ", rows, ')');
    }
    return remaps;
  }

 private:
  static constexpr std::uint64_t kPadding = std::uint64_t{1} << 32;
  static constexpr std::uint64_t kValidates = kPadding << 1;
  static constexpr std::uint64_t kRemaps = kPadding << 2;
};

/// [indices, columns]. A skipped index gives the bits `fill`.
[[nodiscard]] Tensor gather_rows(Graph& graph, const Tensor& table, const Tensor& indices,
                                 IndexRules rules, std::uint64_t fill, double memory_proportion,
                                 Sequence& prog, const DebugContext& name);

enum class Combine : std::uint8_t { Add, Mean, Min, Max, Assign, Product };

struct Scatter {
  Combine combine = Combine::Add;
  /// Whether the table's values take part. If not, a row that no index names becomes 0, or for a
  /// product 1.
  bool keeps_table = false;
  /// If given, a scalar of the wide type that multiplies the sums.
  Tensor scale{};
  IndexRules rules{};
  double memory_proportion = kMemoryProportion;
};

void scatter_rows(Graph& graph, const Tensor& table, const Tensor& updates, const Tensor& indices,
                  const Scatter& scatter, Sequence& prog, const DebugContext& name);

/// A step that applies `rules` to indices into `rows` rows, for ops that do not do so themselves.
void validate_indices(Graph& graph, const Tensor& indices, std::size_t rows, IndexRules rules,
                      bool must_ascend, Sequence& prog, const DebugContext& name);

/// Calls `visit(position, index - first)` for the indices among the `count` from `first`, in order.
/// Most indices belong to other tiles, so whole groups are ruled out with vector comparisons.
template <typename Visit>
void for_each_hit(const In<unsigned>& indices, unsigned first, unsigned count, const Visit& visit) {
  const auto skip_misses =
      indices.size() < ScanKernels::kGroup ? nullptr : kernels<ScanKernels>().skip_misses;
  const unsigned* const begin = indices.begin();
  const unsigned* const end = indices.end();
  for (const unsigned* next = begin; next != end;) {
    if (skip_misses != nullptr) next = skip_misses(next, end, first, count);
    const unsigned* const stop = next + std::min<std::size_t>(end - next, ScanKernels::kGroup);
    for (; next != stop; ++next) {
      if (*next - first < count) visit(next - begin, *next - first);
    }
  }
}

/// Calls `body(width)`. For the types that floats are moved as, the width is a constant if it is
/// one of those that a whole chip cuts a matrix into.
template <typename T, typename Body>
void with_width(std::size_t width, const Body& body) {
  if constexpr (std::is_same_v<T, float> || std::is_same_v<T, unsigned>) {
    if (width == 2) return body(std::integral_constant<std::size_t, 2>());
    if (width == 4) return body(std::integral_constant<std::size_t, 4>());
    if (width == 8) return body(std::integral_constant<std::size_t, 8>());
  }
  return body(width);
}

}  // namespace isobatch::tiles

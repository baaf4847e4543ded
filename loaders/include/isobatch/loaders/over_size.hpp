#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace isobatch {

/// What happens to a graph or a batch that does not fit the budget.
enum class OverSizeStrategy : std::uint8_t { Error, Skip, TrimNodes, TrimEdges, TrimNodesAndEdges };

[[nodiscard]] constexpr bool trims_nodes(OverSizeStrategy strategy) {
  return strategy == OverSizeStrategy::TrimNodes || strategy == OverSizeStrategy::TrimNodesAndEdges;
}

[[nodiscard]] constexpr bool trims_edges(OverSizeStrategy strategy) {
  return strategy == OverSizeStrategy::TrimEdges || strategy == OverSizeStrategy::TrimNodesAndEdges;
}

[[nodiscard]] constexpr bool trims(OverSizeStrategy strategy) {
  return trims_nodes(strategy) || trims_edges(strategy);
}

/// A batch that is over budget in one dimension.
struct Excess {
  std::string_view dimension;
  std::span<const std::int64_t> ids;
  /// Of each graph in `ids`.
  std::span<const std::int64_t> sizes;
  std::int64_t capacity = 0;
  std::int64_t slots = 0;
};

/// How a message goes on after a size that is over the budget.
[[nodiscard]] std::string describe_excess(std::int64_t size, std::int64_t capacity,
                                          std::int64_t slots, OverSizeStrategy strategy);
/// Throws an `OverSizeError` that names the graphs, their size, the budget and the remedy.
[[noreturn]] void fail_over_size(const Excess& excess, OverSizeStrategy strategy);
/// The same for a batch of more than `max_graphs` graphs.
[[noreturn]] void fail_too_many_graphs(std::int64_t count, std::int64_t max_graphs);

}  // namespace isobatch

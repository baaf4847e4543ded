#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "isobatch/loaders/sampling/sample.hpp"

namespace isobatch {

/// Finds a node's first row in a growing sample, in memory that follows the sample's size: a hash
/// table, or an array over all nodes once that is not much larger.
class NodeMap {
 public:
  static constexpr std::int64_t kAbsent = -1;

  NodeMap(SampledNodes& nodes, std::int64_t num_nodes, bool disjoint)
      : nodes_(nodes), num_nodes_(num_nodes), disjoint_(disjoint) {}

  /// Makes room for `more` rows, and enters any rows that were appended from outside.
  void reserve(std::int64_t more) {
    constexpr std::int64_t kSlotsPerRow = 3;
    constexpr std::int64_t kArrayAdvantage = 8;
    const std::int64_t wanted = kSlotsPerRow * (nodes_.size() + more + 1);
    if (!is_array_ && wanted > std::ssize(rows_)) {
      const std::uint64_t slots = std::bit_ceil(static_cast<std::uint64_t>(wanted));
      is_array_ = !disjoint_ && num_nodes_ <= kArrayAdvantage * wanted;
      shift_ = std::countl_zero(slots) + 1;
      rows_.assign(is_array_ ? num_nodes_ : slots, kAbsent);
      entered_ = 0;
    }
    for (; entered_ < nodes_.size(); ++entered_) {
      std::int32_t& row =
          rows_[slot_of(nodes_.ids[entered_], disjoint_ ? nodes_.graphs[entered_] : 0)];
      if (row == kAbsent) row = static_cast<std::int32_t>(entered_);
    }
  }

  /// Needs an earlier `reserve`.
  [[nodiscard]] std::int64_t find(std::int64_t id, std::int64_t graph) const {
    return rows_[slot_of(id, graph)];
  }

  /// Replaces each id by its row, and appends the nodes that are new. If disjoint, an id belongs to
  /// the graph `graph_of(position)`.
  template <typename GraphOf>
  void number(std::span<std::int64_t> ids, const GraphOf& graph_of) {
    reserve(std::ssize(ids));
    if (is_array_) {
      number_by_array(ids);
    } else {
      number_by_hash(ids, graph_of);
    }
    entered_ = nodes_.size();
  }

 private:
  static constexpr std::size_t kLookAhead = 16;

  [[nodiscard]] std::size_t hash(std::int64_t id, std::int64_t graph) const {
    const std::uint64_t key = (static_cast<std::uint64_t>(graph) << 32U) | id;
    return (key * 0x9e3779b97f4a7c15) >> shift_;
  }

  [[nodiscard]] std::size_t slot_of(std::int64_t id, std::int64_t graph) const {
    if (is_array_) return id;
    for (std::size_t slot = hash(id, graph);; slot = (slot + 1) & (rows_.size() - 1)) {
      const std::int64_t row = rows_[slot];
      if (row == kAbsent) return slot;
      if (nodes_.ids[row] == id && (!disjoint_ || nodes_.graphs[row] == graph)) return slot;
    }
  }

  // Whether a node is new cannot be predicted, so nothing branches on it.
  void number_by_array(std::span<std::int64_t> ids) {
    std::int64_t count = nodes_.size();
    nodes_.ids.resize(count + std::min(std::ssize(ids), num_nodes_) + 1);
    std::int64_t* const found = nodes_.ids.data();
    std::int32_t* const rows = rows_.data();
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (i + kLookAhead < ids.size()) __builtin_prefetch(rows + ids[i + kLookAhead]);
      const std::int64_t id = found[count] = ids[i];
      const std::int64_t known = rows[id];
      const auto is_new = static_cast<std::int64_t>(known == kAbsent);
      ids[i] = known + ((count + 1) & -is_new);
      rows[id] = static_cast<std::int32_t>(ids[i]);
      count += is_new;
    }
    nodes_.ids.resize(count);
  }

  template <typename GraphOf>
  void number_by_hash(std::span<std::int64_t> ids, const GraphOf& graph_of) {
    const auto graph_at = [&](std::size_t i) { return disjoint_ ? graph_of(i) : 0; };
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const std::size_t later = std::min(i + kLookAhead, ids.size() - 1);
      __builtin_prefetch(&rows_[hash(ids[later], graph_at(later))]);
      const std::int64_t graph = graph_at(i);
      std::int32_t& row = rows_[slot_of(ids[i], graph)];
      if (row == kAbsent) {
        row = static_cast<std::int32_t>(nodes_.size());
        nodes_.ids.push_back(ids[i]);
        if (disjoint_) nodes_.graphs.push_back(graph);
      }
      ids[i] = row;
    }
  }

  SampledNodes& nodes_;
  std::int64_t num_nodes_;
  bool disjoint_;
  bool is_array_ = false;
  int shift_ = 0;
  std::int64_t entered_ = 0;
  std::vector<std::int32_t> rows_;
};

}  // namespace isobatch

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "isobatch/core/options.hpp"
#include "isobatch/core/table.hpp"

namespace isobatch {

/// Where each graph slot of one batch begins, in every dimension.
class BatchLayout {
 public:
  /// Places the real graphs. Until `pad` is called, the slots after them are empty.
  BatchLayout(const GraphTable& table, std::span<const std::int64_t> graphs,
              std::int64_t num_slots);

  /// Shares the spare rows among the spare slots. The real graphs must fit the budget.
  void pad(const Schema& schema, const Budget& budget);

  [[nodiscard]] std::int64_t num_real() const { return num_real_; }
  [[nodiscard]] std::int64_t num_slots() const { return num_slots_; }
  /// `num_slots() + 1` entries.
  [[nodiscard]] const std::int64_t* starts(int dimension) const {
    return starts_.data() + (dimension * (num_slots_ + 1));
  }
  [[nodiscard]] std::int64_t real_rows(int dimension) const { return starts(dimension)[num_real_]; }
  [[nodiscard]] std::int64_t rows(int dimension) const { return starts(dimension)[num_slots_]; }
  [[nodiscard]] std::int64_t spare_rows(int dimension) const {
    return rows(dimension) - real_rows(dimension);
  }

  /// The spare rows that one padding index may choose from come in groups of this many.
  [[nodiscard]] std::int64_t group(const Dimension& dimension) const {
    return in_pairs_ && dimension.kind == DimensionKind::Nodes ? 2 : 1;
  }

 private:
  [[nodiscard]] std::span<std::int64_t> spare_starts(int dimension);
  void split_evenly(int dimension, std::int64_t spare, std::int64_t group);
  void follow(int dimension, int anchor, std::int64_t group);

  std::int64_t num_real_;
  std::int64_t num_slots_;
  bool in_pairs_ = false;
  std::vector<std::int64_t> starts_;
};

}  // namespace isobatch

#pragma once

#include <cstdint>
#include <string_view>

#include "check.hpp"
#include "isobatch/ops/segments.hpp"
#include "kernels/reduce_kernels.hpp"
#include "operands.hpp"

namespace isobatch::ops {

/// Whether the values, which must lie in [0, limit), are in ascending order.
bool check_range(const Check& check, std::string_view name, const std::int64_t* values,
                 std::int64_t count, std::int64_t limit);

/// Checked segments. Whichever of their two forms was not given is made on first use, so ask for
/// it before a parallel loop.
class Partition {
 public:
  Partition(const Check& check, const Segments& segments, std::int64_t rows,
            std::string_view index_name = "index");

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] bool is_ptr() const { return is_ptr_; }
  [[nodiscard]] bool is_sorted() const { return is_sorted_; }
  /// False if a `ptr` leaves rows out.
  [[nodiscard]] bool covers_all_rows() const;
  /// Each row's segment, or -1.
  [[nodiscard]] const std::int64_t* index();
  /// Each segment's rows, in ascending order.
  [[nodiscard]] Runs runs();
  /// `runs().offsets`, for less work.
  [[nodiscard]] const std::int64_t* offsets();

 private:
  std::int64_t rows_;
  std::int64_t count_;
  bool is_ptr_;
  bool is_sorted_ = true;
  Input<std::int64_t> given_;
  Scratch<std::int64_t> other_form_;
  Scratch<std::int64_t> order_;
};

/// Checks `x` as [rows, channels], its segments, and the size of one row for each of those.
Partition checked_segments(const Check& check, const ArrayView& x, const Segments& segments);

/// Checked edges.
struct Incidence {
  Incidence(const Check& check, const Edges& edges, std::int64_t num_sources);

  Partition by_source;
  Partition by_target;
};

[[nodiscard]] inline Runs slice(Runs runs, std::int64_t begin, std::int64_t end) {
  return {runs.offsets + begin, end - begin, runs.order};
}

[[nodiscard]] inline std::int64_t size_of(Runs runs, std::int64_t run) {
  return runs.offsets[run + 1] - runs.offsets[run];
}

[[nodiscard]] inline std::int64_t member_at(Runs runs, std::int64_t position) {
  return runs.order != nullptr ? runs.order[position] : position;
}

}  // namespace isobatch::ops

#include "partition.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/index_kernels.hpp"

namespace isobatch::ops {
namespace {

std::int64_t length_of(const Check& check, std::string_view name, const ArrayView& indices) {
  check.indices(name, indices, {kAny});
  return indices.shape.front();
}

}  // namespace

bool check_range(const Check& check, std::string_view name, const std::int64_t* values,
                 std::int64_t count, std::int64_t limit) {
  if (count == 0) return true;
  const IndexScan scan = kernels<IndexKernels>().scan(values, count, limit);
  if (!scan.is_in_range) {
    const auto* bad =
        std::find_if(values, values + count, [=](std::int64_t v) { return v < 0 || v >= limit; });
    check.fail<std::out_of_range>(name, " holds ", *bad, " at position ", bad - values,
                                  ", which is outside [0, ", limit, ")");
  }
  return scan.ascends;
}

Partition::Partition(const Check& check, const Segments& segments, std::int64_t rows,
                     std::string_view index_name)
    : rows_(rows), count_(segments.count), is_ptr_(segments.is_ptr) {
  if (is_ptr_) {
    count_ = length_of(check, "ptr", segments.values) - 1;
    check.at_least("the length of ptr", count_ + 1, 1);
    given_ = Input<std::int64_t>(segments.values);
    if (check_range(check, "ptr", given_.data(), count_ + 1, rows + 1)) return;
    const auto* drop = std::is_sorted_until(given_.data(), given_.data() + count_ + 1);
    check.fail("ptr must not decrease, but ", *drop, " follows ", drop[-1], " at position ",
               drop - given_.data());
  }
  check.indices(index_name, segments.values, {rows});
  check.at_least("the number of result rows", count_, 0);
  check.fits({count_}, DType::Int64);
  given_ = Input<std::int64_t>(segments.values);
  is_sorted_ = check_range(check, index_name, given_.data(), rows, count_);
}

bool Partition::covers_all_rows() const {
  return !is_ptr_ || (given_[0] == 0 && given_[count_] == rows_);
}

const std::int64_t* Partition::index() {
  if (!is_ptr_) return given_.data();
  if (other_form_.data() == nullptr) {
    other_form_ = Scratch<std::int64_t>(rows_);
    std::int64_t* const index = other_form_.data();
    std::fill(index, index + given_[0], -1);
    for (std::int64_t s = 0; s < count_; ++s)
      std::fill(index + given_[s], index + given_[s + 1], s);
    std::fill(index + given_[count_], index + rows_, -1);
  }
  return other_form_.data();
}

const std::int64_t* Partition::offsets() {
  if (is_ptr_) return given_.data();
  if (other_form_.data() != nullptr) return other_form_.data();
  other_form_ = Scratch<std::int64_t>(count_ + 1);
  std::int64_t* const offsets = other_form_.data();
  const std::int64_t* const index = given_.data();
  const std::int64_t rows = rows_;
  std::fill_n(offsets, count_ + 1, 0);
  if (is_sorted_) {
    for (std::int64_t i = 0; i < rows; ++i) offsets[index[i] + 1] = i + 1;
    std::partial_sum(offsets, offsets + count_ + 1, offsets, std::ranges::max);
  } else {
    for (std::int64_t i = 0; i < rows; ++i) ++offsets[index[i] + 1];
    std::partial_sum(offsets, offsets + count_ + 1, offsets);
  }
  return offsets;
}

Runs Partition::runs() {
  const std::int64_t* const starts = offsets();
  if (!is_sorted_ && order_.data() == nullptr) {
    order_ = Scratch<std::int64_t>(rows_);
    const Scratch<std::int64_t> cursors(count_);
    std::int64_t* const next = cursors.data();
    std::int64_t* const order = order_.data();
    const std::int64_t* const index = given_.data();
    std::copy_n(starts, count_, next);
    for (std::int64_t i = 0, rows = rows_; i < rows; ++i) order[next[index[i]]++] = i;
  }
  return {starts, count_, order_.data()};
}

Partition checked_segments(const Check& check, const ArrayView& x, const Segments& segments) {
  check.values("x", x, {kAny, kAny});
  Partition partition(check, segments, x.shape[0]);
  check.fits({partition.count(), x.shape[1]}, x.dtype);
  return partition;
}

Incidence::Incidence(const Check& check, const Edges& edges, std::int64_t num_sources)
    : by_source(check, Segments::by_index(edges.source, num_sources),
                length_of(check, "the edges' source index", edges.source),
                "the edges' source index"),
      by_target(check, Segments::by_index(edges.target, edges.num_targets), by_source.rows(),
                "the edges' target index") {}

}  // namespace isobatch::ops

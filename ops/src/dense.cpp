#include "isobatch/ops/dense.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "rows.hpp"
#include "smallest.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// Ranking a row costs about this much.
constexpr std::int64_t kRankCost = 64;

/// Picks each segment's first rows.
class InOrder {
 public:
  InOrder(Runs runs, std::int64_t slots) : runs_(runs), slots_(slots) {}

  /// Calls `place(slot, row)` for each of the segment's picked rows, and returns their number.
  template <typename Place>
  std::int64_t operator()(std::int64_t segment, const Place& place) const {
    const std::int64_t count = std::min(size_of(runs_, segment), slots_);
    for (std::int64_t i = 0; i < count; ++i) place(i, member_at(runs_, runs_.offsets[segment] + i));
    return count;
  }

 private:
  Runs runs_;
  std::int64_t slots_;
};

/// Picks each segment's rows with the largest keys. Each task works on a copy.
template <typename T>
class ByKey {
 public:
  ByKey(Runs runs, std::int64_t slots, const T* keys) : runs_(runs), slots_(slots), keys_(keys) {}

  template <typename Place>
  std::int64_t operator()(std::int64_t segment, const Place& place) {
    const std::int64_t begin = runs_.offsets[segment];
    const std::int64_t size = size_of(runs_, segment);
    smallest_.reset(size);
    for (std::int64_t i = 0; i < size; ++i) {
      const double key = keys_[member_at(runs_, begin + i)];
      smallest_.keys()[i] = std::isnan(key) ? -std::numeric_limits<double>::infinity() : -key;
      smallest_.ties()[i] = static_cast<double>(std::isnan(key) ? i - size : i);
    }
    std::int64_t slot = 0;
    for (const std::int64_t i : smallest_.pick(slots_)) place(slot++, member_at(runs_, begin + i));
    return slot;
  }

 private:
  Runs runs_;
  std::int64_t slots_;
  const T* keys_;
  Smallest smallest_;
};

template <typename Body>
Array with_sort_keys(const ArrayView& x, Runs runs, std::int64_t k, const Body& body) {
  ArrayView last_channel = x;
  last_channel.shape[1] = 1;
  if (x.shape[0] > 0) {
    last_channel.data = static_cast<const std::byte*>(x.data) +
                        ((x.shape[1] - 1) * x.strides[1] * item_size(x.dtype));
  }
  return with_precision(x.dtype, [&]<typename T>(T) {
    return body(ByKey<T>(runs, k, Input<T>(last_channel).data()));
  });
}

template <typename Picker>
Array place_rows(const ArrayView& x, Runs runs, std::int64_t slots, const Picker& picker,
                 const ElementBytes& fill) {
  const RawInput input(x, x.dtype);
  const auto* const rows = static_cast<const std::byte*>(input.bytes());
  const std::int64_t size = item_size(x.dtype);
  const std::int64_t bytes = x.shape[1] * size;
  Array out = allocate(x.dtype, {runs.count, slots, x.shape[1]});
  const auto bounds = cut_by_cost(runs.count, kTaskCost, [&](std::int64_t s) {
    return (runs.offsets[s] * kRankCost) + (s * ((slots * x.shape[1]) + kRowCost));
  });
  parallel_for(std::ssize(bounds) - 1, [&](std::int64_t task) {
    Picker pick = picker;
    for (std::int64_t s = bounds[task]; s < bounds[task + 1]; ++s) {
      std::byte* const first = out.data.get() + (s * slots * bytes);
      const std::int64_t used = pick(s, [=](std::int64_t slot, std::int64_t row) {
        std::memcpy(first + (slot * bytes), rows + (row * bytes), bytes);
      });
      fill_with(first + (used * bytes), (slots - used) * bytes, fill, size);
    }
  });
  return out;
}

template <typename Picker>
Array return_rows(const ArrayView& grad, const ArrayView& x, Runs runs, const Picker& picker) {
  const std::int64_t slots = grad.shape[1];
  const Scratch<std::int64_t> slot_of_row(x.shape[0]);
  std::fill_n(slot_of_row.data(), x.shape[0], -1);
  for_each_segment_range(runs.offsets, runs.count, kRankCost, [&](auto begin, auto end) {
    Picker pick = picker;
    for (std::int64_t s = begin; s < end; ++s) {
      pick(s, [&](std::int64_t slot, std::int64_t row) { slot_of_row[row] = (s * slots) + slot; });
    }
  });
  Array out = allocate(x.dtype, x.shape);
  take_rows(RawInput(grad, x.dtype).bytes(), x.shape[1] * item_size(x.dtype), slot_of_row.data(),
            x.shape[0], out.data.get());
  return out;
}

Partition checked(const Check& check, const ArrayView& x, const Segments& segments,
                  std::int64_t slots, std::string_view index_name) {
  Partition partition(check, segments, x.shape[0], index_name);
  check.fits({partition.count(), slots, x.shape[1]}, x.dtype);
  return partition;
}

Partition checked_sort(const Check& check, const ArrayView& x, const Segments& segments,
                       std::int64_t k) {
  check.values("x", x, {kAny, kAny});
  check.at_least("the number of channels", x.shape[1], 1);
  check.at_least("k", k, 0);
  return checked(check, x, segments, k, "index");
}

Partition checked_dense(const Check& check, const ArrayView& x, const Segments& segments,
                        std::int64_t slots) {
  check.shape("x", x, {kAny, kAny});
  check.at_least("max_num_nodes", slots, 0);
  return checked(check, x, segments, slots, "batch");
}

}  // namespace

Array sort_pool(const ArrayView& x, const Segments& segments, std::int64_t k) {
  Partition partition = checked_sort(Check("sort_pool"), x, segments, k);
  const Runs runs = partition.runs();
  return with_sort_keys(x, runs, k,
                        [&](const auto& pick) { return place_rows(x, runs, k, pick, {}); });
}

Array sort_pool_backward(const ArrayView& grad, const ArrayView& x, const Segments& segments,
                         std::int64_t k) {
  const Check check("sort_pool_backward");
  Partition partition = checked_sort(check, x, segments, k);
  check.values("grad", grad, {partition.count(), k, x.shape[1]});
  const Runs runs = partition.runs();
  return with_sort_keys(x, runs, k,
                        [&](const auto& pick) { return return_rows(grad, x, runs, pick); });
}

DenseBatch dense_batch(const ArrayView& x, const Segments& segments, std::int64_t slots,
                       const Scalar& fill_value) {
  const Check check("dense_batch");
  Partition partition = checked_dense(check, x, segments, slots);
  const auto fill = encode(fill_value, x.dtype);
  if (!fill) check.fail(name_of(x.dtype), " cannot hold the fill_value ", to_string(fill_value));
  const Runs runs = partition.runs();
  Array mask = allocate(DType::Bool, {runs.count, slots});
  for (std::int64_t s = 0; s < runs.count; ++s) {
    const std::int64_t used = std::min(size_of(runs, s), slots);
    std::memset(mask.data.get() + (s * slots), 1, used);
    std::memset(mask.data.get() + (s * slots) + used, 0, slots - used);
  }
  return {place_rows(x, runs, slots, InOrder(runs, slots), *fill), std::move(mask)};
}

Array dense_batch_backward(const ArrayView& grad, const ArrayView& x, const Segments& segments,
                           std::int64_t slots) {
  const Check check("dense_batch_backward");
  Partition partition = checked_dense(check, x, segments, slots);
  const Shape shape{partition.count(), slots, x.shape[1]};
  // Complex rows are only copied.
  if (x.dtype >= DType::Complex64 && grad.dtype == x.dtype) {
    check.shape("grad", grad, shape);
  } else {
    check.values("x", x, {kAny, kAny});
    check.values("grad", grad, shape);
  }
  return return_rows(grad, x, partition.runs(), InOrder(partition.runs(), slots));
}

}  // namespace isobatch::ops

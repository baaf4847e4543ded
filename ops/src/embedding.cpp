#include "isobatch/ops/embedding.hpp"

#include <algorithm>
#include <bit>

#include "kernels/reduce_kernels.hpp"
#include "partial_sums.hpp"

namespace isobatch::ops {
namespace {

// The gradients of these rows stay in the cache while they go to every table.
constexpr std::int64_t kBlockRows = 32;

/// The row of the stack for each entry of the index, laid out as the index or as its transpose.
Scratch<std::int64_t> checked_rows(const Check& check, const Lookups& lookups, bool by_table) {
  const auto tables = std::ssize(lookups.sizes);
  check.values("tables", lookups.tables, {kAny, kAny});
  check.indices("index", lookups.index, {kAny, tables});
  const std::int64_t count = lookups.index.shape[0];
  check.fits({count, lookups.tables.shape[1]}, lookups.tables.dtype);
  const Input<std::int64_t> index(lookups.index);
  const std::int64_t step = by_table ? 1 : tables;
  const std::int64_t skip = by_table ? count : 1;
  Scratch<std::int64_t> rows(count * tables);
  std::int64_t start = 0;
  for (std::int64_t k = 0; k < tables; start += lookups.sizes[k++]) {
    const std::int64_t size = lookups.sizes[k];
    if (size < 0 || size > lookups.tables.shape[0] - start) {
      check.fail("the sizes do not fit the tables' ", lookups.tables.shape[0], " rows");
    }
    for (std::int64_t i = 0; i < count; ++i) {
      const std::int64_t own = index[(i * tables) + k];
      if (own < 0 || own >= size) {
        check.fail<std::out_of_range>("index out of range: row ", i, " holds ", own, " in column ",
                                      k, ", whose table has ", size, " rows");
      }
      rows[(i * step) + (k * skip)] = start + own;
    }
  }
  return rows;
}

}  // namespace

Array embedding_sum(const Lookups& lookups) {
  const auto rows = checked_rows(Check("embedding_sum"), lookups, false);
  const std::int64_t count = lookups.index.shape[0];
  const std::int64_t tables = lookups.index.shape[1];
  const std::int64_t channels = lookups.tables.shape[1];
  const Scratch<std::int64_t> offsets(count + 1);
  for (std::int64_t i = 0; i <= count; ++i) offsets[i] = i * tables;
  return with_precision(lookups.tables.dtype, [&]<typename T>(T) {
    const auto reduce = row_kernels<ReduceKernels<T>>(channels).reduce;
    const Input<T> stack(lookups.tables);
    Output<T> out({count, channels});
    for_each_range(count, tables * (channels + kRowCost), [&](auto begin, auto end) {
      reduce({stack.data(), channels, rows.data()}, {&offsets[begin], end - begin}, Reduction::Sum,
             out.data() + (begin * channels));
    });
    return out.finish(lookups.tables.dtype);
  });
}

Array embedding_sum_backward(const ArrayView& grad, const Lookups& lookups) {
  const Check check("embedding_sum_backward");
  const auto rows = checked_rows(check, lookups, true);
  const std::int64_t count = lookups.index.shape[0];
  const std::int64_t tables = lookups.index.shape[1];
  const std::int64_t channels = lookups.tables.shape[1];
  check.values("grad", grad, {count, channels});
  // Each task has a gradient of the whole stack, which it must have enough lookups to repay.
  const std::int64_t least = (8 * lookups.tables.shape[0]) + divide_up(kTaskCost, channels + 1);
  const auto tasks = static_cast<std::int64_t>(
      std::bit_floor<std::uint64_t>(std::clamp<std::int64_t>(count * tables / least, 1, 64)));
  return with_precision(lookups.tables.dtype, [&]<typename T>(T) {
    const auto add_rows = row_kernels<ReduceKernels<T>>(channels).add_rows;
    const Input<T> given(grad);
    const PartialSums<T> sums(tasks, lookups.tables.shape);
    parallel_for(tasks, [&](std::int64_t task) {
      T* const part = sums.start(task);
      const std::int64_t end = count * (task + 1) / tasks;
      for (std::int64_t first = count * task / tasks; first < end; first += kBlockRows) {
        for (std::int64_t k = 0; k < tables; ++k) {
          add_rows(&given[first * channels], &rows[(k * count) + first],
                   std::min(kBlockRows, end - first), channels, part);
        }
      }
    });
    return sums.total(lookups.tables.dtype);
  });
}

}  // namespace isobatch::ops

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "counting_sort.hpp"
#include "isobatch/core/rounding.hpp"
#include "isobatch/ops/clusters.hpp"
#include "slots.hpp"

namespace isobatch::ops {
namespace {

/// Sorts rows by their values, and otherwise keeps their order: a radix sort, with about as many
/// digits as rows. Ids of nodes take one pass, and those of voxels seldom more than two.
void sort_by_value(const std::int64_t* values, std::int64_t count, Scratch<std::int64_t>& rows) {
  if (count == 0) return;
  std::int64_t least = values[rows[0]];
  std::int64_t greatest = least;
  for (std::int64_t i = 0; i < count; ++i) {
    least = std::min(least, values[rows[i]]);
    greatest = std::max(greatest, values[rows[i]]);
  }
  const auto above_least = [least](std::int64_t value) {
    return static_cast<std::uint64_t>(value) - static_cast<std::uint64_t>(least);
  };
  const auto width = [](std::uint64_t value) -> std::int64_t { return std::bit_width(value); };
  const std::int64_t bits = std::max<std::int64_t>(width(above_least(greatest)), 1);
  const std::int64_t step = divide_up(bits, divide_up(bits, width(count) + 1));
  const std::uint64_t digits = std::uint64_t{1} << step;
  Scratch<std::int64_t> sorted(count);
  for (std::int64_t shift = 0; shift < bits; shift += step) {
    counting_sort(
        count, [from = rows.data()](std::int64_t i) { return from[i]; },
        static_cast<std::int64_t>(digits),
        [=](std::int64_t row) { return (above_least(values[row]) >> shift) & (digits - 1); },
        sorted.data());
    std::swap(rows, sorted);
  }
}

}  // namespace

Clusters consecutive_clusters(const ArrayView& cluster, const std::optional<ArrayView>& mask,
                              std::optional<std::int64_t> slots) {
  const Check check("consecutive_clusters");
  check.indices("cluster", cluster, {kAny});
  const std::int64_t nodes = cluster.shape[0];
  const RowMask counts(check, "mask", mask, nodes);
  const Input<std::int64_t> values(cluster);
  Scratch<std::int64_t> rows(nodes);
  std::int64_t count = 0;
  for (std::int64_t node = 0; node < nodes; ++node) {
    rows[count] = node;
    count += counts[node] ? 1 : 0;
  }
  sort_by_value(values.data(), count, rows);

  Output<std::int64_t> index({nodes});
  const Scratch<std::int64_t> last(count);
  std::int64_t number = -1;
  for (std::int64_t i = 0; i < count; ++i) {
    number += i == 0 || values[rows[i]] != values[rows[i - 1]] ? 1 : 0;
    index.data()[rows[i]] = number;
    last[number] = rows[i];
  }
  const Slots clusters(check, "clusters", number + 1, slots);
  for (std::int64_t node = 0; count < nodes && node < nodes; ++node) {
    if (!counts[node]) index.data()[node] = clusters.length();
  }
  Output<std::int64_t> last_node({clusters.length()});
  std::copy_n(last.data(), number + 1, last_node.data());
  clusters.fill_with_last(nodes, last_node.data());
  return {index.finish(), last_node.finish(), clusters.mask()};
}

}  // namespace isobatch::ops

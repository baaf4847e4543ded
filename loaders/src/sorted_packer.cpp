#include "sorted_packer.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

namespace isobatch {
namespace {

constexpr std::int64_t kBuckets = 2048;
// The graphs that may fail to fit before a batch is closed.
constexpr int kMisses = 48;

class SortedPacker {
 public:
  SortedPacker(std::span<const std::int64_t> rows, std::span<const std::int64_t> capacity)
      : capacity_(capacity),
        width_(1 + std::ssize(capacity)),
        count_(std::ssize(rows) / width_),
        sorted_(rows.size()),
        bucket_starts_(kBuckets + 2),
        next_(count_ + 1) {
    for (std::int64_t i = 0; i < count_; ++i)
      ++bucket_starts_[bucket_of(&rows[(i * width_) + 1]) + 1];
    std::partial_sum(bucket_starts_.begin(), bucket_starts_.end(), bucket_starts_.begin());
    std::vector<std::int64_t> ends = bucket_starts_;
    for (std::int64_t i = 0; i < count_; ++i) {
      const std::int64_t* row = &rows[i * width_];
      std::copy_n(row, width_, &sorted_[ends[bucket_of(row + 1)]++ * width_]);
    }
    std::iota(next_.begin(), next_.end(), 0);
  }

  void run(std::int64_t max_graphs, Plan& plan) {
    std::vector<std::int64_t> free;
    while (unpacked_from(0) < count_) {
      free.assign(capacity_.begin(), capacity_.end());
      std::int64_t at = unpacked_from(0);
      for (std::int64_t added = 0, misses = 0;
           at < count_ && added < max_graphs && misses < kMisses;) {
        const std::int64_t* row = &sorted_[at * width_];
        if (std::equal(free.begin(), free.end(), row + 1, std::greater_equal{})) {
          std::ranges::transform(free, std::span(row + 1, free.size()), free.begin(), std::minus{});
          plan.graphs.push_back(row[0]);
          next_[at] = at + 1;
          ++added;
          at = unpacked_from(bucket_starts_[bucket_of(free.data())]);
        } else {
          // Neighbours are likely to miss as well, so the second miss in a bucket leaves it.
          at = unpacked_from(++misses % 2 == 1 ? at + 1 : bucket_starts_[bucket_of(row + 1) + 1]);
        }
      }
      plan.close_batch();
    }
  }

 private:
  // By the mean share of the capacity, largest first.
  [[nodiscard]] std::int64_t bucket_of(const std::int64_t* sizes) const {
    double share = 0;
    for (std::size_t d = 0; d < capacity_.size(); ++d) {
      share += static_cast<double>(sizes[d]) / static_cast<double>(capacity_[d]);
    }
    return kBuckets -
           static_cast<std::int64_t>(share * kBuckets / static_cast<double>(capacity_.size()));
  }

  // Packed graphs point onwards, and paths through them are shortened as they are followed.
  std::int64_t unpacked_from(std::int64_t at) {
    while (next_[at] != at) {
      next_[at] = next_[next_[at]];
      at = next_[at];
    }
    return at;
  }

  std::span<const std::int64_t> capacity_;
  std::int64_t width_;
  std::int64_t count_;
  std::vector<std::int64_t> sorted_;
  std::vector<std::int64_t> bucket_starts_;
  std::vector<std::int64_t> next_;
};

}  // namespace

void pack_largest_first(std::span<const std::int64_t> rows, std::span<const std::int64_t> capacity,
                        std::int64_t max_graphs, Plan& plan) {
  SortedPacker(rows, capacity).run(max_graphs, plan);
}

}  // namespace isobatch

#include "isobatch/loaders/over_size.hpp"

#include <algorithm>
#include <numeric>

#include "isobatch/core/error.hpp"

namespace isobatch {
namespace {

std::string describe_graphs(const Excess& excess, std::int64_t total) {
  const auto largest = std::ranges::max_element(excess.sizes) - excess.sizes.begin();
  const std::string culprit =
      message("graph ", excess.ids[largest], " has ", excess.sizes[largest]);
  if (excess.ids.size() == 1) return message(culprit, " ", excess.dimension);
  return message("a batch of ", excess.ids.size(), " graphs has ", total, " ", excess.dimension,
                 " (", culprit, " of them)");
}

}  // namespace

std::string describe_excess(std::int64_t size, std::int64_t capacity, std::int64_t slots,
                            OverSizeStrategy strategy) {
  const std::int64_t spare = slots - capacity;
  const char* verb = spare > 1 ? " are" : " is";
  return message(", but the budget is ", slots,
                 spare > 0 ? message(", of which ", spare, verb, " kept for padding") : "",
                 trims(strategy) ? ", and the over-size strategy cannot trim that far" : "",
                 ". Give FixedSizeOptions a budget of at least ", size + spare);
}

void fail_over_size(const Excess& excess, OverSizeStrategy strategy) {
  const auto total = std::reduce(excess.sizes.begin(), excess.sizes.end());
  const char* remedy = ", or choose another OverSizeStrategy, such as Skip";
  if (std::ranges::max(excess.sizes) <= excess.capacity) {
    remedy = ", or pack the graphs, with FixedSizeStrategy.TightPack";
  } else if (strategy == OverSizeStrategy::Skip) {
    remedy = ", or collate the batches of a plan, which is what skips graphs";
  }
  fail<OverSizeError>(describe_graphs(excess, total),
                      describe_excess(total, excess.capacity, excess.slots, strategy), remedy);
}

void fail_too_many_graphs(std::int64_t count, std::int64_t max_graphs) {
  fail<OverSizeError>("a batch has ", count, " graphs, but the budget is ", max_graphs + 1,
                      ", of which 1 is kept for padding. Raise num_graphs to at least ", count + 1);
}

}  // namespace isobatch

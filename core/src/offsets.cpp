#include "isobatch/core/offsets.hpp"

#include <algorithm>
#include <utility>

#include "isobatch/core/error.hpp"

namespace isobatch {

Offsets Offsets::from_sizes(std::span<const std::int64_t> sizes) {
  auto bounds = std::make_shared<std::vector<std::int64_t>>(sizes.size() + 1);
  std::int64_t total = 0;
  for (std::size_t graph = 0; graph < sizes.size(); ++graph) {
    if (sizes[graph] < 0 || sizes[graph] > kMaxRows - total) {
      fail<InvalidGraphError>("graph ", graph, " has the size ", sizes[graph],
                              "; sizes must be at least 0 and add up to at most 2^48");
    }
    (*bounds)[graph + 1] = total += sizes[graph];
  }
  Offsets offsets;
  offsets.bounds_ = bounds->data();
  offsets.num_graphs_ = std::ssize(sizes);
  offsets.owner_ = std::move(bounds);
  return offsets;
}

Offsets Offsets::uniform(std::int64_t num_graphs, std::int64_t size) {
  if (num_graphs < 0 || size < 0 || (size > 0 && num_graphs > kMaxRows / size)) {
    fail("a table cannot hold ", num_graphs, " graphs of ", size, " rows each");
  }
  Offsets offsets;
  offsets.step_ = size;
  offsets.num_graphs_ = num_graphs;
  return offsets;
}

Offsets Offsets::view(std::span<const std::int64_t> bounds, Owner owner) {
  if (bounds.empty() || bounds.front() != 0) fail<InvalidGraphError>("offsets must start at 0");
  if (const auto after = std::ranges::is_sorted_until(bounds); after != bounds.end()) {
    fail<InvalidGraphError>("graph ", after - bounds.begin() - 1, " begins at row ", after[-1],
                            " but ends at row ", *after);
  }
  if (bounds.back() > kMaxRows)
    fail<InvalidGraphError>("offsets end at ", bounds.back(), " > 2^48");
  Offsets offsets;
  offsets.bounds_ = bounds.data();
  offsets.num_graphs_ = std::ssize(bounds) - 1;
  offsets.owner_ = std::move(owner);
  return offsets;
}

Offsets Offsets::concat(std::span<const Offsets> parts) {
  std::vector<std::int64_t> sizes;
  for (const Offsets& part : parts) {
    for (std::int64_t graph = 0; graph < part.num_graphs_; ++graph) {
      sizes.push_back(part.size(graph));
    }
  }
  return from_sizes(sizes);
}

std::int64_t Offsets::largest() const {
  std::int64_t result = 0;
  for (std::int64_t graph = 0; graph < num_graphs_; ++graph) result = std::max(result, size(graph));
  return result;
}

Offsets Offsets::take(std::span<const std::int64_t> graphs) const {
  check_graph_indices(graphs, num_graphs_);
  if (bounds_ == nullptr) return uniform(std::ssize(graphs), step_);
  std::vector<std::int64_t> sizes(graphs.size());
  std::ranges::transform(graphs, sizes.begin(), [this](auto graph) { return size(graph); });
  return from_sizes(sizes);
}

Offsets Offsets::slice(std::int64_t first, std::int64_t last) const {
  if (first < 0 || last < first || last > num_graphs_) {
    fail<std::out_of_range>("the slice ", first, ":", last, " is out of range for ", num_graphs_,
                            " graphs");
  }
  Offsets part = *this;
  part.num_graphs_ = last - first;
  if (bounds_ != nullptr) {
    part.bounds_ += first;
    part.base_ = bounds_[first];
  }
  return part;
}

std::optional<std::int64_t> Offsets::first_difference(const Offsets& other) const {
  if (num_graphs_ != other.num_graphs_) {
    fail("cannot compare the sizes of ", num_graphs_, " graphs with those of ", other.num_graphs_);
  }
  if (bounds_ == other.bounds_ && step_ == other.step_) return std::nullopt;
  if (bounds_ != nullptr && other.bounds_ != nullptr &&
      std::equal(bounds_, bounds_ + num_graphs_ + 1, other.bounds_)) {
    return std::nullopt;
  }
  for (std::int64_t graph = 0; graph < num_graphs_; ++graph) {
    if (size(graph) != other.size(graph)) return graph;
  }
  return std::nullopt;
}

void check_graph_indices(std::span<const std::int64_t> graphs, std::int64_t num_graphs) {
  for (const std::int64_t graph : graphs) {
    if (graph < 0 || graph >= num_graphs) {
      fail<std::out_of_range>("index ", graph, " is out of range for ", num_graphs, " graphs");
    }
  }
}

}  // namespace isobatch

#include "neighbor_lists.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <limits>

#include "isobatch/core/machine.hpp"
#include "operands.hpp"
#include "point_tree.hpp"
#include "smallest.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

constexpr std::int64_t kTaskQueries = 256;

/// How many pairs a radius gives shows only as they are found.
void check_pairs(const Check& check, std::int64_t found) {
  constexpr std::int64_t kBytesOfAPair = 20;  // In a list, and in the result.
  static const std::int64_t most = memory_bytes() / kBytesOfAPair;
  if (found > most) check.fail("there are over ", most, " pairs, which would not fit in memory");
}

template <typename T>
struct Graph {
  Range points;
  Range queries;
  PointTree<T> tree{};
  /// Queries that are close in this order are close in space, so they walk the tree alike.
  std::vector<std::int32_t> order{};
};

template <typename T>
PointTree<T> tree_of(const Cloud<T>& cloud, Range rows, std::int64_t most_wanted) {
  return {cloud.coordinates, cloud.dimensions, cloud.usable(rows), most_wanted};
}

template <typename T>
std::vector<Graph<T>> index_graphs(const Cloud<T>& points, const Cloud<T>& queries,
                                   std::int64_t most_wanted) {
  std::vector<Graph<T>> graphs;
  for (std::int64_t row = 0; row < queries.count; row = graphs.back().queries.end) {
    const std::int64_t graph = queries.graph_of(row);
    graphs.push_back({points.rows_of(graph), queries.rows_of(graph)});
  }
  const auto bounds = cut_by_cost(std::ssize(graphs), 4 * kTaskQueries, [&](std::int64_t g) {
    return g == 0 ? 0 : graphs[g - 1].points.end + graphs[g - 1].queries.end;
  });
  parallel_for(std::ssize(bounds) - 1, [&](std::int64_t task) {
    for (auto& graph : std::span(graphs).subspan(bounds[task], bounds[task + 1] - bounds[task])) {
      graph.tree = tree_of(points, graph.points, most_wanted);
      if (graph.tree.size() == 0) continue;
      const PointTree<T> own =
          queries == points ? PointTree<T>() : tree_of(queries, graph.queries, 1);
      const auto order = (queries == points ? graph.tree : own).ids();
      graph.order.assign(order.begin(), order.end());
    }
  });
  return graphs;
}

/// Some queries of one graph.
template <typename T>
struct Chunk {
  const PointTree<T>* tree;
  std::span<const std::int32_t> queries;
  std::int64_t queries_before;
};

/// One task's search. The kernel narrows the points down in `T`, and float64 decides close calls.
template <typename T>
class Searcher {
 public:
  Searcher(const Cloud<T>& points, const Cloud<T>& queries, const NeighborSearch& search,
           std::int64_t most_wanted, std::int64_t largest_tree)
      : table_(kernels<SearchKernels<T>>()),
        points_(points),
        queries_(queries),
        search_(search),
        most_wanted_(most_wanted),
        squared_radius_(search.radius ? *search.radius * *search.radius : kInfinity),
        lanes_(table_.lanes),
        capacity_(largest_tree + kPointBlock),
        coordinates_(2 * kGroups * lanes_ * points.dimensions),
        distances_(2 * kGroups * lanes_ * capacity_),
        positions_(kGroups * capacity_),
        candidates_(kGroups * lanes_ * capacity_),
        counts_(kGroups * lanes_) {}

  /// Appends each query's neighbours to `found`, and where they end to `ends`.
  void run(const PointTree<T>& tree, std::span<const std::int32_t> queries,
           std::vector<std::int32_t>& found, std::vector<std::int64_t>& ends) {
    const std::array groups{group(tree, 0), group(tree, 1)};
    for (auto rest = queries; !rest.empty();) {
      const std::int64_t used = std::min(kGroups * lanes_, std::ssize(rest));
      const std::int64_t count = divide_up(used, lanes_);
      for (std::int64_t g = 0; g < count; ++g) {
        for (std::int64_t lane = 0; lane < lanes_; ++lane) {
          const T* query = coordinates_of(rest[std::min((g * lanes_) + lane, used - 1)]);
          T* const column = &coordinates_[(2 * g * lanes_ * points_.dimensions) + lane];
          for (std::int64_t d = 0; d < points_.dimensions; ++d) column[d * lanes_] = query[d];
        }
      }
      table_.find_candidates(groups.data(), static_cast<int>(count));
      for (std::int64_t i = 0; i < used; ++i) {
        const std::int64_t g = i < lanes_ ? 0 : 1;
        if ((ordered_lanes_[g] >> (i - (g * lanes_)) & 1U) != 0) {
          take(rest[i], {&candidates_[i * capacity_], static_cast<std::size_t>(counts_[i])}, found);
        } else {
          decide(rest[i], &candidates_[i * capacity_], counts_[i], found);
        }
        ends.push_back(std::ssize(found));
      }
      rest = rest.subspan(used);
    }
  }

 private:
  static constexpr std::int64_t kGroups = 2;
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  [[nodiscard]] GroupSearch<T> group(const PointTree<T>& tree, std::int64_t g) {
    const bool is_finite = squared_radius_ <= std::numeric_limits<T>::max();
    // Keeping the k nearest costs k steps for each point, and rules none out if all are wanted.
    const bool takes_all = most_wanted_ >= tree.size() && tree.size() > kMostOrdered;
    return {.tree = tree.view(),
            .queries = &coordinates_[2 * g * lanes_ * points_.dimensions],
            .k = takes_all ? tree.size() + 1 : std::min(most_wanted_, tree.size()),
            .squared_radius = static_cast<T>(is_finite ? squared_radius_ : kInfinity),
            .centred_queries = &coordinates_[((2 * g) + 1) * lanes_ * points_.dimensions],
            .nearest = &distances_[2 * g * lanes_ * capacity_],
            .seen_distances = &distances_[((2 * g) + 1) * lanes_ * capacity_],
            .seen_positions = &positions_[g * capacity_],
            .candidates = &candidates_[g * lanes_ * capacity_],
            .capacity = capacity_,
            .counts = &counts_[g * lanes_],
            .ordered_lanes = &ordered_lanes_[g]};
  }

  [[nodiscard]] const T* coordinates_of(std::int32_t query) const {
    return queries_.coordinates + (query * queries_.dimensions);
  }

  void take(std::int32_t query, std::span<std::int32_t> ordered,
            std::vector<std::int32_t>& found) const {
    // No other point is as near as the query itself, or they would not be in order.
    if (search_.skip_self && ordered.front() == query) ordered = ordered.subspan(1);
    found.insert(found.end(), ordered.begin(),
                 ordered.begin() + std::min(search_.k, std::ssize(ordered)));
  }

  void decide(std::int32_t query, std::int32_t* candidates, std::int64_t count,
              std::vector<std::int32_t>& found) {
    if (search_.skip_self) {
      std::int64_t self = count;
      for (std::int64_t i = 0; i < count; ++i) self = candidates[i] == query ? i : self;
      if (self < count) candidates[self] = candidates[--count];
    }
    smallest_.reset(count);
    const double* const distances = smallest_.keys();
    table_.squared_distances(coordinates_of(query), points_.coordinates, candidates, count,
                             points_.dimensions, smallest_.keys());
    std::copy_n(candidates, count, smallest_.ties());
    auto picked = smallest_.pick(search_.k);
    while (search_.radius && !picked.empty() && distances[picked.back()] >= squared_radius_) {
      picked = picked.first(picked.size() - 1);
    }
    const std::size_t start = found.size();
    found.resize(start + picked.size());
    for (std::size_t i = 0; i < picked.size(); ++i) found[start + i] = candidates[picked[i]];
  }

  SearchKernels<T> table_;
  Cloud<T> points_;
  Cloud<T> queries_;
  NeighborSearch search_;
  std::int64_t most_wanted_;
  double squared_radius_;
  std::int64_t lanes_;
  std::int64_t capacity_;
  Scratch<T> coordinates_;
  Scratch<T> distances_;
  Scratch<std::int32_t> positions_;
  Scratch<std::int32_t> candidates_;
  Scratch<std::int64_t> counts_;
  std::array<unsigned, kGroups> ordered_lanes_{};
  Smallest smallest_;
};

}  // namespace

template <typename T>
NeighborLists find_neighbors(const Check& check, const Cloud<T>& points, const Cloud<T>& queries,
                             const NeighborSearch& search) {
  NeighborLists lists;
  lists.of_query.resize(queries.count);
  if (search.k == 0) return lists;
  const std::int64_t most_wanted = std::min(search.k, points.count) + (search.skip_self ? 1 : 0);
  const auto graphs = index_graphs(points, queries, most_wanted);

  std::int64_t pairs = 0;
  for (const Graph<T>& graph : graphs)
    pairs += std::ssize(graph.order) * std::min(search.k, graph.tree.size());
  if (!search.radius) check.fits({2, pairs}, DType::Int64);

  std::vector<Chunk<T>> chunks;
  std::int64_t total = 0;
  for (const Graph<T>& graph : graphs) {
    // A large tree's scratch memory is worth more queries.
    const std::int64_t step = kTaskQueries * divide_up(graph.tree.size() + 1, 64 * kTaskQueries);
    for (std::span rest(graph.order); !rest.empty();) {
      const std::int64_t count = std::min(step, std::ssize(rest));
      chunks.push_back({&graph.tree, rest.first(count), total});
      rest = rest.subspan(count);
      total += count;
    }
  }
  const auto bounds = cut_by_cost(std::ssize(chunks), kTaskQueries, [&](std::int64_t c) {
    return c < std::ssize(chunks) ? chunks[c].queries_before : total;
  });
  lists.storage.resize(bounds.size() - 1);
  std::atomic<std::int64_t> all_found = 0;
  parallel_for(std::ssize(lists.storage), [&](std::int64_t task) {
    const auto own = std::span(chunks).subspan(bounds[task], bounds[task + 1] - bounds[task]);
    std::int64_t largest_tree = 0;
    for (const Chunk<T>& chunk : own) largest_tree = std::max(largest_tree, chunk.tree->size());
    Searcher<T> searcher(points, queries, search, most_wanted, largest_tree);
    std::vector<std::int32_t> found;
    found.reserve(kTaskQueries * std::min<std::int64_t>(search.k, kMostRanked));
    std::vector<std::int64_t> ends{0};
    for (const Chunk<T>& chunk : own) {
      for (auto rest = chunk.queries; !rest.empty();) {
        const auto some = rest.first(std::min(kTaskQueries, std::ssize(rest)));
        const std::int64_t before = std::ssize(found);
        check_pairs(check, all_found);
        searcher.run(*chunk.tree, some, found, ends);
        all_found += std::ssize(found) - before;
        rest = rest.subspan(some.size());
      }
    }
    const std::int64_t* end = ends.data();
    for (const Chunk<T>& chunk : own) {
      for (const std::int32_t query : chunk.queries) {
        lists.of_query[query] = std::span(found).subspan(end[0], end[1] - end[0]);
        ++end;
      }
    }
    lists.storage[task] = std::move(found);
  });
  return lists;
}

template NeighborLists find_neighbors(const Check&, const Cloud<float>&, const Cloud<float>&,
                                      const NeighborSearch&);
template NeighborLists find_neighbors(const Check&, const Cloud<double>&, const Cloud<double>&,
                                      const NeighborSearch&);

}  // namespace isobatch::ops

#include "isobatch/device/neighbors.hpp"

#include <numeric>

#include "arguments.hpp"
#include "kernels/search_kernels.hpp"
#include "search_rules.hpp"

// Ranks are decided in float64, as on the host. Tensors have no such type, so they hold its bits;
// those of distances, which are not negative, order as the distances do.
namespace isobatch::device {
namespace {

using poplar::FLOAT;
using poplar::INT;
using poplar::UNSIGNED_LONGLONG;

constexpr std::uint64_t kNoDistance = UINT64_MAX;

struct Directions : poplar::SupervisorVertex {
  InRows<float> vectors;
  OutRows<std::uint64_t> out;

  void fields(FieldNamer name) const { name("vectors", vectors), name("out", out); }

  void compute() const {
    std::vector<double> row(out[0].size());
    for (std::size_t i = 0; i < out.size(); ++i) {
      std::ranges::copy(vectors[i], row.begin());
      ops::write_direction(row.data(), std::ssize(row) - 1, row.data());
      std::ranges::transform(row, out[i].begin(), std::bit_cast<std::uint64_t, double>);
    }
  }
};

/// The nearest points so far, in order. Points must be offered by ascending index among equals.
struct Nearest {
  std::uint64_t* distances;
  int* points;
  std::size_t k;

  void clear() const {
    std::fill_n(distances, k, kNoDistance);
    std::fill_n(points, k, kNoRow);
  }
  void offer(std::uint64_t distance, int point) const {
    if (distance >= distances[k - 1]) return;
    std::size_t slot = k - 1;
    for (; slot > 0 && distances[slot - 1] > distance; --slot) {
      distances[slot] = distances[slot - 1];
      points[slot] = points[slot - 1];
    }
    distances[slot] = distance;
    points[slot] = point;
  }
};

/// Each query's nearest among the points from `first_point` on. Batches and masks may be empty.
template <typename Stored>
struct Search : poplar::SupervisorVertex {
  using T = std::conditional_t<std::is_same_v<Stored, float>, float, double>;
  static constexpr std::size_t kBatch = 64;

  In<Stored> points;
  In<unsigned> point_batch;
  In<bool> point_mask;
  In<Stored> queries;
  In<unsigned> query_batch;
  In<bool> query_mask;
  OutRows<std::uint64_t> distances;
  OutRows<int> found;
  unsigned first_point = 0;
  unsigned first_query = 0;
  double squared_radius = 0;
  bool skips_self = false;

  void fields(FieldNamer name) const {
    name("points", points), name("point_batch", point_batch), name("point_mask", point_mask);
    name("queries", queries), name("query_batch", query_batch), name("query_mask", query_mask);
    name("distances", distances), name("found", found), name("first_point", first_point);
    name("first_query", first_query), name("squared_radius", squared_radius),
        name("skips_self", skips_self);
  }

  [[nodiscard]] Interval graph_of(std::size_t query, std::size_t count) const {
    const unsigned graph = query_batch.empty() ? 0 : query_batch[query];
    if (point_batch.empty()) return {0, graph == 0 ? count : 0};
    const auto [begin, end] = std::ranges::equal_range(point_batch, graph);
    return {static_cast<std::size_t>(begin - point_batch.begin()),
            static_cast<std::size_t>(end - point_batch.begin())};
  }

  void compute() const {
    const auto measure = isobatch::kernels<ops::SearchKernels<T>>().squared_distances;
    const std::size_t dimensions = queries.size() / found.size();
    std::array<std::int32_t, kBatch> ids{};
    std::array<double, kBatch> squares{};
    for (std::size_t q = 0; q < found.size(); ++q) {
      const Nearest nearest{distances[q].data(), found[q].data(), found[q].size()};
      nearest.clear();
      if (!query_mask.empty() && !query_mask[q]) continue;
      const Interval own = graph_of(q, points.size() / dimensions);
      for (std::size_t begin = own.begin(); begin < own.end(); begin += kBatch) {
        const std::size_t count = std::min(kBatch, own.end() - begin);
        std::iota(ids.begin(), ids.begin() + count, begin);
        measure(reinterpret_cast<const T*>(&queries[q * dimensions]),
                reinterpret_cast<const T*>(points.data()), ids.data(), count, dimensions,
                squares.data());
        for (std::size_t i = 0; i < count; ++i) {
          const std::size_t point = first_point + begin + i;
          // A coordinate that is not finite gives a distance that is not, which no radius admits.
          const bool counts = squares[i] < squared_radius &&
                              (point_mask.empty() || point_mask[begin + i]) &&
                              (!skips_self || point != first_query + q);
          if (counts)
            nearest.offer(std::bit_cast<std::uint64_t>(squares[i]), static_cast<int>(point));
        }
      }
    }
  }
};

/// Merges the layers' lists into the slots of the queries from `first_query` on.
struct MergeLists : poplar::SupervisorVertex {
  InRows<std::uint64_t> distances;
  InRows<int> found;
  Out<std::uint64_t> workspace;
  Out<int> points;
  Out<int> queries;
  Out<bool> mask;
  int first_query = 0;
  int last_point = 0;

  void fields(FieldNamer name) const {
    name("distances", distances), name("found", found), name("workspace", workspace),
        name("points", points);
    name("queries", queries), name("mask", mask), name("first_query", first_query),
        name("last_point", last_point);
  }

  void compute() const {
    const std::size_t k = workspace.size();
    int query = first_query;
    for (std::size_t begin = 0; begin < points.size(); begin += k, ++query) {
      const Nearest nearest{workspace.data(), &points[begin], k};
      nearest.clear();
      for (std::size_t layer = 0; layer < found.size(); ++layer) {
        for (std::size_t i = begin; i < begin + k; ++i)
          nearest.offer(distances[layer][i], found[layer][i]);
      }
      for (std::size_t i = begin; i < begin + k; ++i) {
        queries[i] = query;
        mask[i] = points[i] != kNoRow;
        if (!mask[i]) points[i] = std::min(query, last_point);
      }
    }
  }
};

void describe_search(CodeletSink& sink) {
  add_codelet<Directions>(sink, "isobatch::Directions");
  add_codelet<Search<float>>(sink, "isobatch::Search<float>");
  add_codelet<Search<std::uint64_t>>(sink, "isobatch::Search<unsigned long long>");
  add_codelet<MergeLists>(sink, "isobatch::MergeLists");
}

Tensor directions_of(const Builder& op, const Tensor& vectors) {
  Tensor out = spread(op.graph, UNSIGNED_LONGLONG, {vectors.dim(0), vectors.dim(1) + 1},
                      {op.name, "directions"});
  const auto width = static_cast<double>(out.dim(1));
  op.by_rows("isobatch::Directions", out, out.dim(0), {4 * kSlowCycles * width, 12 * width},
             [&](Interval rows) {
               return Fields{{"vectors", vectors.slice(rows)}, {"out", out.slice(rows)}};
             });
  return out;
}

/// The points as `Search` takes them.
Points prepared(const Builder& op, const Points& given, const ops::NeighborSearch& search) {
  const std::size_t count = given.coordinates.dim(0);
  if (count > INT32_MAX) op.check.fail(count, " points are more than the limit of 2^31 - 1");
  Points points{op.as(FLOAT, given.coordinates), op.graph.addVariable(poplar::UNSIGNED_INT, {0}),
                op.graph.addVariable(poplar::BOOL, {0})};
  if (search.cosine) points.coordinates = directions_of(op, points.coordinates);
  if (given.batch.valid()) {
    points.batch = op.indices("batch", given.batch, {count});
    const auto graphs = std::min<std::int64_t>(search.num_graphs.value_or(INT32_MAX), INT32_MAX);
    validate_indices(op.graph, points.batch, graphs, {.validates = true}, true, op.prog, op.name);
  }
  if (given.mask.valid()) {
    op.check_mask(given.mask, count);
    points.mask = given.mask;
  }
  return points;
}

Tensor part_of(const Tensor& optional, Interval rows) {
  return optional.dim(0) > 0 ? optional.slice(rows) : optional;
}

}  // namespace

NeighborSlots neighbor_slots(Graph& graph, const Points& points, const Points& queries,
                             const ops::NeighborSearch& search, Sequence& prog,
                             const DebugContext& name) {
  const char* const op_name = search.radius ? "radius" : "knn";
  const Builder op(op_name, graph, prog, name);
  op.check.values("x", points.coordinates, {kAny, kAny});
  if (points.coordinates.dim(1) == 0) op.check.fail("points must have at least one dimension");
  op.check.values("y", queries.coordinates,
                  {search.skip_self ? points.coordinates.dim(0) : kAny, points.coordinates.dim(1)});
  Builder::with_host_checks([&] { ops::check_settings(ops::Check(op_name), search); });
  graph.addCodelets(describe_search);
  const Points x = prepared(op, points, search);
  const Points y = &points == &queries ? x : prepared(op, queries, search);
  const auto k = static_cast<std::size_t>(search.k);
  const Extents extents{y.coordinates.dim(0), k, x.coordinates.dim(0)};
  const Tensor pairs = spread(graph, INT, {2, extents.rows, k}, op.name);
  const Tensor mask = spread(graph, poplar::BOOL, {extents.rows, k}, {op.name, "mask"});

  const Type stored = x.coordinates.elementType();
  const auto dimensions = static_cast<double>(x.coordinates.dim(1));
  const double point_bytes =
      (dimensions * static_cast<double>(graph.getTarget().getTypeSize(stored))) + 5;
  // A program cannot know the graphs' sizes, so this is for one graph of all points.
  const auto cycles = [&](const Cut& cut) {
    return cut.rows * cut.depth * (dimensions + kCompareCycles);
  };
  const Grid grid(graph, pairs, extents, {.column_grain = k}, [&](const Cut& cut) {
    return Cost{cycles(cut) + (kCompareCycles * cut.partials()),
                ((cut.rows + cut.depth) * point_bytes) +
                    (12 * ((cut.rows * cut.columns) + cut.partials()))};
  });
  if (grid.cells().empty()) return {pairs.reshape({2, 0}), mask.flatten()};
  const Tensor distances = grid.add_partials(graph, UNSIGNED_LONGLONG, op.name);
  const Tensor found = grid.add_partials(graph, INT, op.name);
  const Stage searching(graph, templateVertex("isobatch::Search", stored), prog,
                        {op.name, "search"});
  const Stage merging(graph, "isobatch::MergeLists", prog, {op.name, "merge"});
  const std::size_t point_row = search.neighbors_first ? 0 : 1;
  for (const Cell& cell : grid.cells()) {
    searching.add(
        cell.tile,
        {{"points", x.coordinates.slice(cell.depth).flatten()},
         {"point_batch", part_of(x.batch, cell.depth)},
         {"point_mask", part_of(x.mask, cell.depth)},
         {"queries", y.coordinates.slice(cell.rows).flatten()},
         {"query_batch", part_of(y.batch, cell.rows)},
         {"query_mask", part_of(y.mask, cell.rows)},
         {"distances", grid.partial_of(distances, cell)},
         {"found", grid.partial_of(found, cell)},
         {"first_point", cell.depth.begin()},
         {"first_query", cell.rows.begin()},
         {"squared_radius", search.radius ? *search.radius * *search.radius : kHighest<double>},
         {"skips_self", search.skip_self}},
        vertex_cycles(cycles(grid.cut_of(cell))));
    if (cell.share.size() == 0) continue;
    const Tensor workspace = graph.addVariable(UNSIGNED_LONGLONG, {k}, {op.name, "workspace"});
    graph.setTileMapping(workspace, cell.tile);
    const Tensor lists = grid.partials_for(found, cell);
    merging.add(cell.tile,
                {{"distances", grid.partials_for(distances, cell)},
                 {"found", lists},
                 {"workspace", workspace},
                 {"points", pairs[point_row].slice(cell.share).flatten()},
                 {"queries", pairs[1 - point_row].slice(cell.share).flatten()},
                 {"mask", mask.slice(cell.share).flatten()},
                 {"first_query", cell.share.begin()},
                 {"last_point", std::max<std::size_t>(extents.depth, 1) - 1}},
                vertex_cycles(kCompareCycles * static_cast<double>(lists.numElements())));
  }
  return {pairs.reshape({2, mask.numElements()}), mask.flatten()};
}

}  // namespace isobatch::device

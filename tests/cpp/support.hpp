#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "isobatch/core/options.hpp"
#include "isobatch/core/table.hpp"
#include "isobatch/loaders/batch.hpp"
#include "throws.hpp"

namespace isobatch::testing {

using Integers = std::vector<std::int64_t>;

inline constexpr int kNodes = 0;
inline constexpr int kEdges = 1;

/// Node i has the feature `first_feature + i`, and edge j the attribute j.
struct Graph {
  std::int64_t nodes = 0;
  Integers sources{};
  Integers targets{};
  std::int64_t first_feature = 1;
};

inline Integers range(std::int64_t count) {
  Integers values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

template <typename Index = std::int64_t>
GraphTable make_table(const std::vector<Graph>& graphs) {
  const ValueType pairs{dtype_of<Index>(), {2}, {}};
  const ValueType numbers{DType::Int64};
  const auto schema = std::make_shared<Schema>();
  schema->add(Dimension{"nodes", DimensionKind::Nodes});
  schema->add(Dimension{"edges", DimensionKind::Edges});
  const int labels = schema->add(Dimension{"graphs", DimensionKind::Graphs});
  schema->add(Field{"x", numbers, kNodes});
  schema->add(Field{"edge_index", pairs, kEdges, {kNodes}});
  schema->add(Field{"edge_attr", numbers, kEdges});
  schema->add(Field{"y", numbers, labels});

  Integers nodes;
  Integers edges;
  Integers x;
  Integers attributes;
  std::vector<Index> ends;
  for (const Graph& graph : graphs) {
    nodes.push_back(graph.nodes);
    edges.push_back(std::ssize(graph.sources));
    for (const std::int64_t node : range(graph.nodes)) x.push_back(graph.first_feature + node);
    for (const std::int64_t edge : range(edges.back())) attributes.push_back(edge);
    ends.insert(ends.end(), graph.sources.begin(), graph.sources.end());
  }
  for (const Graph& graph : graphs)
    ends.insert(ends.end(), graph.targets.begin(), graph.targets.end());
  const std::int64_t count = std::ssize(graphs);
  const std::vector sizes{Offsets::from_sizes(nodes), Offsets::from_sizes(edges),
                          Offsets::uniform(count, 1)};
  return {schema,
          count,
          sizes,
          {Column::from_vector(numbers, sizes[0], x), Column::from_vector(pairs, sizes[1], ends),
           Column::from_vector(numbers, sizes[1], attributes),
           Column::from_vector(numbers, sizes[2], range(count))}};
}

inline std::int64_t draw(std::mt19937_64& random, std::int64_t least, std::int64_t most) {
  return std::uniform_int_distribution<std::int64_t>(least, most)(random);
}

inline std::vector<Graph> random_graphs(std::mt19937_64& random, std::int64_t count,
                                        std::int64_t most_nodes) {
  std::vector<Graph> graphs(count);
  for (Graph& graph : graphs) {
    graph.nodes = draw(random, 0, most_nodes);
    graph.first_feature = draw(random, 1, 1'000'000);
    for (std::int64_t edges = draw(random, 0, 3 * graph.nodes); edges > 0; --edges) {
      graph.sources.push_back(draw(random, 0, graph.nodes - 1));
      graph.targets.push_back(draw(random, 0, graph.nodes - 1));
    }
  }
  return graphs;
}

inline FixedSizeOptions budget_of(std::int64_t nodes, std::int64_t edges, std::int64_t graphs) {
  return {.slots = {{"nodes", nodes}, {"edges", edges}}, .num_graphs = graphs};
}

template <typename T = std::int64_t>
Integers integers(const Array& array) {
  const auto values = array.values<T>();
  return {values.begin(), values.end()};
}

}  // namespace isobatch::testing

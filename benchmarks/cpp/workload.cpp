#include "workload.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <numeric>
#include <random>
#include <utility>

namespace isobatch::benchmarks {
namespace {

using Integers = std::vector<std::int64_t>;

std::pair<Integers, Integers> node_and_edge_counts() {
  Integers nodes;
  Integers edges;
  if (const char* path = std::getenv("ISOBATCH_SIZES")) {
    std::ifstream file(path);
    for (std::int64_t n = 0, e = 0; file >> n >> e;) {
      nodes.push_back(n);
      edges.push_back(e);
    }
    if (nodes.empty() || !file.eof())
      fail(path, " must have a line \"nodes edges\" for each graph");
    return {nodes, edges};
  }
  std::mt19937_64 random(0);
  std::lognormal_distribution<double> size(3.15, 0.42);
  for (int graph = 0; graph < 41'127; ++graph) {
    nodes.push_back(std::clamp<std::int64_t>(std::llround(size(random)), 2, 222));
    edges.push_back(2 * (nodes.back() - 1 + (nodes.back() / 8)));
  }
  return {nodes, edges};
}

GraphTable make_molecules() {
  const auto [node_counts, edge_counts] = node_and_edge_counts();
  const std::int64_t count = std::ssize(node_counts);
  const std::vector sizes{Offsets::from_sizes(node_counts), Offsets::from_sizes(edge_counts),
                          Offsets::uniform(count, 1)};
  const auto schema = std::make_shared<Schema>();
  const int nodes = schema->add(Dimension{"nodes", DimensionKind::Nodes});
  const int edges = schema->add(Dimension{"edges", DimensionKind::Edges});
  const int graphs = schema->add(Dimension{"graphs", DimensionKind::Graphs});
  schema->add(Field{"x", {DType::Int64, {}, {9}}, nodes});
  schema->add(Field{"edge_index", {DType::Int64, {2}, {}}, edges, {nodes}});
  schema->add(Field{"edge_attr", {DType::Int64, {}, {3}}, edges});
  schema->add(Field{"y", {DType::Float32, {}, {1}}, graphs});
  std::vector<Column> columns;
  for (const Field& field : schema->fields()) {
    const Offsets& rows = sizes[field.level];
    const std::int64_t bytes = volume(field.type.shape(rows.total())) * item_size(field.type.dtype);
    columns.push_back(Column::from_vector(field.type, rows, std::vector<std::byte>(bytes)));
  }
  return {schema, count, sizes, columns};
}

}  // namespace

const GraphTable& molecules() {
  static const GraphTable table = make_molecules();
  return table;
}

std::vector<std::int64_t> shuffled(std::int64_t count) {
  Integers order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(1));
  return order;
}

FixedSizeOptions mean_budget(const GraphTable& table, std::int64_t graphs_per_batch) {
  const auto room = [&](int dimension) {
    const Offsets& sizes = table.sizes(dimension);
    return std::max(sizes.largest(), sizes.total() * graphs_per_batch / table.num_graphs());
  };
  return {.slots = {{"nodes", room(0) + 1}, {"edges", room(1)}},
          .num_graphs = (3 * graphs_per_batch / 2) + 1};
}

Array uniform(const Shape& shape) {
  static std::mt19937_64 random(0);
  Array array{DType::Float32, shape, allocate_buffer(volume(shape) * item_size(DType::Float32))};
  std::uniform_real_distribution<float> unit;
  for (float& value : array.values<float>()) value = unit(random);
  return array;
}

Graph molecule_batch() {
  std::mt19937_64 random(1);
  Graph graph;
  for (std::int64_t g = 0; g < std::min(kGraphs, molecules().num_graphs()); ++g) {
    const std::int64_t atoms = molecules().sizes(0).size(g);
    const std::int64_t bonds = molecules().sizes(1).size(g) / 2;
    for (std::int64_t bond = 0; bond < bonds; ++bond) {
      const std::int64_t other = bond + 1 < atoms ? bond + 1 : random() % atoms;
      graph.connect(graph.nodes + (bond % atoms), graph.nodes + other);
    }
    graph.batch.insert(graph.batch.end(), atoms, g);
    graph.nodes += atoms;
  }
  return graph;
}

}  // namespace isobatch::benchmarks

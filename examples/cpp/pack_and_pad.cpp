// Packs three small graphs into batches of 8 nodes, 8 edges and 4 graphs.
#include <cstdint>
#include <iostream>
#include <isobatch/loaders/packing.hpp>
#include <isobatch/loaders/prefetcher.hpp>
#include <memory>
#include <vector>

using namespace isobatch;
using Integers = std::vector<std::int64_t>;

namespace {

GraphTable make_table() {
  const ValueType features{DType::Float32, {}, {1}};
  const ValueType pairs{DType::Int64, {2}, {}};
  const auto schema = std::make_shared<Schema>();
  const int nodes = schema->add(Dimension{"nodes", DimensionKind::Nodes});
  const int edges = schema->add(Dimension{"edges", DimensionKind::Edges});
  schema->add(Field{.name = "x", .type = features, .level = nodes});
  schema->add(Field{.name = "edge_index", .type = pairs, .level = edges, .offset_by = {nodes}});

  const auto node_counts = Offsets::from_sizes(Integers{3, 2, 4});
  const auto edge_counts = Offsets::from_sizes(Integers{4, 1, 2});
  const Integers sources_then_targets{0, 1, 2, 0, 0, 0, 2, 1, 2, 0, 1, 1, 1, 3};
  return {schema,
          3,
          {node_counts, edge_counts},
          {Column::from_vector(features, node_counts, std::vector<float>(9, 1.0F)),
           Column::from_vector(pairs, edge_counts, sources_then_targets)}};
}

}  // namespace

int main() try {
  const GraphTable table = make_table();
  const FixedSizeOptions options{.slots = {{"nodes", 8}, {"edges", 8}}, .num_graphs = 4};
  const Plan plan = stream_pack(PackingProblem::from_table(table, options), Integers{0, 1, 2});
  const Collator collator(table.schema(), Padding{options});

  Prefetcher epoch(collator, table, plan);
  while (const auto batch = epoch.next()) {
    std::cout << "batch";
    for (const std::int64_t graph : (*batch)["nodes_batch"].values<std::int64_t>()) {
      std::cout << ' ' << graph;
    }
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Streams an epoch of generated graphs through one program on a simulated Bow IPU: a graph
// convolution, then a mean over each graph. The host's operators check every batch.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <isobatch/device/profile.hpp>
#include <isobatch/device/reduce.hpp>
#include <isobatch/loaders/packing.hpp>
#include <isobatch/loaders/prefetcher.hpp>
#include <numeric>
#include <poplar/IPUModel.hpp>
#include <poplin/MatMul.hpp>
#include <random>

using namespace isobatch;
using Integers = std::vector<std::int64_t>;
using poplar::Tensor;

namespace {

constexpr std::int64_t kDatasetSize = 500;
constexpr std::int64_t kChannels = 16;
// The budget.
constexpr std::int64_t kNodes = 1024;
constexpr std::int64_t kEdges = 2048;
constexpr std::int64_t kGraphs = 64;

GraphTable generated_graphs(std::mt19937& random) {
  Integers node_counts;
  Integers edge_counts;
  std::array<std::vector<int>, 2> ends;
  for (int graph = 0; graph < kDatasetSize; ++graph) {
    node_counts.push_back(std::uniform_int_distribution(5, 40)(random));
    edge_counts.push_back(2 * node_counts.back());
    for (auto& end : ends) {
      std::generate_n(std::back_inserter(end), edge_counts.back(),
                      [&] { return random() % node_counts.back(); });
    }
  }
  const auto node_rows = Offsets::from_sizes(node_counts);
  const auto edge_rows = Offsets::from_sizes(edge_counts);
  ends[0].insert(ends[0].end(), ends[1].begin(), ends[1].end());
  std::vector<float> x(node_rows.total() * kChannels);
  std::ranges::generate(x, [&] { return std::generate_canonical<float, 24>(random); });

  const auto schema = std::make_shared<Schema>();
  const int nodes = schema->add(Dimension{"nodes", DimensionKind::Nodes});
  const int edges = schema->add(Dimension{"edges", DimensionKind::Edges});
  schema->add(Field{"x", {DType::Float32, {}, {kChannels}}, nodes});
  schema->add(Field{"edge_index", {DType::Int32, {2}, {}}, edges, {nodes}});
  return {schema,
          kDatasetSize,
          {node_rows, edge_rows},
          {Column::from_vector(schema->fields()[0].type, node_rows, x),
           Column::from_vector(schema->fields()[1].type, edge_rows, ends[0])}};
}

poplar::Engine compile(const poplar::Device& chip, const std::vector<float>& weights) {
  using poplar::program::Copy;
  constexpr auto kSpread = poplar::VariableMappingMethod::LINEAR;
  poplar::Graph graph(chip);
  poplin::addCodelets(graph);
  poplar::program::Sequence prog;
  const auto input = [&](const char* name, poplar::Type type, poplar::ArrayRef<std::size_t> shape) {
    Tensor tensor = graph.addVariable(type, shape, kSpread, name);
    prog.add(Copy(graph.addHostToDeviceFIFO(name, type, tensor.numElements()), tensor));
    return tensor;
  };
  const Tensor x = input("x", poplar::FLOAT, {kNodes, kChannels});
  const Tensor ends = input("edge_index", poplar::INT, {2, kEdges});
  const Tensor batch = input("batch", poplar::INT, {kNodes});
  const Tensor weight = graph.addVariable(poplar::FLOAT, {kChannels, kChannels}, kSpread, "weight");
  graph.setInitialValue<float>(weight, weights);

  Tensor h = device::gather_reduce(graph, x, {ends[0], ends[1], kNodes}, {}, ops::Reduction::Sum,
                                   prog, "conv");
  h = poplin::matMul(graph, h, weight, prog, "conv");
  h = device::scatter(graph, h, {batch, kGraphs}, ops::Reduction::Mean, prog, "pool");
  prog.add(Copy(h, graph.addDeviceToHostFIFO("out", poplar::FLOAT, h.numElements())));
  return {graph, prog};
}

/// The same on the host. The mean is linear, so the product can come last.
double largest_error(const Batch& batch, const std::vector<float>& weights,
                     const std::vector<float>& out) {
  const int* const ends = batch["edge_index"].values<int>().data();
  const ops::Edges edges{
      {ends, DType::Int32, {kEdges}}, {ends + kEdges, DType::Int32, {kEdges}}, kNodes};
  const Array means =
      segment_reduce(gather_reduce(batch["x"], edges, {}, ops::Reduction::Sum),
                     ops::Segments::by_index(batch["nodes_batch"], kGraphs), ops::Reduction::Mean);
  double error = 0;
  for (std::int64_t i = 0; i < batch.num_real_graphs * kChannels; ++i) {
    double expected = 0;
    for (std::int64_t c = 0; c < kChannels; ++c) {
      expected += means.values<float>()[(i / kChannels * kChannels) + c] *
                  weights[(c * kChannels) + (i % kChannels)];
    }
    error = std::max(error, std::abs(out[i] - expected));
  }
  return error;
}

}  // namespace

int main() try {
  std::mt19937 random(0);
  const GraphTable table = generated_graphs(random);
  std::vector<float> weights(kChannels * kChannels);
  std::ranges::generate(weights, [&] { return std::normal_distribution<float>(0, 0.25)(random); });

  const poplar::Device chip = poplar::IPUModel("bow").createDevice();
  poplar::Engine engine = compile(chip, weights);
  engine.load(chip);
  std::vector<int> graph_of_node(kNodes);
  std::vector<float> out(kGraphs * kChannels);
  engine.connectStream("batch", graph_of_node.data());
  engine.connectStream("out", out.data());

  const FixedSizeOptions options{.slots = {{"nodes", kNodes}, {"edges", kEdges}},
                                 .num_graphs = kGraphs};
  Integers order(kDatasetSize);
  std::iota(order.begin(), order.end(), 0);
  const Plan plan = stream_pack(PackingProblem::from_table(table, options), order);
  const Collator collator(table.schema(), Padding{options});
  Prefetcher epoch(collator, table, plan);
  std::int64_t agreeing = 0;
  while (const auto batch = epoch.next()) {
    engine.connectStream("x", (*batch)["x"].data.get());
    engine.connectStream("edge_index", (*batch)["edge_index"].data.get());
    // The budget keeps these within 32 bits.
    std::ranges::copy((*batch)["nodes_batch"].values<std::int64_t>(), graph_of_node.begin());
    engine.run();
    if (largest_error(*batch, weights, out) < 1e-4) agreeing += batch->num_real_graphs;
  }
  std::cout << agreeing << " of " << kDatasetSize << " graphs agree with the host\n\n"
            << device::to_text(device::executed_profile(engine));
  return agreeing == kDatasetSize ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

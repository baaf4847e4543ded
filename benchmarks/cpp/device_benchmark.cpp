// How fast the simulator is, on the full Mk2.
#include <benchmark/benchmark.h>

#include <chrono>
#include <fstream>

#include "isobatch/core/parallel.hpp"
#include "isobatch/device/reduce.hpp"
#include "poplar/Engine.hpp"
#include "poplar/IPUModel.hpp"
#include "poplar/detail/Describe.hpp"
#include "workload.hpp"

namespace isobatch::benchmarks {
namespace {

using benchmark::State;
using poplar::Tensor;
using poplar::program::Copy;

constexpr std::size_t kChannels = 64;
constexpr auto kLinear = poplar::VariableMappingMethod::LINEAR;

template <typename Call>
double seconds_of(const Call& call) {
  const auto start = std::chrono::steady_clock::now();
  call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Tensor streamed_in(poplar::Graph& graph, poplar::program::Sequence& prog, const char* name,
                   poplar::Type type, poplar::ArrayRef<std::size_t> shape) {
  Tensor tensor = graph.addVariable(type, shape, kLinear, name);
  prog.add(Copy(graph.addHostToDeviceFIFO(name, type, tensor.numElements()), tensor));
  return tensor;
}

/// The simulator, with its streams, in turn with the native kernel that fuses the two ops.
void gather_and_scatter(State& state) {
  const Graph batch = molecule_batch();
  const auto nodes = static_cast<std::size_t>(batch.nodes);
  const Array x = uniform({batch.nodes, kChannels});
  std::vector<int> ends(batch.source.begin(), batch.source.end());
  ends.insert(ends.end(), batch.target.begin(), batch.target.end());
  std::vector<float> sums(nodes * kChannels);

  const poplar::Device chip = poplar::IPUModel("mk2").createDevice();
  poplar::Graph graph(chip);
  poplar::program::Sequence prog;
  const Tensor features = streamed_in(graph, prog, "x", poplar::FLOAT, {nodes, kChannels});
  const Tensor edges = streamed_in(graph, prog, "edges", poplar::INT, {2, batch.source.size()});
  const Tensor messages = device::gather(graph, features, edges[0], prog);
  const Tensor out = device::scatter(graph, messages, {edges[1], nodes}, ops::Reduction::Sum, prog);
  prog.add(Copy(out, graph.addDeviceToHostFIFO("sums", poplar::FLOAT, sums.size())));
  poplar::Engine engine(graph, prog);
  engine.load(chip);
  engine.connectStream("x", x.data.get());
  engine.connectStream("edges", ends.data());
  engine.connectStream("sums", sums.data());

  const int before = num_threads();
  set_num_threads(static_cast<int>(state.range(0)));
  const auto natively = [&] { return gather_reduce(x, batch.edges(), {}, ops::Reduction::Sum); };
  double simulated = 0;
  double native = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    const double seconds = seconds_of([&] { engine.run(); });
    state.SetIterationTime(seconds);
    simulated += seconds;
    // The simulator has just emptied the caches, and the kernel gets time to refill them.
    for (int i = 0; i < 4; ++i) natively();
    native += seconds_of(natively);
  }
  set_num_threads(before);
  state.counters["native_ms"] = {1000 * native, benchmark::Counter::kAvgIterations};
  state.counters["times_native"] = simulated / native;
  const auto agree = [](float a, float b) { return std::abs(a - b) <= 1e-5F * (1 + std::abs(b)); };
  if (!std::ranges::equal(sums, natively().values<float>(), agree))
    state.SkipWithError("the sums differ");
}

struct Negate : poplar::Vertex {
  poplar::InOut<poplar::Vector<float>> values;

  void compute() const {
    for (float& value : values) value = -value;
  }
};

/// Of the whole process, from Linux's /proc; elsewhere 0.
double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes * 1024 / 1e6;
}

/// 100,000 vertices of 100 elements each. By columns, no two of a vertex's elements are adjacent.
void build_engine(State& state, bool by_columns) {
  constexpr std::size_t kVertices = 100'000;
  const poplar::Device chip = poplar::IPUModel("mk2").createDevice();
  std::ofstream("/proc/self/clear_refs") << "5";  // Forgets this process's earlier peak.
  for ([[maybe_unused]] const auto iteration : state) {
    poplar::Graph graph(chip);
    graph.addCodelets([](poplar::detail::CodeletSink& sink) {
      poplar::detail::describe<Negate>(sink, "Negate",
                                       [](Negate& v, auto name) { name("values", v.values); });
    });
    const Tensor rows = by_columns ? graph.addVariable(poplar::FLOAT, {100, kVertices}).transpose()
                                   : graph.addVariable(poplar::FLOAT, {kVertices, 100});
    const poplar::ComputeSet set = graph.addComputeSet();
    for (std::size_t i = 0; i < kVertices; ++i) {
      const unsigned tile = i % chip.getTarget().getNumTiles();
      graph.setTileMapping(rows[i], tile);
      graph.setTileMapping(graph.addVertex(set, "Negate", {{"values", rows[i]}}), tile);
    }
    poplar::Engine(graph, poplar::program::Execute(set)).load(chip);
  }
  state.counters["peak_MB"] = peak_megabytes();
}

BENCHMARK(gather_and_scatter)
    ->Name("DeviceGatherScatter")
    ->ArgName("threads")
    ->Arg(1)
    ->Arg(2)
    ->Unit(benchmark::kMillisecond)
    ->UseManualTime();
BENCHMARK_CAPTURE(build_engine, , false)->Name("DeviceBuildRows")->Unit(benchmark::kSecond);
BENCHMARK_CAPTURE(build_engine, , true)->Name("DeviceBuildColumns")->Unit(benchmark::kSecond);

}  // namespace
}  // namespace isobatch::benchmarks

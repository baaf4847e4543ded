#include <algorithm>
#include <iostream>
#include <isobatch/device/profile.hpp>
#include <poplar/DeviceManager.hpp>
#include <poplar/Engine.hpp>
#include <poplar/HalfFloat.hpp>
#include <poplar/IPUModel.hpp>
#include <poplar/Vertex.hpp>
#include <poplin/MatMul.hpp>
#include <poplin/codelets.hpp>
#include <popops/Cast.hpp>
#include <popops/DynamicSlice.hpp>
#include <popops/ElementWise.hpp>
#include <popops/Reduce.hpp>
#include <popops/Zero.hpp>
#include <popops/codelets.hpp>
#include <poputil/TileMapping.hpp>
#include <poputil/VertexTemplates.hpp>

static_assert(__cplusplus == 201103L, "linking isobatch::poplar must not raise the language level");

using namespace poplar;
using namespace poplar::program;

namespace {

Device find_device() {
  const auto manager = DeviceManager::createDeviceManager();
  auto devices = manager.getDevices(TargetType::IPU, 1);
  const auto found =
      std::find_if(devices.begin(), devices.end(), [](Device& d) { return d.attach(); });
  if (found != devices.end()) return std::move(*found);
  IPUModel model;
  model.minIPUSyncDelay = 0;
  model.relativeSyncDelay = IPUModel::RelativeSyncDelayType::NO_DELAY;
  return model.createDevice();
}

Program copies(Graph& graph) {
  const Tensor c1 = graph.addConstant<float>(FLOAT, {4}, {1.0, 7.0, 6.0, 2.5});
  const Tensor v2 = graph.addVariable(FLOAT, {1, 2}, "v2");
  const Tensor v4 = graph.addVariable(INT, {2}, "v4");
  graph.setTileMapping(c1, 0);
  graph.setTileMapping(v2, 1);
  for (unsigned i = 0; i < 2; ++i) graph.setTileMapping(v4[i], i);
  const DataStream in = graph.addHostToDeviceFIFO("in", INT, 2);
  return Sequence({Copy(c1.slice(1, 3), v2), PrintTensor("v2", v2[0]),
                   Repeat(3, Sequence{Copy(in, v4), PrintTensor("v4-1", v4)})});
}

Program algebra(Graph& graph) {
  const Tensor m = graph.addVariable(FLOAT, {2, 2}, "m");
  poputil::mapTensorLinearly(graph, m);
  graph.createHostWrite("m", m);
  Sequence prog;
  const Tensor twice = popops::add(graph, m, m, prog, "twice");
  prog.add(PrintTensor("product", poplin::matMul(graph, twice, m, prog, "product")));
  prog.add(PrintTensor(popops::reduce(graph, m, {0, 1}, popops::Operation::ADD, prog)));
  return std::move(prog);
}

}  // namespace

int main() try {
  const Device device = find_device();
  Graph graph(device.getTarget());
  popops::addCodelets(graph);
  poplin::addCodelets(graph);
  Engine engine(graph, {copies(graph), algebra(graph)}, {{"debug.instrument", "true"}});
  engine.load(device);
  std::vector<int> ring{10, 11, 12, 13};
  const std::vector<float> m{1, 2, 3, 4};
  engine.connectStream("in", ring.data(), ring.data() + ring.size());
  engine.writeTensor("m", m.data(), m.data() + m.size());
  engine.run(0);
  engine.run(1);
  engine.printProfileSummary(std::cout, {{"showExecutionSteps", "true"}});
} catch (const std::exception& error) {
  printf("%s\n", error.what());
  return 1;
}

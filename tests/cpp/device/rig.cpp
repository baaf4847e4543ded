#include "rig.hpp"

#include <cmath>
#include <cstring>

#include "isobatch/core/machine.hpp"
#include "poplar/IPUModel.hpp"
#include "poplar/detail/Describe.hpp"
#include "poplin/codelets.hpp"
#include "poputil/TileMapping.hpp"

namespace isobatch::testing {
namespace {

struct Sum : Vertex {
  Input<Vector<float>> in;
  Output<float> out;

  void compute() const { *out = std::accumulate(in.begin(), in.end(), 0.0F); }
};

struct Scale : Vertex {
  InOut<Vector<float>> values;
  signed char factor = 2;

  [[nodiscard]] bool compute() const {
    for (float& value : values) value *= static_cast<float>(factor);
    return factor != 0;
  }
};

void test_codelets(poplar::detail::CodeletSink& sink) {
  describe<Sum>(sink, "Sum", [](Sum& v, auto name) { name("in", v.in), name("out", v.out); });
  describe<Scale>(sink, "Scale",
                  [](Scale& v, auto name) { name("values", v.values), name("factor", v.factor); });
}

template <typename T>
Reals read_as(Engine& engine, const std::string& handle, std::size_t count) {
  std::vector<T> values(count);
  engine.readTensor(handle, values.data(), values.data() + count);
  return {values.begin(), values.end()};
}

Reals read(Engine& engine, const std::string& handle, const Tensor& tensor) {
  const Type type = tensor.elementType();
  const std::size_t count = tensor.numElements();
  if (type == FLOAT) return read_as<float>(engine, handle, count);
  if (type == HALF) return read_as<half>(engine, handle, count);
  if (type == INT) return read_as<int>(engine, handle, count);
  if (type == UNSIGNED_INT) return read_as<unsigned>(engine, handle, count);
  if (type == LONGLONG) return read_as<std::int64_t>(engine, handle, count);
  return read_as<std::uint8_t>(engine, handle, count);
}

}  // namespace

Device small_device(unsigned tiles, unsigned bytes_per_tile) {
  IPUModel model;
  model.tilesPerIPU = tiles;
  model.memoryBytesPerTile = bytes_per_tile;
  return model.createDevice();
}

std::size_t draw(Random& random, std::size_t least, std::size_t most) {
  return std::uniform_int_distribution<std::size_t>(least, most)(random);
}

Reals indices(Random& random, std::size_t count, std::size_t limit) {
  Reals values(count);
  for (double& value : values) value = static_cast<double>(draw(random, 0, limit - 1));
  return values;
}

Reals eighths(Random& random, std::size_t count) {
  Reals values = indices(random, count, 33);
  for (double& value : values) value = (value / 8) - 2;
  return values;
}

::testing::AssertionResult is_close(const Reals& actual, const Reals& expected, double tolerance) {
  if (actual.size() != expected.size()) {
    return ::testing::AssertionFailure() << actual.size() << " values, not " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const double a = actual[i];
    const double b = expected[i];
    if (a == b || (std::isnan(a) && std::isnan(b))) continue;
    if (std::isfinite(b) && std::abs(a - b) <= tolerance * (1 + std::abs(b))) continue;
    return ::testing::AssertionFailure() << "value " << i << " is " << a << ", not " << b;
  }
  return ::testing::AssertionSuccess();
}

Rig::Rig(const Device& simulated) : device(simulated), graph(simulated) {
  poplin::addCodelets(graph);
  graph.addCodelets(test_codelets);
}

Tensor Rig::input(Type type, const Sizes& shape, const Reals& values) {
  Tensor tensor = graph.addVariable(type, shape);
  poputil::mapTensorLinearly(graph, tensor, 3, 1);
  graph.setInitialValue<double>(tensor, values);
  return tensor;
}

Tensor Rig::on_tile(unsigned tile, const Sizes& shape, const std::string& name, Type type) {
  Tensor tensor = graph.addVariable(type, shape, name);
  graph.setTileMapping(tensor, tile);
  return tensor;
}

VertexRef Rig::vertex(ComputeSet set, unsigned tile, const std::string& name,
                      ArrayRef<Graph::ConnectionDesc> fields) {
  const VertexRef added = graph.addVertex(set, name, fields);
  graph.setTileMapping(added, tile);
  return added;
}

Engine& Rig::build(const OptionFlags& options) { return engine.emplace(graph, prog, options); }

std::vector<Reals> Rig::run(const std::vector<Tensor>& outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i)
    graph.createHostRead(std::to_string(i), outputs[i]);
  Engine& built = build();
  built.loadAndRun(device);
  std::vector<Reals> results(outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    results[i] = read(built, std::to_string(i), outputs[i]);
  return results;
}

double tolerance_of(Type type) { return type == HALF ? 1e-3 : 1e-5; }

void for_each_case(int rounds, const std::function<void(Random&, Rig&, Type)>& body) {
  Random random(0);
  const Isa before = active_isa();
  const std::vector<Isa> isas = supported_isas();
  for (int round = 0; round < rounds && !::testing::Test::HasFailure(); ++round) {
    SCOPED_TRACE(round);
    set_active_isa(isas[(round / 6) % isas.size()]);
    Rig rig(std::array{1U, 7U, 64U}.at(round % 3));
    body(random, rig, round % 2 == 0 ? FLOAT : HALF);
  }
  set_active_isa(before);
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "isobatch-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::runtime_error(std::strerror(errno));
  path = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace isobatch::testing

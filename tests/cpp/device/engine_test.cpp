#include <sstream>

#include "isobatch/core/parallel.hpp"
#include "rig.hpp"

namespace isobatch::testing {
namespace {

/// One compute set, and [0, 1, 2, 3] over two tiles.
struct OneStep : Rig {
  OneStep() {
    prog.add(Execute(set));
    graph.setTileMapping(x.slice(2, 4), 1);
    graph.setInitialValue<int>(x, {0, 1, 2, 3});
  }

  ComputeSet set = graph.addComputeSet("step");
  Tensor x = on_tile(0, {4}, "x");
  Tensor y = on_tile(2, {4}, "y");
};

TEST(Engine, RunsVerticesOnAnyViewsAndTiles) {
  OneStep rig;
  rig.vertex(rig.set, 3, "Sum", {{"in", rig.x}, {"out", rig.y[0]}});
  rig.vertex(rig.set, 0, "Sum", {{"in", rig.x[3].expand({0}).broadcast(5, 0)}, {"out", rig.y[1]}});
  const VertexRef by_entry = rig.vertex(rig.set, 0, "Sum", {{"out", rig.y[2]}});
  rig.graph.connect(by_entry["in"], {rig.x[3], rig.x[1]});
  const ComputeSet second = rig.graph.addComputeSet();
  rig.vertex(second, 1, "Scale", {{"values", rig.x.reshape({2, 2}).transpose()[1]}});
  rig.vertex(second, 1, "Scale", {{"values", rig.x.slice(2, 3)}, {"factor", -1}});
  rig.prog.add(Repeat(3, Execute(second)));
  EXPECT_EQ(rig.run({rig.y.slice(0, 3), rig.x}), (std::vector<Reals>{{6, 15, 4}, {0, 8, -2, 24}}));
}

TEST(Engine, RefusesConflictsWithinAComputeSet) {
  OneStep writes;
  writes.vertex(writes.set, 0, "Scale", {{"values", writes.x.slice(0, 3)}});
  writes.vertex(writes.set, 1, "Scale", {{"values", writes.x.slice(2, 4)}});
  EXPECT_REFUSED(
      graph_cycle_error, writes.build(),
      "vertex 1 (Scale) of 'step' on tile 1 writes elements of tensor 'x' that vertex 0");
  OneStep reads;
  reads.vertex(reads.set, 0, "Sum", {{"in", reads.x}, {"out", reads.x[0]}});
  EXPECT_NO_THROW(reads.build());
  reads.vertex(reads.set, 0, "Scale", {{"values", reads.x.slice(3, 4)}});
  EXPECT_REFUSED(graph_cycle_error, reads.build(), "reads elements of tensor 'x' that vertex 1");
  OneStep twice;
  twice.vertex(twice.set, 0, "Scale", {{"values", twice.x.broadcast(2, 0)}});
  EXPECT_REFUSED(graph_cycle_error, twice.build(), "tensor 'x' twice");
}

TEST(Engine, RefusesBadVertices) {
  using Fields = std::vector<Graph::ConnectionDesc>;
  const auto build = [](const char* name, const std::function<Fields(OneStep&)>& fields) {
    OneStep rig;
    rig.vertex(rig.set, 0, name, fields(rig));
    rig.build();
  };
  const auto scaling = [&](const std::function<Tensor(OneStep&)>& values) {
    build("Scale", [&](OneStep& r) { return Fields{{"values", values(r)}}; });
  };
  const auto setting = [&](const char* field, int value) {
    build("Scale", [&](OneStep& r) { return Fields{{"values", r.x}, {field, value}}; });
  };
  const auto none = [](OneStep&) { return Fields(); };
  EXPECT_REFUSED(graph_connection_error, build("Scale", none),
                 "'values', of type InOut<Vector<float>>, is not connected");
  EXPECT_REFUSED(unknown_vertex_type, build("Product", none), "'Product'");
  EXPECT_REFUSED(type_error, scaling([](auto& r) { return r.x.reinterpret(INT); }),
                 "tensor 'x' of type int");
  EXPECT_REFUSED(graph_connection_error, scaling([](auto& r) { return r.x.reshape({2, 2}); }),
                 "rank 2");
  EXPECT_REFUSED(unknown_field, setting("scale", 1), "no public field 'scale'");
  EXPECT_REFUSED(type_error, setting("factor", 300), "cannot hold 300");
  EXPECT_REFUSED(type_error, setting("values", 1), "takes a tensor");
  OneStep rig;
  const Tensor one = rig.graph.addConstant(FLOAT, {1}, 1, "one");
  EXPECT_REFUSED(invalid_tile_mapping, rig.build(), "[0, 1) of tensor 'one' are not mapped");
  rig.graph.setTileMapping(one, 0);
  const VertexRef vertex = rig.graph.addVertex(rig.set, "Scale", {{"values", one}});
  EXPECT_REFUSED(invalid_tile_mapping, rig.build(), "vertex 0 (Scale) of 'step' is not mapped");
  rig.graph.setTileMapping(vertex, 0);
  EXPECT_REFUSED(graph_connection_error, rig.build(), "would write the constant tensor 'one'");
  rig.graph.setFieldSize(vertex["values"], 2);
  rig.graph.connect(vertex["values"][0], rig.x[0]);
  EXPECT_REFUSED(graph_connection_error, rig.build(), "nothing connected to entry 1");
  rig.graph.connect(vertex["values"][2], rig.x[0]);
  EXPECT_REFUSED(index_error, rig.build(), "no entry 2");
}

TEST(Engine, ReportsTheSameFailureOnAnyNumberOfThreads) {
  Rig rig(64);
  const ComputeSet set = rig.graph.addComputeSet("step");
  for (unsigned tile = 0; tile < 64; ++tile) {
    rig.vertex(set, tile, "Scale",
               {{"values", rig.on_tile(tile, {20'000})}, {"factor", tile < 30 ? 1 : 0}});
  }
  rig.prog.add(Execute(set));
  Engine& engine = rig.build();
  for (const int threads : {1, 2}) {
    set_num_threads(threads);
    EXPECT_REFUSED(poplar::runtime_error, engine.loadAndRun(rig.device),
                   "on tile 30 returned false");
  }
}

TEST(Program, IsAValue) {
  OneStep rig;
  Sequence shift{Copy(rig.x.slice(0, 3), rig.x.slice(1, 4))};
  const Program once = shift;  // NOLINT(performance-unnecessary-copy-initialization)
  shift.add(shift);
  rig.prog = Sequence{Copy(rig.x, rig.y), once, Repeat(0, shift)};
  EXPECT_EQ(rig.run({rig.x, rig.y}), (std::vector<Reals>{{0, 0, 1, 2}, {0, 1, 2, 3}}));
  const auto grow = [&](const std::function<Program(const Program&)>& wrap) {
    Program program = once;
    for (int i = 0; i < 300; ++i) program = wrap(program);
  };
  EXPECT_REFUSED(control_program_error, grow([](const auto& p) { return Repeat(1, p); }), "nested");
  EXPECT_REFUSED(control_program_error,
                 grow([](const auto& p) { return Repeat(1, Sequence{p, p}); }), "2^22 steps");
  EXPECT_REFUSED(control_program_error, Copy(rig.x, rig.y[0]), "shape [4]");
  EXPECT_REFUSED(type_error, Copy(rig.x, rig.y.reinterpret(INT)), "float");
  EXPECT_REFUSED(control_program_error, If(rig.x[0], once, once), "one bool or integer");
}

TEST(Engine, BranchesAndStreams) {
  Rig rig(Device::createCPUDevice());
  const Tensor flag = rig.on_tile(0, {}, "flag", BOOL);
  const Tensor values = rig.input(INT, {2}, {5, 7});
  const DataStream out = rig.graph.addDeviceToHostFIFO("out", INT, 1);
  rig.prog.add(Repeat(3, Sequence{Copy(rig.graph.addHostToDeviceFIFO("flags", BOOL, 1), flag),
                                  If(flag, Copy(values[0], out), Copy(values[1], out))}));
  Engine& engine = rig.build();
  EXPECT_REFUSED(poplar::runtime_error, engine.run(), "not loaded");
  EXPECT_REFUSED(poplar::runtime_error, engine.load(small_device(2)), "the device has 2 tiles");
  engine.load(rig.device);
  EXPECT_REFUSED(poplar::runtime_error, engine.run(1), "no program 1");
  EXPECT_REFUSED(stream_connection_error, engine.run(), "'flags' is not connected");
  std::vector<std::uint8_t> flags{9, 0};
  std::vector<int> got;
  EXPECT_REFUSED(stream_connection_error,
                 engine.connectStream("out", flags.data(), flags.data() + 2), "entries of 4 bytes");
  EXPECT_REFUSED(stream_connection_error, engine.connectStream("in", flags.data()),
                 "no stream 'in'");
  EXPECT_REFUSED(tensor_io_state_error, engine.readTensor("x", nullptr, nullptr), "handle 'x'");
  engine.connectStream("flags", flags.data(), flags.data() + 2);
  engine.connectStreamToCallback("out",
                                 [&](void* entry) { got.push_back(*static_cast<int*>(entry)); });
  engine.run();
  engine.run();
  EXPECT_EQ(got, (std::vector{5, 7, 5, 7, 5, 7}));
  engine.connectStreamToCallback("out", [&](void*) { engine.load(rig.device); });
  EXPECT_REFUSED(poplar::runtime_error, engine.run(), "callback cannot");
  EXPECT_REFUSED(invalid_option, rig.build({{"fast", "true"}}), "no option 'fast'");
  rig.prog.add(Copy(values, out));
  EXPECT_REFUSED(control_program_error, rig.build(), "'out' has 1 elements");
}

TEST(Engine, PrintsTensorsOfAnyRank) {
  Rig rig;
  const Tensor t = rig.input(INT, {2, 2, 1}, {1, 2, 3, -4});
  rig.prog =
      Sequence{PrintTensor("t", t), PrintTensor(t[0][0][0]), PrintTensor("none", t.slice(0, 0))};
  std::ostringstream out;
  Engine& engine = rig.build();
  engine.setPrintTensorStream(out);
  engine.loadAndRun(rig.device);
  EXPECT_EQ(out.str(), "t: [\n [\n  [1]\n  [2]\n ]\n [\n  [3]\n  [-4]\n ]\n]\n1\nnone: []\n");
}

/// A program beside a plain interpreter of it, over variables of two elements.
struct Interpreted {
  Program program;
  std::function<void(Reals&)> run;
};

// NOLINTNEXTLINE(misc-no-recursion)
Interpreted random_program(Random& random, const Tensor& all, const Tensor& truths, int depth) {
  const std::size_t kind = depth == 0 ? 0 : draw(random, 1, 5);
  if (kind == 0) {
    const std::size_t size = draw(random, 0, 3) == 0 ? 1 : 2;
    const std::size_t from = size * draw(random, 0, (all.dim(0) / size) - 1);
    const std::size_t to = size * draw(random, 0, (all.dim(0) / size) - 1);
    return {Copy(all.slice(from, from + size), all.slice(to, to + size)), [=](Reals& v) {
              for (std::size_t i = 0; i < size; ++i) v[to + i] = v[from + i];
            }};
  }
  const Interpreted a = random_program(random, all, truths, depth - 1);
  const Interpreted b = random_program(random, all, truths, depth - 1);
  const unsigned count = kind == 1 ? draw(random, 0, 3) : 1;
  if (kind == 2) {
    const std::size_t truth = draw(random, 0, 1);
    return {If(truths[truth], a.program, b.program), truth == 1 ? a.run : b.run};
  }
  return {Repeat(count, Sequence{a.program, b.program}), [=](Reals& v) {
            for (unsigned i = 0; i < count; ++i) a.run(v), b.run(v);
          }};
}

// The host shares buffers by the same lifetimes as the accounting, so a short one shows as a value.
TEST(Engine, SharingMemoryNeverChangesAResult) {
  Random random(1);
  for (int round = 0; round < 400; ++round) {
    Rig rig;
    Reals model{1, 2, 3, 4};
    std::vector<Tensor> variables{rig.input(FLOAT, {4}, model)};
    for (int i = 0; i < 5; ++i) variables.push_back(rig.on_tile(0, {2}));
    model.resize(14);
    const Tensor truths = rig.input(BOOL, {2}, {0, 1});
    std::vector<Interpreted> parts;
    for (int i = 0; i < 5; ++i) {
      const std::size_t v = draw(random, 1, 5);
      rig.prog.add(Copy(variables[0].slice(1, 3), variables[v]));
      parts.push_back(
          random_program(random, concat(variables), truths, static_cast<int>(draw(random, 0, 2))));
      parts.back().run = [v, run = parts.back().run](Reals& m) {
        m[2 + (2 * v)] = m[1], m[3 + (2 * v)] = m[2], run(m);
      };
      rig.prog.add(parts.back().program);
    }
    rig.prog = Sequence{Repeat(2, rig.prog)};
    for (int i = 0; i < 10; ++i) parts[i % 5].run(model);
    model.resize(4);
    ASSERT_EQ(rig.run(variables[0]), model) << round;
  }
}

}  // namespace
}  // namespace isobatch::testing

#include <fstream>

#include "poputil/VertexTemplates.hpp"
#include "rig.hpp"

namespace isobatch::testing {
namespace {

namespace fs = std::filesystem;

class Codelets : public ::testing::Test {
 public:
  Codelets() { setenv("ISOBATCH_CACHE_DIR", folder.path.c_str(), 1); }
  ~Codelets() override {
    unsetenv("ISOBATCH_CACHE_DIR");
    unsetenv("ISOBATCH_CXX");
  }

  [[nodiscard]] std::string source(const std::string& name, const std::string& text) const {
    std::ofstream(folder.path / name) << "#include <poplar/Vertex.hpp>\nusing namespace poplar;\n"
                                      << text;
    return folder.path / name;
  }

  /// Runs one vertex, with `out` connected to the element that is returned.
  static double run_one(const std::string& path, const std::string& name,
                        const char* field = "out") {
    Rig rig;
    rig.graph.addCodelets(path);
    const ComputeSet set = rig.graph.addComputeSet("step");
    const Tensor out = rig.on_tile(0, {1});
    rig.vertex(set, 1, name, {{field, out}});
    rig.prog.add(Execute(set));
    return rig.run(out)[0];
  }

  TemporaryFolder folder;
};

TEST_F(Codelets, TakeEveryKindOfField) {
  Rig rig;
  rig.graph.addCodelets(source("it's \"$(a)\" -o.cpp", R"(
    static float helper() { return 100; }
    class Rows;
    namespace mine {
    template <typename T, int Offset> class Mix : public Vertex {
     public:
      Input<T> scalar;
      Input<Vector<T, VectorLayout::ONE_PTR, 16>> aligned;
      Vector<Input<T>> scalars;
      Vector<int> weights;
      const unsigned count;
      InOut<T> total;
      bool compute() {
        for (unsigned i = 0; i < count; ++i) *total += aligned[i] * *scalars[i] * weights[i];
        *total += *scalar + Offset + helper();
        return reinterpret_cast<unsigned long>(&aligned[0]) % 16 == 0;
      }
    };
    })"));
  rig.graph.addCodelets(source("rows.cpp", R"(
    static float helper() { return 0; }
    class Rows : public MultiVertex {
     public:
      Rows();
      Vector<Input<Vector<float>>> in;
      Output<Vector<float>> sums;
      void compute(unsigned worker) {
        for (unsigned i = worker; i < in.size(); i += numWorkers()) {
          auto& row = in[i];
          sums[i] = helper();
          for (const auto& value : row) sums[i] += value;
        }
      }
    };)"));
  const Tensor h = rig.input(HALF, {4}, {0.5, 1, 2, 3});
  const Tensor total = rig.input(HALF, {}, {4});
  const Tensor x =
      rig.input(FLOAT, {8, 2}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16});
  const Tensor sums = rig.on_tile(2, {13});
  const ComputeSet set = rig.graph.addComputeSet();
  const VertexRef mix = rig.vertex(set, 0, poputil::templateVertex("mine::Mix", HALF, -3),
                                   {{"scalar", h[0]},
                                    {"aligned", h.slice(1, 3)},
                                    {"scalars", h.slice(2, 4)},
                                    {"count", 2},
                                    {"total", total}});
  rig.graph.setInitialValue(mix["weights"], std::vector{1, 10});
  rig.vertex(set, 0, "Rows", {{"in", x.slice(1, 2, 1)}, {"sums", sums.slice(0, 8)}});
  rig.vertex(set, 1, "Rows", {{"in", x.transpose()}, {"sums", sums.slice(8, 10)}});
  const VertexRef ragged = rig.vertex(set, 1, "Rows", {{"sums", sums.slice(10, 13)}});
  rig.graph.connect(ragged["in"], {x[0], x[0].slice(0, 0), x.transpose()[1]});
  rig.prog.add(Execute(set));
  EXPECT_EQ(rig.run({total, sums}),
            (std::vector<Reals>{{163.5}, {2, 4, 6, 8, 10, 12, 14, 16, 64, 72, 3, 0, 72}}));
}

TEST_F(Codelets, ComputeWithScalarHalvesAndNeverReadTheirOwnWrites) {
  Rig rig;
  rig.graph.addCodelets(source("a.cpp", R"(
    struct Reverse : Vertex {
      Input<Vector<half>> in;
      Input<half> scale;
      Output<Vector<half>> out;
      void compute() {
        const float wide = scale;
        const half narrow = scale;
        for (unsigned i = 0; i < 4; ++i) out[i] = in[3 - i] * scale + (wide - narrow);
      }
    };)"));
  const Tensor x = rig.input(HALF, {4}, {1, 2, 3, 4});
  const ComputeSet set = rig.graph.addComputeSet();
  rig.vertex(set, 3, "Reverse", {{"in", x}, {"scale", rig.input(HALF, {}, {2})}, {"out", x}});
  rig.prog.add(Execute(set));
  EXPECT_EQ(rig.run(x), (Reals{8, 6, 4, 2}));
}

TEST_F(Codelets, AreCachedUntilAHeaderChanges) {
  const std::string path = source("a.cpp", R"(#include "value.hpp"
    struct Set : Vertex { Output<Vector<float>> out; void compute() { out[0] = kValue; } };)");
  const fs::path log = folder.path / "calls";
  const fs::path compiler = folder.path / "counting c++";
  std::ofstream(compiler) << "#!/bin/sh\necho >> " << log << "\nexec c++ \"$@\"\n";
  fs::permissions(compiler, fs::perms::owner_all);
  setenv("ISOBATCH_CXX", compiler.c_str(), 1);
  // Each graph preprocesses the source; only new text is compiled.
  for (const auto& [value, calls] : {std::pair(1, 2), {1, 3}, {2, 5}}) {
    std::ofstream(folder.path / "value.hpp") << "constexpr int kValue = " << value << ";\n";
    EXPECT_EQ(run_one(path, "Set"), value);
    EXPECT_EQ(fs::file_size(log), calls);
  }
  EXPECT_EQ(fs::status(folder.path / "codelets").permissions(), fs::perms::owner_all);
  fs::permissions(folder.path / "codelets", fs::perms::all);
  EXPECT_REFUSED(graph_program_compilation_error, run_one(path, "Set"), "nobody else can write");
}

TEST_F(Codelets, SayWhatIsWrong) {
  const std::string path = source("a.cpp", R"(
    struct Two : Vertex { Output<Vector<float>> out; Input<int> forgotten; void compute() {} };
    struct Beyond : Vertex { Output<Vector<float>> out; void compute() { out[1] = 0; } };)");
  EXPECT_REFUSED(graph_connection_error, run_one(path, "Two"),
                 "of type Input<int>, is not connected");
  EXPECT_REFUSED(unknown_field, run_one(path, "Beyond", "result"), "no public field 'result'");
  EXPECT_REFUSED(poplar::runtime_error, run_one(path, "Beyond"),
                 "on tile 1 used element 1 of a field that has 1");
  EXPECT_REFUSED(unknown_vertex_type, run_one(path, "Three"), "'Three'");
  EXPECT_REFUSED(unknown_vertex_type, run_one(path, "other::Two"), "'other::Two'");
  EXPECT_REFUSED(unknown_vertex_type, run_one(path, "Two>(); int x"), "not the name of a class");
  EXPECT_REFUSED(unknown_field, run_one(path, "Two", "out); ("), "not the name of a field");
  EXPECT_REFUSED(graph_program_compilation_error,
                 run_one(source("b.cpp", "struct B : Vertex { nonsense; };"), "B"), "b.cpp:3");
  EXPECT_REFUSED(graph_program_compilation_error, run_one(folder.path, "B"), "is not a file");
  setenv("ISOBATCH_CXX", (folder.path / "absent").c_str(), 1);
  EXPECT_REFUSED(graph_program_compilation_error, run_one(path, "Two"), "needs a C++ compiler");
}

}  // namespace
}  // namespace isobatch::testing

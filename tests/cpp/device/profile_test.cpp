#include "isobatch/device/profile.hpp"

#include <algorithm>
#include <fstream>
#include <sstream>

#include "isobatch/device/reduce.hpp"
#include "poplar/IPUModel.hpp"
#include "rig.hpp"

namespace isobatch::testing {
namespace {

using device::estimate_profile;
using device::Profile;

constexpr std::uint64_t kSync = 104;
constexpr auto kLinear = VariableMappingMethod::LINEAR;

TEST(Profile, CountsWorkersExchangeAndBuffers) {
  Rig rig;
  const Tensor far = rig.on_tile(3, {100}, "far");
  const Tensor sums = rig.on_tile(0, {7}, "sums");
  const ComputeSet set = rig.graph.addComputeSet("step");
  for (unsigned i = 0; i < 7; ++i) {
    rig.graph.setPerfEstimate(rig.vertex(set, 0, "Sum", {{"in", far}, {"out", sums[i]}}), 10, 1);
  }
  rig.vertex(set, 3, "Sum", {{"in", far}, {"out", rig.on_tile(3, {})}});
  rig.prog.add(Repeat(5, Execute(set)));
  const Profile profile = estimate_profile(rig.build());
  // One of six workers runs two vertices; the tile receives 400 bytes once, at 4 a cycle.
  EXPECT_EQ(profile.cycles.compute, 5 * 6 * 20);
  EXPECT_EQ(profile.cycles.exchange, 5 * 100);
  EXPECT_EQ(profile.cycles.sync, 5 * kSync);
  EXPECT_EQ(profile.tile_balance, 0.25);
  EXPECT_EQ(profile.tile_bytes, (std::vector<std::uint64_t>{400 + 28 + (7 * 24), 0, 0, 404 + 24}));
  ASSERT_EQ(profile.steps.size(), 1);
  EXPECT_EQ(profile.steps[0].flops, 7);
  EXPECT_EQ(profile.steps[0].vertices_without_estimate, 1);
  EXPECT_EQ(profile.fullest_tile_contents[0].name, "(exchange buffers of step)");
  // Its neighbour takes the same data from the same bus, but the sender is no faster.
  rig.vertex(set, 1, "Sum", {{"in", far}, {"out", rig.on_tile(1, {})}});
  const Profile shared = estimate_profile(rig.build());
  EXPECT_EQ(shared.steps[0].exchange_bytes, 800);
  EXPECT_EQ(shared.steps[0].cycles.exchange, 100);
}

TEST(Profile, KeepsHostAndBranchesApart) {
  Rig rig;
  const Tensor a = rig.on_tile(0, {2000});
  rig.prog.add(Copy(rig.graph.addHostToDeviceFIFO("a", FLOAT, 2000), a));
  rig.prog.add(If(rig.input(INT, {}, {0}), Copy(a, rig.on_tile(1, {2000})),
                  Copy(a, rig.on_tile(0, {2000}))));
  Engine& engine = rig.build();
  EXPECT_EQ(estimate_profile(engine).cycles.exchange, 1 + 2000);
  EXPECT_EQ(estimate_profile(engine).cycles.host, kSync + 1330);
  std::vector<float> values(2000);
  engine.connectStream("a", values.data());
  engine.loadAndRun(rig.device);
  engine.run();
  EXPECT_EQ(device::executed_profile(engine).cycles.exchange, 2 * (1 + 1000));
}

TEST(Profile, FollowsLifetimes) {
  // a -> b -> c -> d -> a, each 400 bytes on one tile. Only `a` is live between runs.
  const auto peak = [](unsigned room,
                       const std::function<Sequence(std::vector<Program>)>& arrange) {
    Rig rig(small_device(1, room));
    std::vector<Tensor> t;
    for (const char* name : {"a", "b", "c", "d"}) t.push_back(rig.on_tile(0, {100}, name));
    rig.prog = arrange({Copy(t[0], t[1]), Copy(t[1], t[2]), Copy(t[2], t[3]), Copy(t[3], t[0])});
    return estimate_profile(rig.build()).max_tile_bytes;
  };
  const auto chain = [](const auto& p) { return Sequence{p[0], p[1], p[2], p[3]}; };
  EXPECT_EQ(peak(1200, chain), 1200);
  EXPECT_EQ(peak(9999, [&](const auto& p) { return Sequence{Repeat(2, chain(p)), chain(p)}; }),
            1200);
  EXPECT_EQ(
      peak(9999,
           [](const auto& p) { return Sequence{p[0], Repeat(2, Sequence{p[1], p[2], p[3]})}; }),
      1600);
  EXPECT_REFUSED(graph_memory_allocation_error, peak(1199, chain),
                 "tile 0 needs 1200 bytes but has 1199. Largest on it: 'a' (400), 'b'");
}

TEST(Profile, DescribesAProgramThatDoesNotFit) {
  const TemporaryFolder folder;
  Rig rig(small_device(2, 100));
  rig.on_tile(1, {26}, "a\"\\\n\xC3\xA9\xFF");
  Engine& engine = rig.build({{"debug.allowOutOfMemory", "true"},
                              {"autoReport.all", "true"},
                              {"autoReport.directory", folder.path}});
  std::ostringstream json;
  json << std::ifstream(folder.path / "profile.json").rdbuf();
  EXPECT_EQ(json.str(),
            R"({"target":{"name":"custom","simulated":true,"tiles":2,"bytes_per_tile":100,)"
            R"("clock_hz":1330000000.0},"cycles":{"compute":0,"exchange":0,"sync":0,)"
            R"("on_chip":0,"host":0},"calibrated":false,"tile_balance":0.0,"fits":false,)"
            R"("max_tile_bytes":104,"fullest_tile":1,"fullest_tile_contents":[{"name":"a\"\\\n)"
            "\xC3\xA9\xEF\xBF\xBD"
            R"(","bytes":104}],"tile_bytes":[0,104],"tile_compute_cycles":[0,0],"steps":[]})"
            "\n");
  EXPECT_NE(to_text(estimate_profile(engine)).find("104  a\"\\\\x0a"), std::string::npos);
  EXPECT_REFUSED(graph_memory_allocation_error, engine.load(rig.device), "tile 1 needs 104");
}

Profile profile_of(const char* chip, Type type, std::optional<ops::Reduction> scatter,
                   std::size_t rows, std::size_t channels, std::size_t count) {
  Rig rig(IPUModel(chip).createDevice());
  const Tensor x = rig.graph.addVariable(type, {scatter ? count : rows, channels}, kLinear);
  const Tensor index = rig.graph.addVariable(INT, {count}, kLinear);
  static_cast<void>(scatter ? device::scatter(rig.graph, x, {index, rows}, *scatter, rig.prog)
                            : device::gather(rig.graph, x, index, rig.prog));
  return estimate_profile(rig.build());
}

TEST(Calibration, IsClaimedOnlyForWhatWasMeasured) {
  EXPECT_TRUE(profile_of("bow", FLOAT, {}, 9, 4, 9).calibrated);
  EXPECT_TRUE(profile_of("bow", FLOAT, ops::Reduction::Sum, 9, 4, 9).calibrated);
  EXPECT_FALSE(profile_of("bow", FLOAT, ops::Reduction::Max, 9, 4, 9).calibrated);
  EXPECT_FALSE(profile_of("bow", HALF, {}, 9, 4, 9).calibrated);
  EXPECT_NE(to_text(profile_of("mk2", FLOAT, {}, 9, 4, 9)).find("uncalibrated estimate"),
            std::string::npos);
}

// Every third size of the widths that were not fitted. benchmarks/calibrate.py takes them all.
TEST(Calibration, PredictsHeldOutWidths) {
  const char* const given = std::getenv("ISOBATCH_DATA");
  const auto folder = std::filesystem::path(given != nullptr ? given : DEFAULT_DATA) / "bow";
  if (!exists(folder)) GTEST_SKIP() << "no measurements: set ISOBATCH_DATA to the folder with bow/";
  for (const bool is_gather : {true, false}) {
    std::ifstream file(folder / (is_gather ? "gather.csv" : "scatter_add.csv"));
    file.ignore(1000, '\n');
    Reals errors;
    std::size_t held_out = 0;
    char comma = 0;
    double cycles = 0;
    for (std::size_t a = 0, width = 0, b = 0;
         file >> a >> comma >> width >> comma >> b >> comma >> cycles;) {
      if ((width != 32 && width != 512) || held_out++ % 3 != 0) continue;
      const Profile profile = is_gather
                                  ? profile_of("bow", FLOAT, {}, a, width, b)
                                  : profile_of("bow", FLOAT, ops::Reduction::Sum, b, width, a);
      errors.push_back(std::abs((static_cast<double>(profile.cycles.on_chip()) / cycles) - 1));
    }
    ASSERT_GT(errors.size(), 50);
    std::ranges::sort(errors);
    EXPECT_LE(errors[errors.size() / 2], 0.10) << is_gather;
    EXPECT_LE(errors[errors.size() * 9 / 10], 0.25) << is_gather;
  }
}

}  // namespace
}  // namespace isobatch::testing

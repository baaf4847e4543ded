#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <random>
#include <vector>

#include "../throws.hpp"
#include "poplar/Engine.hpp"
#include "poputil/exceptions.hpp"

namespace isobatch::testing {

using namespace poplar;
using namespace poplar::program;
using Reals = std::vector<double>;
using Sizes = std::vector<std::size_t>;
using Random = std::mt19937_64;

inline constexpr double kNan = __builtin_nan("");
inline constexpr double kInf = __builtin_inf();

Device small_device(unsigned tiles, unsigned bytes_per_tile = 638'976);
std::size_t draw(Random& random, std::size_t least, std::size_t most);
/// Multiples of 1/8 in [-2, 2]: halves hold them, sums of them are exact, and many are equal.
Reals eighths(Random& random, std::size_t count);
/// Each in [0, limit).
Reals indices(Random& random, std::size_t count, std::size_t limit);
/// The tolerance is relative to `1 + |expected|`. NaN matches NaN.
::testing::AssertionResult is_close(const Reals& actual, const Reals& expected,
                                    double tolerance = 0);

/// A graph with all built-in codelets, and the engine for `prog`.
class Rig {
 public:
  explicit Rig(const Device& simulated);
  explicit Rig(unsigned tiles = 4) : Rig(small_device(tiles)) {}

  /// A variable that is mapped linearly and starts with these values.
  Tensor input(Type type, const Sizes& shape, const Reals& values);
  Tensor on_tile(unsigned tile, const Sizes& shape, const std::string& name = "",
                 Type type = FLOAT);
  /// Adds a vertex of a class of `test_codelets`.
  VertexRef vertex(ComputeSet set, unsigned tile, const std::string& name,
                   ArrayRef<Graph::ConnectionDesc> fields);
  Engine& build(const OptionFlags& options = {});
  /// Builds, runs once, and reads the tensors.
  std::vector<Reals> run(const std::vector<Tensor>& outputs);
  Reals run(const Tensor& output) { return run(std::vector{output})[0]; }

  Device device;
  Graph graph;
  Sequence prog;
  std::optional<Engine> engine;
};

double tolerance_of(Type type);
/// Calls `body` on machines of several sizes, with floats and halves, on each instruction set.
void for_each_case(int rounds, const std::function<void(Random&, Rig&, Type)>& body);

/// A folder that is removed afterwards.
struct TemporaryFolder {
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::filesystem::path path;
};

}  // namespace isobatch::testing

/// `call` must throw an `Error` whose message holds `text`.
#define EXPECT_REFUSED(Error, call, text) \
  EXPECT_TRUE(::isobatch::testing::throws<Error>([&] { static_cast<void>(call); }, text))
#define EXPECT_BAD_ARGUMENT(call, text) EXPECT_REFUSED(poputil::poplibs_error, call, text)

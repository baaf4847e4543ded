#include <algorithm>
#include <cmath>

#include "poplin/MatMul.hpp"
#include "popops/Cast.hpp"
#include "popops/DynamicSlice.hpp"
#include "popops/ElementWise.hpp"
#include "popops/Reduce.hpp"
#include "popops/Zero.hpp"
#include "rig.hpp"

namespace isobatch::testing {
namespace {

using popops::Operation;
using popops::expr::BinaryOpType;
using popops::expr::UnaryOpType;
using Binary = double (*)(double, double);

TEST(ElementWise, AppliesUnaryOps) {
  using enum UnaryOpType;
  const std::vector<std::pair<UnaryOpType, double (*)(double)>> cases{
      {ABSOLUTE, fabs},
      {CEIL, ceil},
      {COS, cos},
      {ERF, erf},
      {EXPONENT, exp},
      {EXPONENT_MINUS_ONE, expm1},
      {FLOOR, floor},
      {LOGARITHM, log},
      {LOGARITHM_ONE_PLUS, log1p},
      {ROUND, round},
      {SIN, sin},
      {SQRT, sqrt},
      {TANH, tanh},
      {NEGATE, [](double x) { return -x; }},
      {RELU, [](double x) { return x < 0 ? 0 : x; }},
      {SIGNUM, [](double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1, x); }},
      {SQUARE, [](double x) { return x * x; }},
      {INVERSE, [](double x) { return 1 / x; }},
      {RSQRT, [](double x) { return 1 / sqrt(x); }},
      {SIGMOID, [](double x) { return (1 + tanh(x / 2)) / 2; }},
      {IS_FINITE, [](double x) { return std::isfinite(x) ? 1.0 : 0; }},
      {IS_INF, [](double x) { return std::isinf(x) ? 1.0 : 0; }},
      {IS_NAN, [](double x) { return std::isnan(x) ? 1.0 : 0; }}};
  const Reals x{-kInf, -2.5, -1, 0, 0.125, 1.5, 7, kInf, kNan};
  for (const Type type : {FLOAT, HALF}) {
    for (const auto& [op, f] : cases) {
      Rig rig;
      Reals expected = x;
      std::ranges::transform(x, expected.begin(), f);
      const Tensor out = popops::map(rig.graph, op, rig.input(type, {x.size()}, x), rig.prog);
      EXPECT_TRUE(is_close(rig.run(out), expected, tolerance_of(type))) << static_cast<int>(op);
    }
  }
}

TEST(ElementWise, BroadcastsBinaryOps) {
  using enum BinaryOpType;
  const std::vector<std::pair<BinaryOpType, std::function<double(double, double)>>> cases{
      {ADD, std::plus{}},
      {DIVIDE, std::divides{}},
      {MULTIPLY, std::multiplies{}},
      {SUBTRACT, std::minus{}},
      {MAXIMUM, Binary{fmax}},
      {MINIMUM, Binary{fmin}},
      {REMAINDER, Binary{fmod}},
      {ATAN2, Binary{atan2}},
      {POWER, Binary{pow}},
      {EQUAL, std::equal_to{}},
      {NOT_EQUAL, std::not_equal_to{}},
      {LESS_THAN, std::less{}},
      {GREATER_THAN, std::greater{}},
      {LESS_THAN_EQUAL, std::less_equal{}},
      {GREATER_THAN_EQUAL, std::greater_equal{}}};
  std::size_t next = 0;
  for_each_case(56, [&](Random& random, Rig& rig, Type type) {
    const auto& [op, f] = cases[(next++ / 2) % cases.size()];
    const std::size_t rows = draw(random, 0, 40);
    const std::size_t columns = draw(random, 1, 40);
    const Reals a = eighths(random, rows);
    const Reals b = eighths(random, columns);
    Reals expected;
    for (std::size_t i = 0; i < rows * columns; ++i)
      expected.push_back(f(a[i / columns], b[i % columns]));
    const Tensor out = popops::map(rig.graph, op, rig.input(type, {rows, 1}, a),
                                   rig.input(type, {columns}, b), rig.prog);
    EXPECT_TRUE(is_close(rig.run(out), expected, tolerance_of(type)));
  });
}

TEST(ElementWise, WorksInPlaceAndAcrossTypes) {
  Rig rig;
  Graph& graph = rig.graph;
  const Tensor m = rig.input(INT, {3, 3}, {1, 2, 3, 4, 5, 6, 7, 8, INT32_MAX});
  popops::addInPlace(graph, m, m.transpose(), rig.prog);
  popops::zero(graph, m.transpose()[0], rig.prog);
  popops::fill(graph, m[0][1], rig.prog, -7);
  const Tensor wild = rig.input(FLOAT, {4}, {-1.75, 1e20, kNan, 0});
  const Tensor truth = popops::cast(graph, wild, BOOL, rig.prog);
  const Tensor two = rig.input(INT, {}, {2});
  const std::vector<Reals> expected{{0, -7, 10, 0, 10, 14, 0, 14, -2},
                                    {-1, INT32_MAX, 0, 0},
                                    {0, 0, 0, 1},
                                    {0, -3, 5},
                                    {0, -1, 0},
                                    {2, 2, 2, -7}};
  EXPECT_EQ(rig.run({m, popops::cast(graph, wild, INT, rig.prog),
                     popops::map(graph, UnaryOpType::LOGICAL_NOT, truth, rig.prog),
                     popops::map(graph, BinaryOpType::DIVIDE, m[0], two, rig.prog),
                     popops::map(graph, BinaryOpType::REMAINDER, m[0], two, rig.prog),
                     popops::select(graph, two, m[0][1], truth, rig.prog)}),
            expected);
  popops::map(graph, BinaryOpType::DIVIDE, two, m, rig.prog);
  EXPECT_REFUSED(poplar::runtime_error, rig.build().loadAndRun(rig.device), "divided by zero");
  EXPECT_BAD_ARGUMENT(popops::add(graph, m, wild, rig.prog), "must be int, not float");
  EXPECT_BAD_ARGUMENT(popops::add(graph, m, m.slice(0, 2), rig.prog), "does not broadcast");
  EXPECT_BAD_ARGUMENT(popops::addInPlace(graph, m[0], m, rig.prog), "a must have the shape [3, 3]");
  EXPECT_BAD_ARGUMENT(popops::zero(graph, m.broadcast(2, 0), rig.prog), "aliases");
  EXPECT_BAD_ARGUMENT(popops::map(graph, UnaryOpType::SQRT, m, rig.prog), "float or half");
  EXPECT_REFUSED(invalid_option, popops::add(graph, m, m, rig.prog, "", {{"a", "b"}}),
                 "no option 'a'");
  Graph bare(rig.device);
  popops::zero(bare, bare.addVariable(INT, {1}, VariableMappingMethod::LINEAR), rig.prog);
  EXPECT_REFUSED(unknown_vertex_type, Engine(bare, Sequence()), "call popops::addCodelets(graph)");
}

TEST(Reduce, MatchesALoopOverAnyDimensions) {
  using enum Operation;
  const std::vector<std::tuple<Operation, double, Binary>> cases{
      {ADD, 0, [](double a, double b) { return a + b; }},
      {MIN, kInf, fmin},
      {MAX, -kInf, fmax},
      {SQUARE_ADD, 0, [](double a, double b) { return a + (b * b); }},
      {LOG_ADD, -kInf, [](double a, double b) { return log(exp(a) + exp(b)); }}};
  for_each_case(90, [&](Random& random, Rig& rig, Type type) {
    const auto& [op, identity, f] = cases[draw(random, 0, cases.size() - 1)];
    const Sizes shape{draw(random, 0, 30), draw(random, 1, 30), draw(random, 1, 30)};
    Sizes dims;
    Sizes kept = shape;
    for (const std::size_t d : {2, 0, 1}) {
      if (draw(random, 0, 1) == 1) dims.push_back(d), kept[d] = 1;
    }
    const Reals x = eighths(random, shape[0] * shape[1] * shape[2]);
    Reals expected(kept[0] * kept[1] * kept[2], identity);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const std::size_t row = i / shape[2];
      double& total =
          expected[((((row / shape[1] % kept[0]) * kept[1]) + (row % kept[1])) * kept[2]) +
                   (i % kept[2])];
      total = f(total, x[i]);
    }
    const Tensor out = popops::reduce(rig.graph, rig.input(type, shape, x), dims, op, rig.prog);
    EXPECT_EQ(out.rank(), 3 - dims.size());
    EXPECT_TRUE(is_close(rig.run(out), expected, 10 * tolerance_of(type)));
  });
}

TEST(Reduce, CastsTheSumOfFloatsAndNotEachOfThem) {
  Rig rig;
  const Tensor x = rig.input(FLOAT, {4}, {0.5, 0.5, 0.5, 0.5});
  EXPECT_EQ(rig.run(popops::reduce(rig.graph, x, INT, {0}, {}, rig.prog)), Reals{2});
}

TEST(Reduce, TakesOtherTypes) {
  Rig rig;
  const Tensor truths = rig.input(BOOL, {2, 2}, {1, 1, 0, 1});
  const auto over = [&](const Tensor& t, Type type, Operation op) {
    return popops::reduce(rig.graph, t, type, {1}, op, rig.prog);
  };
  const std::vector<Reals> expected{{1, 0}, {1, 1}, {2, 1}, {-6e9}};
  EXPECT_EQ(rig.run({over(truths, BOOL, Operation::LOGICAL_AND),
                     over(truths, BOOL, Operation::LOGICAL_OR), over(truths, INT, Operation::ADD),
                     over(rig.input(LONGLONG, {1, 2}, {-3, 2e9}), LONGLONG, Operation::MUL)}),
            expected);
  EXPECT_BAD_ARGUMENT(over(truths[0], BOOL, Operation::ADD), "has no dimension 1");
}

TEST(MatMul, MatchesALoopInEveryLayout) {
  for_each_case(60, [](Random& random, Rig& rig, Type type) {
    const std::size_t groups = draw(random, 0, 1) == 0 ? 1 : draw(random, 0, 5);
    const std::size_t m = draw(random, 1, 30);
    const std::size_t k = draw(random, 0, 3) == 0 ? 900 : draw(random, 0, 20);
    const std::size_t n = draw(random, 1, 20);
    const auto operand = [&](std::size_t rows, std::size_t columns) {
      const Reals values = eighths(random, groups * rows * columns);
      return draw(random, 0, 1) == 0
                 ? rig.input(type, {groups, rows, columns}, values)
                 : rig.input(type, {groups, columns, rows}, values).dimShuffle({0, 2, 1});
    };
    const Tensor a = operand(m, k);
    const Tensor b = operand(k, n);
    const Tensor c = groups == 1 ? poplin::matMul(rig.graph, a[0], b[0], rig.prog)
                                 : poplin::matMulGrouped(rig.graph, a, b, rig.prog, type);
    const std::vector<Reals> got = rig.run({a, b, c});
    Reals expected(groups * m * n);
    for (std::size_t i = 0; i < expected.size() * k; ++i) {
      const std::size_t row = i / k / n;
      expected[i / k] +=
          got[0][(row * k) + (i % k)] * got[1][((((row / m) * k) + (i % k)) * n) + (i / k % n)];
    }
    EXPECT_TRUE(is_close(got[2], expected, tolerance_of(type)));
  });
  Rig rig;
  const Tensor a = rig.on_tile(0, {2, 3});
  EXPECT_BAD_ARGUMENT(poplin::matMul(rig.graph, a, a, rig.prog),
                      "B must have the shape [3, *], not [2, 3]");
}

TEST(DynamicSlice, MatchesALoop) {
  for_each_case(60, [](Random& random, Rig& rig, Type type) {
    const std::size_t width = draw(random, 0, 9) == 0 ? 300 : draw(random, 1, 9);
    const std::size_t rows = draw(random, 1, 6000 / (width + 3));
    const std::size_t count = draw(random, 0, 30'000 / (rows + width)) + draw(random, 0, 40);
    const bool remaps = draw(random, 0, 1) == 1;
    const OptionFlags options{{"paddingIndexUsed", "true"},
                              {"remapOutOfBoundIndices", remaps ? "true" : "false"}};
    const Reals table = eighths(random, rows * width);
    const Reals updates = eighths(random, count * width);
    const Reals offsets = indices(random, count, rows + (remaps ? 3 : 1));
    std::vector<Reals> expected{Reals(count * width), table, table, table};
    for (std::size_t i = 0; i < count * width; ++i) {
      const auto offset = static_cast<std::size_t>(offsets[i / width]);
      if (offset == rows) continue;
      const std::size_t at = (offset < rows ? offset * width : 0) + (i % width);
      expected[0][i] = table[at];
      expected[1][at] = updates[i];
      expected[2][at] += 0.5 * updates[i];
      expected[3][at] = std::max(expected[3][at], updates[i]);
    }
    const auto plan = popops::embedding::plan(rig.graph, type, rows, width, {count}, options);
    const Tensor index = popops::createIndicesTensor(rig.graph, {0}, count, plan, options);
    rig.graph.setInitialValue<double>(index, offsets);
    const Tensor slices = rig.input(type, {count, 1, width}, updates);
    std::vector<Tensor> t(4);
    for (Tensor& each : t) {
      each = popops::createSliceableTensor(rig.graph, type, {rows, width}, {0}, {1}, plan, options);
      rig.graph.setInitialValue<double>(each, table);
    }
    t[0] =
        popops::multiSlice(rig.graph, t[0].transpose(), index, {1}, {1}, rig.prog, plan, options);
    popops::multiUpdate(rig.graph, t[1], slices, index, {0}, {1}, rig.prog, plan, options);
    popops::multiUpdateAdd(rig.graph, t[2], slices, index, rig.input(type, {}, {0.5}), {0}, {1},
                           rig.prog, plan, options);
    popops::multiUpdateMax(rig.graph, t[3], slices, index, {0}, {1}, rig.prog, plan, options);
    const std::vector<Reals> got = rig.run(t);
    for (std::size_t i = 0; i < 4; ++i)
      EXPECT_TRUE(is_close(got[i], expected[i], tolerance_of(type))) << i;
  });
}

TEST(DynamicSlice, ScalesOnlyTheRowsThatItAddsTo) {
  Rig rig;
  const Tensor t = rig.input(FLOAT, {2, 1}, {5, 6});
  popops::multiUpdateAdd(rig.graph, t, rig.input(FLOAT, {1, 1, 1}, {1}),
                         rig.input(UNSIGNED_INT, {1, 1}, {0}), rig.input(FLOAT, {}, {INFINITY}),
                         {0}, {1}, rig.prog, {}, {});
  EXPECT_EQ(rig.run(t), (Reals{INFINITY, 6}));
}

TEST(DynamicSlice, ValidatesOnRequest) {
  Rig rig;
  const Tensor t = rig.input(INT, {2, 1}, {5, 6});
  const Tensor offsets = rig.input(UNSIGNED_INT, {2, 1}, {7, 1});
  const auto slice = [&](const Sizes& dims, const Sizes& sizes, const OptionFlags& options) {
    return popops::multiSlice(rig.graph, t, offsets, dims, sizes, rig.prog, {}, options);
  };
  EXPECT_EQ(rig.run(slice({0}, {1}, {})[1]), Reals{6});
  EXPECT_REFUSED(graph_connection_error, slice({2}, {1}, {}), "has no dimension 2");
  EXPECT_BAD_ARGUMENT(slice({0}, {2}, {}), "only slices of size 1");
  EXPECT_REFUSED(invalid_option, slice({0}, {1}, {{"validateIndices", "yes"}}), "true or false");
  slice({0}, {1}, {{"validateIndices", "true"}});
  EXPECT_REFUSED(poplar::runtime_error, rig.build().loadAndRun(rig.device),
                 "index 7 is not in [0, 2)");
}

}  // namespace
}  // namespace isobatch::testing

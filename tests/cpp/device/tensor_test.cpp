#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "poplar/IPUModel.hpp"
#include "poplar/detail/Half.hpp"
#include "poputil/TileMapping.hpp"
#include "rig.hpp"

namespace isobatch::testing {
namespace {

/// A view beside its plain model: the number of each of its elements.
struct Modelled {
  Tensor tensor;
  Reals elements;
};

/// The elements of `from` that `source(coordinates)` gives for each position of `result`.
Modelled rearranged(const Modelled& from, const Tensor& result,
                    const std::function<Sizes(Sizes)>& source) {
  Modelled out{result, {}};
  for (std::size_t i = 0; i < result.numElements(); ++i) {
    Sizes at(result.rank());
    for (std::size_t d = at.size(), rest = i; d-- > 0; rest /= result.dim(d))
      at[d] = rest % result.dim(d);
    at = source(at);
    std::size_t flat = 0;
    for (unsigned d = 0; d < at.size(); ++d) flat = (flat * from.tensor.dim(d)) + at[d];
    out.elements.push_back(from.elements.at(flat));
  }
  return out;
}

Modelled random_step(Random& random, const Modelled& from) {
  const Tensor& t = from.tensor;
  const unsigned d = draw(random, 0, t.rank() - 1);
  const std::size_t size = t.dim(d);
  const std::size_t cut = draw(random, 0, size - 1);
  const auto along = [&](const Tensor& result, std::size_t shift) {
    return rearranged(from, result, [&](Sizes at) {
      at[d] = (at[d] + shift) % size;
      return at;
    });
  };
  switch (draw(random, 0, t.numElements() > 500 ? 3 : 4)) {
    case 0: return along(t.slice(cut / 2, size, d), cut / 2);
    case 1: return along(concat(t.slice(cut, size, d), t.slice(0, cut, d), d), cut);
    case 2: {
      std::vector<unsigned> order(t.rank());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, random);
      return rearranged(from, t.dimShuffle(order), [&](const Sizes& at) {
        Sizes original(at.size());
        for (std::size_t i = 0; i < at.size(); ++i) original[order[i]] = at[i];
        return original;
      });
    }
    case 3: {
      const std::size_t a = std::gcd(t.numElements(), draw(random, 1, 12));
      const std::size_t b = std::gcd(t.numElements() / a, draw(random, 1, 12));
      return {t.reshape({a, b, t.numElements() / a / b}), from.elements};
    }
    default: return along(t.broadcast(2, d), 0);
  }
}

Modelled counting(Rig& rig, const Sizes& shape, std::size_t size) {
  Reals numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  return {rig.input(FLOAT, shape, numbers), numbers};
}

Reals tiles_of(const Graph& graph, const Tensor& tensor) {
  Reals tiles(tensor.numElements(), -1);
  const auto mapping = graph.getTileMapping(tensor);
  for (std::size_t tile = 0; tile < mapping.size(); ++tile) {
    for (const Interval& i : mapping[tile]) std::fill_n(&tiles[i.begin()], i.size(), tile);
  }
  return tiles;
}

TEST(Tensor, RandomViewsAndMappingsMatchAPlainModel) {
  Random random(0);
  for (int round = 0; round < 150; ++round) {
    Rig rig(5);
    const Modelled whole = counting(rig, {4, 6, 5}, 120);
    Reals tiles = tiles_of(rig.graph, whole.tensor);
    Modelled view = whole;
    for (int step = 0; step < 7; ++step) {
      view = random_step(random, view);
      if (draw(random, 0, 1) == 0) continue;
      const Modelled part = random_step(random, view);
      const unsigned tile = draw(random, 0, 4);
      rig.graph.setTileMapping(part.tensor, tile);
      for (const double element : part.elements) tiles[std::lround(element)] = tile;
    }
    Reals expected;
    for (const double element : view.elements) expected.push_back(tiles[std::lround(element)]);
    ASSERT_EQ(tiles_of(rig.graph, view.tensor), expected);
    const Tensor copy = rig.graph.clone(view.tensor);
    ASSERT_EQ(tiles_of(rig.graph, copy), expected);
    ASSERT_EQ(view.tensor.isParallelWriteable(),
              std::set(view.elements.begin(), view.elements.end()).size() == view.elements.size());
    rig.prog.add(Copy(view.tensor, copy));
    ASSERT_EQ(rig.run({view.tensor, copy}), std::vector(2, view.elements));
  }
}

TEST(Tensor, SurvivesLongChainsOfViews) {
  Rig rig;
  const Modelled all = counting(rig, {3000}, 3000);
  Tensor chain = all.tensor.slice(0, 0);
  for (std::size_t i = 0; i < 3000; ++i) chain = concat(all.tensor.slice(i, i + 1), chain);
  EXPECT_EQ(rig.run(chain), Reals(all.elements.rbegin(), all.elements.rend()));
}

TEST(Tensor, ChangesRank) {
  Rig rig;
  const Tensor t = counting(rig, {2, 3}, 6).tensor;
  EXPECT_EQ(t.expand({0, 2, 1}).shape(), (Sizes{1, 2, 1, 3, 1}));
  EXPECT_EQ(t.expand({0, 2}).squeeze({3, 0}).shape(), t.shape());
  EXPECT_EQ(t[1][2].rank(), 0);
  EXPECT_EQ(rig.run({t.transpose()[2], t.slice({0, 1}, {2, 2})}),
            (std::vector<Reals>{{2, 5}, {1, 4}}));
}

TEST(Tensor, RefusesBadViews) {
  Rig rig;
  const Tensor t = rig.on_tile(0, {2, 3});
  EXPECT_REFUSED(index_error, t[2], "index 2 is not within the shape [2, 3]");
  EXPECT_REFUSED(index_error, t.slice(2, 4, 1), "[2, 4) is not within dimension 1");
  EXPECT_REFUSED(index_error, t.slice(0, 1, 2), "has no dimension 2");
  EXPECT_REFUSED(index_error, t.reshape({4}), "different numbers of elements");
  EXPECT_REFUSED(index_error, t.dimShuffle({0, 0}), "not a permutation");
  EXPECT_REFUSED(index_error, t.squeeze({0}), "does not have the size 1");
  EXPECT_REFUSED(index_error, t.broadcast(1U << 31, 0), "over the limit");
  EXPECT_REFUSED(index_error, concat(t, t.transpose()), "differ outside dimension 0");
  EXPECT_REFUSED(type_error, concat(t, t.reinterpret(INT)), "float and int");
  EXPECT_REFUSED(graph_connection_error, Rig().graph.setTileMapping(t, 0), "does not belong");
  EXPECT_REFUSED(poplar_error, Tensor().rank(), "default-constructed");
  EXPECT_REFUSED(invalid_tile_mapping, rig.graph.setTileMapping(t, 4), "no tile 4");
  EXPECT_REFUSED(invalid_tile_mapping,
                 rig.graph.getTileMapping(rig.graph.addVariable(INT, {1}, "u")), "'u'");
  EXPECT_REFUSED(type_error, rig.graph.addConstant(INT, {}, 0.5), "cannot hold 0.5");
  EXPECT_REFUSED(type_error, rig.graph.addConstant(HALF, {}, 1e6), "cannot hold");
  EXPECT_REFUSED(index_error, rig.graph.addConstant<int>(INT, {3}, {1, 2}), "but 2 values");
}

TEST(Tensor, MapsLinearlyInWholeGrains) {
  Rig rig;
  const Tensor t = rig.graph.addVariable(FLOAT, {101});
  poputil::mapTensorLinearly(rig.graph, t);
  EXPECT_EQ(rig.graph.getTileMapping(t),
            (Graph::TileToTensorMapping{{{0, 34}}, {{34, 68}}, {{68, 101}}, {}}));
}

TEST(Half, RoundsEveryMidpointToEven) {
  const auto value_of = [](int bits) {
    return bits < 1024 ? std::ldexp(bits, -24)
                       : std::ldexp(1024 + (bits % 1024), (bits / 1024) - 25);
  };
  const auto bits_of = [](float value) { return std::bit_cast<std::uint16_t>(half(value)); };
  for (int bits = 0; bits < 0x7C00; ++bits) {
    ASSERT_EQ(std::bit_cast<half>(static_cast<std::uint16_t>(bits | 0x8000)), -value_of(bits));
    const auto middle = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    ASSERT_EQ(bits_of(middle), bits + (bits % 2));
    ASSERT_EQ(bits_of(std::nextafter(middle, 0.0F)), bits);
    ASSERT_EQ(bits_of(std::nextafter(middle, 1e9F)), bits + 1);
  }
  EXPECT_TRUE(is_close({half(kNan), half(-kInf), half(1e9)}, {kNan, -kInf, kInf}));
}

TEST(Tensor, StridesOverAnyView) {
  Rig rig;
  const Tensor x = rig.input(FLOAT, {2, 3}, {0, 1, 2, 3, 4, 5});
  const auto found =
      rig.run({x.strided({2, 2}, {1, 3}, 1), x.strided({2, 2}, {0, 2}),
               x.transpose().strided({3}, {2}, 1), x.slice(1, 2, 1).strided({}, {}, 1)});
  EXPECT_EQ(found, (std::vector<Reals>{{1, 4, 2, 5}, {0, 2, 0, 2}, {3, 4, 5}, {4}}));
  EXPECT_EQ(x.strided({0, 9}, {99, 99}, 99).numElements(), 0);
  EXPECT_REFUSED(index_error, x.strided({2}, {3}, 3), "beyond the tensor's 6 elements");
  EXPECT_REFUSED(index_error, x.strided({2}, {SIZE_MAX}, 1), "beyond");
  EXPECT_REFUSED(index_error, x.strided({2}, {1}, SIZE_MAX), "beyond");
  EXPECT_REFUSED(index_error, x.strided({2}, {1, 1}), "given 2 strides");
}

TEST(Target, HasEachChipsFigures) {
  const auto figures = [](const char* name) {
    const Target target = IPUModel(name).createDevice().getTarget();
    EXPECT_EQ(target.getTargetType(), TargetType::IPU_MODEL);
    return std::tuple(target.getNumTiles(), target.getBytesPerTile(),
                      target.getTileClockFrequency());
  };
  EXPECT_EQ(figures("ipu1"), std::tuple(1216, 262'144, 1.6e9));
  EXPECT_EQ(figures("ipu2"), std::tuple(1472, 638'976, 1.33e9));
  EXPECT_EQ(figures("bow"), std::tuple(1472, 638'976, 1.85e9));
  EXPECT_EQ(figures("ipu21"), figures("c600"));
  EXPECT_EQ(small_device(2).getTarget().getTargetSystemString(), "custom");
  EXPECT_REFUSED(invalid_machine_model, IPUModel("mk9"), "no IPU model 'mk9'");
  EXPECT_REFUSED(invalid_machine_model, small_device(0), "tilesPerIPU must be from 1");
  EXPECT_REFUSED(poplar::runtime_error, Graph(Device()), "Device is empty");
}

}  // namespace
}  // namespace isobatch::testing

// The reference is `ops`, which has plain references of its own.
#include <algorithm>
#include <cmath>
#include <deque>

#include "isobatch/core/parallel.hpp"
#include "isobatch/device/dense.hpp"
#include "isobatch/device/farthest_points.hpp"
#include "isobatch/device/neighbors.hpp"
#include "isobatch/device/quantile.hpp"
#include "isobatch/device/reduce.hpp"
#include "isobatch/device/sort.hpp"
#include "isobatch/device/spline.hpp"
#include "isobatch/ops/dense.hpp"
#include "isobatch/ops/farthest_points.hpp"
#include "poplar/IPUModel.hpp"
#include "poplar/detail/Half.hpp"
#include "rig.hpp"

namespace isobatch::testing {
namespace {

using ops::Reduction;

template <typename T>
Reals reals_of(const Array& array) {
  const auto* const first = reinterpret_cast<const T*>(array.data.get());
  return {first, first + volume(array.shape)};
}

Reals reals(const Array& array) {
  if (array.dtype == DType::Float16) return reals_of<half>(array);
  if (array.dtype == DType::Int64) return reals_of<std::int64_t>(array);
  return array.dtype == DType::Bool ? reals_of<bool>(array) : reals_of<float>(array);
}

/// The same values on the host and on the device.
struct Both {
  Both(Rig& rig, Type type, const Sizes& shape, const Reals& values)
      : tensor(rig.input(type, shape, values)) {
    const std::map<Type, DType> dtypes{
        {FLOAT, DType::Float32}, {HALF, DType::Float16}, {INT, DType::Int32}, {BOOL, DType::Bool}};
    array = {dtypes.at(type), Shape(shape.begin(), shape.end()),
             allocate_buffer(4 * std::ssize(values))};
    const auto fill = [&]<typename T>(T) {
      std::ranges::copy(values, reinterpret_cast<T*>(array.data.get()));
    };
    if (type == FLOAT) fill(float{});
    if (type == HALF) fill(half{});
    if (type == INT) fill(int{});
    if (type == BOOL) fill(bool{});
  }

  Tensor tensor;
  Array array;
};

Both random_values(Random& random, Rig& rig, Type type, const Sizes& shape,
                   bool with_specials = false) {
  Reals values = eighths(
      random, std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies{}));
  for (const double special : {kNan, kInf, -kInf}) {
    if (with_specials && !values.empty()) values[draw(random, 0, values.size() - 1)] = special;
  }
  return {rig, type, shape, values};
}

Both random_index(Random& random, Rig& rig, std::size_t length, std::size_t limit) {
  return {rig, INT, {length}, indices(random, length, limit)};
}

TEST(DeviceOps, BySegmentEqualTheHosts) {
  for_each_case(48, [](Random& random, Rig& rig, Type type) {
    const std::size_t rows = draw(random, 0, 7) == 0 ? 0 : draw(random, 1, 900);
    const auto count = static_cast<std::int64_t>(draw(random, 1, 120));
    const Both x = random_values(random, rig, type, {rows, draw(random, 1, 9)}, true);
    const Both index = random_index(random, rig, rows, count);
    const device::Segments there{index.tensor, static_cast<std::size_t>(count)};
    const auto here = ops::Segments::by_index(index.array, count);
    const auto reduction = static_cast<Reduction>(draw(random, 0, 3));
    const ops::Quantiles q{
        {0.5, 0, 0.3, 1}, static_cast<ops::Interpolation>(draw(random, 0, 4)), -3};
    const auto slots = static_cast<std::int64_t>(draw(random, 0, 12));
    const ops::Quantiles two{{0.3, 0.5}, q.interpolation};
    const Both grad = random_values(random, rig, type, {there.count, 2, x.tensor.dim(1)});
    const auto dense = device::dense_batch(rig.graph, x.tensor, there, slots, 1.5, rig.prog);
    const std::vector<Reals> got = rig.run(
        {device::scatter(rig.graph, x.tensor, there, reduction, rig.prog),
         device::quantile(rig.graph, x.tensor, there, q, rig.prog),
         device::sort_pool(rig.graph, x.tensor, there, slots, rig.prog).values, dense.values,
         dense.mask,
         device::quantile_backward(rig.graph, grad.tensor, x.tensor, there, two, rig.prog)});
    const auto expected = ops::dense_batch(x.array, here, slots, 1.5);
    EXPECT_TRUE(is_close(got[0], reals(segment_reduce(x.array, here, reduction))));
    EXPECT_TRUE(is_close(got[1], reals(quantile(x.array, here, q))));
    EXPECT_TRUE(is_close(got[2], reals(sort_pool(x.array, here, slots))));
    EXPECT_TRUE(is_close(got[3], reals(expected.values)));
    EXPECT_TRUE(is_close(got[4], reals(expected.mask)));
    EXPECT_TRUE(is_close(got[5], reals(quantile_backward(grad.array, x.array, here, two)),
                         tolerance_of(type)));
  });
}

TEST(DeviceOps, ProductsAndFarthestPointsEqualTheHosts) {
  for_each_case(24, [](Random& random, Rig& rig, Type type) {
    const std::size_t rows = draw(random, 1, 300);
    const std::size_t count = draw(random, 30, 60);
    Reals batch = indices(random, rows, draw(random, 1, count));
    std::ranges::sort(batch);
    const Both index(rig, INT, {rows}, batch);
    const Both x = random_values(random, rig, type, {rows, draw(random, 1, 4)});
    Reals signs = indices(random, rows, 2);
    for (double& sign : signs) sign = (2 * sign) - 1;
    signs[draw(random, 0, rows - 1)] = 0;
    signs[draw(random, 0, rows - 1)] = 3;
    const Both factors(rig, type, {rows, 1}, signs);
    const device::Segments there{index.tensor, count};
    const Tensor none = rig.input(BOOL, {rows}, Reals(rows));
    auto got =
        rig.run({device::scatter(rig.graph, factors.tensor, there, Reduction::Product, rig.prog),
                 device::farthest_points(rig.graph, x.tensor, there, none, rows, rig.prog)});
    const auto here = ops::Segments::by_index(index.array, static_cast<std::int64_t>(count));
    EXPECT_EQ(got[0], reals(segment_reduce(factors.array, here, Reduction::Product)));
    std::erase(got[1], device::kNoRow);
    EXPECT_EQ(got[1], reals(ops::farthest_points({x.array, index.array}, {.ratio = 1}).index));
  });
}

TEST(DeviceOps, OrderMoreRowsThanOneTileHolds) {
  constexpr std::size_t kRows = 5000;
  Random random(0);
  Rig rig(small_device(53, 2 * sizeof(float) * kRows / 3));
  const Both x = random_values(random, rig, FLOAT, {kRows, 1});
  const Both index = random_index(random, rig, kRows, 2);
  const auto here = ops::Segments::by_index(index.array, 2);
  const auto got =
      rig.run({device::quantile(rig.graph, x.tensor, {index.tensor, 2}, {}, rig.prog),
               device::sort_pool(rig.graph, x.tensor, {index.tensor, 2}, 9, rig.prog).values});
  EXPECT_EQ(got[0], reals(quantile(x.array, here, {})));
  EXPECT_EQ(got[1], reals(sort_pool(x.array, here, 9)));
}

TEST(DeviceOps, OverEdgesEqualTheHosts) {
  for_each_case(36, [](Random& random, Rig& rig, Type type) {
    const std::size_t nodes = draw(random, 1, 200);
    const std::size_t edges = draw(random, 0, 200);
    const std::size_t in = draw(random, 1, 12);
    const Both x = random_values(random, rig, type, {nodes, in});
    const Both source = random_index(random, rig, edges, nodes);
    const Both target = random_index(random, rig, edges, 50);
    const Both scale = random_values(random, rig, type, {edges});
    const device::Edges there{source.tensor, target.tensor, 50};
    const ops::Edges here{source.array, target.array, 50};
    const auto reduction = static_cast<Reduction>(draw(random, 0, 3));

    const std::vector<std::int64_t> sizes{4, static_cast<std::int64_t>(draw(random, 1, 60))};
    const std::vector<std::int64_t> open{1, 0};
    const ops::Spline spline{sizes, open, static_cast<std::int64_t>(draw(random, 1, 3))};
    const Both pseudo = random_values(random, rig, type, {edges, 2});
    const Both weight = random_values(
        random, rig, type, {static_cast<std::size_t>(volume(sizes)), in, draw(random, 1, 9)});
    const Both rows = random_values(random, rig, type, {edges, in});
    const Both grad = random_values(random, rig, type, {edges, weight.tensor.dim(2)});
    const auto basis = device::spline_basis(rig.graph, pseudo.tensor, spline, rig.prog);
    const device::SplineFilter filter{weight.tensor, basis.basis, basis.weight_index};
    const std::vector<Reals> got = rig.run(
        {device::gather_reduce(rig.graph, x.tensor, there, scale.tensor, reduction, rig.prog),
         basis.basis, basis.weight_index,
         device::spline_weighting(rig.graph, rows.tensor, filter, rig.prog),
         device::spline_conv(rig.graph, x.tensor, there, filter, Reduction::Mean, rig.prog),
         device::spline_weight_gradient(rig.graph, grad.tensor, rows.tensor, filter, rig.prog)});
    const auto own = spline_basis(pseudo.array, spline);
    const ops::SplineFilter own_filter{weight.array, own.basis, own.weight_index};
    EXPECT_TRUE(is_close(got[0], reals(gather_reduce(x.array, here, scale.array, reduction))));
    EXPECT_TRUE(is_close(got[1], reals(own.basis)));
    EXPECT_TRUE(is_close(got[2], reals(own.weight_index)));
    EXPECT_TRUE(
        is_close(got[3], reals(spline_weighting(rows.array, own_filter)), tolerance_of(type)));
    EXPECT_TRUE(is_close(got[4], reals(spline_conv(x.array, here, own_filter, Reduction::Mean)),
                         tolerance_of(type)));
    const auto gradients = spline_weighting_backward(grad.array, rows.array, own_filter);
    EXPECT_TRUE(gradients.weight && is_close(got[5], reals(*gradients.weight), tolerance_of(type)));
  });
}

TEST(DeviceOps, NeighborsEqualTheHosts) {
  for_each_case(60, [](Random& random, Rig& rig, Type type) {
    const auto toss = [&] { return draw(random, 0, 1) == 1; };
    const std::size_t dimensions = toss() ? 2 : draw(random, 1, 20);
    std::deque<Both> owned;
    const auto cloud = [&] {
      const std::size_t count = draw(random, 0, toss() ? 5 : 200);
      const Both& at =
          owned.emplace_back(random_values(random, rig, type, {count, dimensions}, toss()));
      std::pair<device::Points, ops::Points> both{{at.tensor}, {at.array}};
      Reals batch = indices(random, count, 3);
      std::ranges::sort(batch);
      if (toss()) {
        const Both& given = owned.emplace_back(rig, INT, Sizes{count}, batch);
        both.first.batch = given.tensor, both.second.batch = given.array;
      }
      if (toss()) {
        const Both& given = owned.emplace_back(rig, BOOL, Sizes{count}, indices(random, count, 2));
        both.first.mask = given.tensor, both.second.mask = given.array;
      }
      return both;
    };
    ops::NeighborSearch search{.k = static_cast<std::int64_t>(draw(random, 0, 6)),
                               .cosine = toss(),
                               .skip_self = toss(),
                               .neighbors_first = toss()};
    if (!search.cosine && toss()) search.radius = 1;
    const auto x = cloud();
    const auto y = search.skip_self ? x : cloud();
    const auto slots = device::neighbor_slots(rig.graph, x.first, y.first, search, rig.prog);
    const auto expected = neighbor_slots(x.second, y.second, search);
    EXPECT_EQ(rig.run({slots.edge_index, slots.mask}),
              (std::vector{reals(expected.edge_index), reals(expected.mask)}));
  });
}

TEST(DeviceOps, OneProgramServesEveryBatchOnAWholeChip) {
  constexpr std::size_t kNodes = 1200;
  constexpr std::size_t kEdges = 2500;
  constexpr std::size_t kChannels = 32;
  Random random(0);
  for (const char* chip : {"mk1", "c600"}) {
    Rig rig(IPUModel(chip).createDevice());
    const Tensor x =
        rig.graph.addVariable(FLOAT, {kNodes, kChannels}, VariableMappingMethod::LINEAR);
    const Tensor ends = rig.graph.addVariable(INT, {2, kEdges}, VariableMappingMethod::LINEAR);
    rig.graph.createHostWrite("x", x);
    rig.graph.createHostWrite("ends", ends);
    rig.graph.createHostRead("out", device::gather_reduce(rig.graph, x, {ends[0], ends[1], kNodes},
                                                          {}, Reduction::Sum, rig.prog));
    Engine& engine = rig.build();
    engine.load(rig.device);
    for (const std::size_t used : {kNodes, std::size_t{1}, kNodes / 2}) {
      std::vector<float> values(kNodes * kChannels);
      for (float& value : values) value = std::generate_canonical<float, 24>(random);
      const Reals drawn = indices(random, 2 * kEdges, used);
      const std::vector<int> index(drawn.begin(), drawn.end());
      engine.writeTensor("x", values.data(), values.data() + values.size());
      engine.writeTensor("ends", index.data(), index.data() + index.size());
      std::array<std::vector<float>, 2> by_threads{values, values};
      for (const int threads : {1, 2}) {
        set_num_threads(threads);
        engine.run();
        engine.readTensor("out", by_threads.at(threads - 1).data(),
                          by_threads.at(threads - 1).data() + values.size());
      }
      EXPECT_EQ(by_threads[0], by_threads[1]);
      const ops::Edges edges{
          {index.data(), DType::Int32, {kEdges}}, {&index[kEdges], DType::Int32, {kEdges}}, kNodes};
      const Array expected =
          gather_reduce({values, {kNodes, kChannels}}, edges, {}, Reduction::Sum);
      EXPECT_TRUE(is_close({by_threads[0].begin(), by_threads[0].end()}, reals(expected), 1e-4));
    }
  }
}

TEST(DeviceOps, LeaveOutMaskedRows) {
  Rig rig;
  const Tensor x = rig.input(FLOAT, {4, 1}, {1, kNan, 3, 4});
  const device::Segments segments{rig.input(INT, {4}, {1, 99, 1, device::kNoRow}), 2,
                                  rig.input(BOOL, {4}, {1, 0, 1, 1})};
  const auto sorted = device::sort_pool(rig.graph, x, segments, 2, rig.prog);
  const std::vector<Reals> expected{{0, 2}, {0, 1}, {-1, -1, 2, 0}, {0, 0, 3, 1}, {0, 2}};
  EXPECT_EQ(rig.run({device::scatter(rig.graph, x, segments, Reduction::Mean, rig.prog),
                     device::quantile(rig.graph, x, segments, {}, rig.prog), sorted.rows,
                     device::gather(rig.graph, x, sorted.rows.flatten(), rig.prog),
                     device::scatter(rig.graph, segments.index.expand({1}), segments,
                                     Reduction::Sum, rig.prog)}),
            expected);
}

TEST(DeviceOps, LeaveOutEdgesWithoutASource) {
  Rig rig;
  const Tensor x = rig.input(FLOAT, {1, 1}, {5});
  const device::Edges edges{rig.input(INT, {2}, {0, device::kNoRow}), rig.input(INT, {2}, {0, 0}),
                            1};
  const device::SplineFilter filter{rig.input(FLOAT, {1, 1, 1}, {1}),
                                    rig.input(FLOAT, {2, 1}, {1, 1}),
                                    rig.input(INT, {2, 1}, {0, 0})};
  EXPECT_EQ(rig.run({device::gather_reduce(rig.graph, x, edges, {}, Reduction::Min, rig.prog),
                     device::gather_reduce(rig.graph, x, edges, {}, Reduction::Mean, rig.prog),
                     device::spline_conv(rig.graph, x, edges, filter, Reduction::Mean, rig.prog)}),
            (std::vector<Reals>{{5}, {5}, {5}}));
}

TEST(DeviceOps, RefuseBadInput) {
  using Op = std::function<Tensor(Rig&, const Tensor&, const Tensor&)>;
  const auto run = [](const Reals& index, const Op& op) {
    Rig rig;
    rig.run(op(rig, rig.input(FLOAT, {2, 1}, {1, 2}), rig.input(INT, {index.size()}, index)));
  };
  const Op gather = [](Rig& r, auto& x, auto& i) {
    return device::gather(r.graph, x, i, r.prog, "layer");
  };
  const Op scatter = [](Rig& r, auto& x, auto& i) {
    return device::scatter(r.graph, x, {i, 2}, Reduction::Max, r.prog);
  };
  const Op median = [](Rig& r, auto& x, auto& i) {
    return device::quantile(r.graph, x, {i, 2}, {}, r.prog);
  };
  const Op knn = [](Rig& r, auto& x, auto& i) {
    return device::neighbor_slots(r.graph, {x, i}, {x}, {}, r.prog).mask;
  };
  for (const Op& op : {gather, scatter, median}) {
    EXPECT_REFUSED(poplar::runtime_error, run({0, 2}, op), "the index 2 is not in [0, 2)");
    EXPECT_REFUSED(poplar::runtime_error, run({-2, 0}, op), "the index -2");
  }
  const Op no_columns = [](Rig& r, auto& x, auto& i) {
    return device::gather(r.graph, x.slice(0, 0, 1), i, r.prog);
  };
  EXPECT_REFUSED(poplar::runtime_error, run({7}, no_columns), "the index 7 is not in [0, 2)");
  const Op strict = [](Rig& r, auto& x, auto& i) {
    return device::scatter(r.graph, x, {.index = i, .count = 2, .allows_no_row = false},
                           Reduction::Sum, r.prog);
  };
  EXPECT_REFUSED(poplar::runtime_error, run({0, -1}, strict), "the index -1 is negative");
  EXPECT_REFUSED(poplar::runtime_error, run({2}, gather), "'layer/gather/look up'");
  EXPECT_REFUSED(poplar::runtime_error, run({1, 0}, knn), "must be sorted, but 0 follows 1");
  EXPECT_BAD_ARGUMENT(run({0}, scatter), "scatter: index must have the shape [2], not [1]");
  Rig rig;
  const Tensor x = rig.on_tile(0, {2, 1}, "x", HALF);
  const device::Segments segments{rig.on_tile(0, {2}, "index", INT), 1};
  const std::vector<std::int64_t> one{1};
  EXPECT_BAD_ARGUMENT(device::gather(rig.graph, x, x[0], rig.prog), "must be int or unsigned int");
  const Tensor is_first = rig.on_tile(0, {2}, "is_first", poplar::BOOL);
  EXPECT_BAD_ARGUMENT(
      device::farthest_points(rig.graph, x.slice(0, 0, 1), segments, is_first, 1, rig.prog),
      "at least one dimension");
  EXPECT_BAD_ARGUMENT(device::quantile(rig.graph, x, segments, {{1.5}}, rig.prog), "not 1.5");
  EXPECT_BAD_ARGUMENT(device::dense_batch(rig.graph, x, segments, 1, 1e9, rig.prog),
                      "half cannot hold");
  EXPECT_BAD_ARGUMENT(device::spline_basis(rig.graph, x, {one, one, 1}, rig.prog), "open spline");
  EXPECT_BAD_ARGUMENT(device::neighbor_slots(rig.graph, {x}, {x}, {.k = -1}, rig.prog),
                      "k must be");
}

TEST(DeviceOps, SortOrderIsStableWithNanLargest) {
  for_each_case(24, [](Random& random, Rig& rig, Type type) {
    const std::size_t rows = draw(random, 1, 4);
    const std::size_t length = draw(random, 1, 400);
    Reals keys = eighths(random, rows * length);
    keys[draw(random, 0, keys.size() - 1)] = kNan;
    const Tensor x = rig.input(type, {rows, length}, keys);
    const auto found = rig.run({device::sort_order(rig.graph, x, false, rig.prog),
                                device::sort_order(rig.graph, x, true, rig.prog)});
    std::ranges::replace_if(keys, [](double key) { return std::isnan(key); }, kInf);
    for (const int sign : {1, -1}) {
      // An element's place is the number of elements that go before it.
      Reals expected(keys.size());
      for (std::size_t i = 0; i < keys.size(); ++i) {
        const std::size_t first = i - (i % length);
        std::size_t place = first;
        for (std::size_t j = first; j < first + length; ++j) {
          place += std::pair(sign * keys[j], j) < std::pair(sign * keys[i], i) ? 1 : 0;
        }
        expected[place] = static_cast<double>(i - first);
      }
      EXPECT_EQ(found[sign < 0 ? 1 : 0], expected);
    }
  });
}

}  // namespace
}  // namespace isobatch::testing

// Averages each point's two nearest neighbours, then takes the median of each cloud.
#include <cstdint>
#include <iostream>
#include <isobatch/ops/neighbors.hpp>
#include <isobatch/ops/quantile.hpp>
#include <isobatch/ops/reduce.hpp>
#include <vector>

using namespace isobatch;

namespace {

void print(const char* name, const Array& array) {
  std::cout << name;
  for (const float value : array.values<float>()) std::cout << ' ' << value;
  std::cout << '\n';
}

}  // namespace

int main() try {
  const std::vector<float> positions{0, 0, 1, 0, 0, 2, 5, 5, 6, 5};
  const std::vector<float> features{10, 20, 30, 40, 50};
  const std::vector<std::int64_t> batch{0, 0, 0, 1, 1};

  const ops::Points points{.coordinates = {positions, {5, 2}}, .batch = batch};
  const Array pairs = ops::neighbors(points, points, {.k = 2, .skip_self = true});
  const std::int64_t count = pairs.shape[1];
  const std::int64_t* const queries = pairs.values<std::int64_t>().data();
  const ops::Edges edges{.source = {queries + count, DType::Int64, {count}},
                         .target = {queries, DType::Int64, {count}},
                         .num_targets = 5};

  const Array means = ops::gather_reduce({features, {5, 1}}, edges, {}, ops::Reduction::Mean);
  print("means", means);
  print("medians", ops::quantile(means, ops::Segments::by_index(batch, 2), {.q = {0.5}}));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

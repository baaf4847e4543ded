// For benchmarks/calibrate.py. Reads lines of "gather|scatter table_rows channels indices", builds
// each as a program for a Bow, and prints its compute cycles and the work that they are made of.
#include <iostream>

#include "isobatch/device/profile.hpp"
#include "isobatch/device/reduce.hpp"
#include "poplar/IPUModel.hpp"
#include "poplibs/cycles.hpp"

namespace {

using namespace isobatch;

void report(bool is_gather, std::size_t rows, std::size_t channels, std::size_t indices) {
  poplar::Graph graph(poplar::IPUModel("bow").createDevice());
  const auto x = tiles::spread(graph, poplar::FLOAT, {is_gather ? rows : indices, channels}, "x");
  const auto index = tiles::spread(graph, poplar::INT, {indices}, "index");
  poplar::program::Sequence prog;
  std::map<unsigned, tiles::Work> steps;
  tiles::costliest_work = &steps;
  static_cast<void>(is_gather
                        ? device::gather(graph, x, index, prog)
                        : device::scatter(graph, x, {index, rows}, ops::Reduction::Sum, prog));
  tiles::costliest_work = nullptr;
  std::cout << device::estimate_profile(poplar::Engine(graph, prog)).cycles.compute;
  for (const auto kind : tiles::kKindsOfWork) {
    double total = 0;
    for (const auto& [set, work] : steps) total += work.*kind;
    std::cout << ' ' << total;
  }
  std::cout << '\n';
}

}  // namespace

int main() try {
  std::string op;
  for (std::size_t rows = 0, channels = 0, indices = 0;
       std::cin >> op >> rows >> channels >> indices;) {
    if (op != "gather" && op != "scatter") fail("the op must be gather or scatter, not ", op);
    report(op == "gather", rows, channels, indices);
  }
  if (!std::cin.eof()) fail("a line must be \"gather|scatter table_rows channels indices\"");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#include "isobatch/ops/periodic.hpp"

#include <atomic>
#include <cstring>
#include <string>

#include "cloud.hpp"
#include "image_grid.hpp"
#include "isobatch/core/machine.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

constexpr std::int64_t kAtomsInTask = 256;
constexpr std::int64_t kBytesOfAPair = 33;

struct Graph {
  /// Those that are not masked out.
  std::vector<std::int32_t> rows;
  ImageGrid grid;
  std::string problem;
};

/// Some atoms of one graph, and the images that they are paired with.
struct Task {
  const Graph* graph;
  std::int64_t first_atom;
  std::vector<std::int32_t> images{};
  /// Of each atom's images.
  std::vector<std::int64_t> ends{};
  std::int64_t first_pair = 0;
};

Lattice lattice_of(const double* vectors, const std::uint8_t* periodic) {
  Basis basis;
  std::memcpy(basis.data(), vectors, sizeof(basis));
  try {
    return {basis, {periodic[0] != 0, periodic[1] != 0, periodic[2] != 0}};
  } catch (const std::invalid_argument& error) {
    fail("has a cell that ", error.what());
  }
}

std::vector<Vec3> positions_of(const Cloud<double>& cloud, Range range, Graph& graph) {
  std::vector<Vec3> positions;
  for (std::int64_t row = range.begin; row < range.end; ++row) {
    if (cloud.mask != nullptr && cloud.mask[row] == 0) continue;
    graph.rows.push_back(static_cast<std::int32_t>(row));
    Vec3& at = positions.emplace_back();
    std::copy_n(cloud.coordinates + (3 * row), 3, at.begin());
    if (!std::isfinite(dot(at, at))) {
      fail("has a position that is not finite, at its atom ", row - range.begin);
    }
  }
  return positions;
}

std::vector<Graph> read_graphs(const Check& check, const Cloud<double>& cloud, const Cells& cells,
                               double radius) {
  const Input<double> vectors(cells.vectors);
  const RawInput flags(cells.periodic, DType::Bool);
  const auto* periodic = static_cast<const std::uint8_t*>(flags.bytes());
  std::vector<Graph> graphs(cells.vectors.shape[0]);
  parallel_for(std::ssize(graphs), [&](std::int64_t g) {
    try {
      std::vector<Vec3> positions = positions_of(cloud, cloud.rows_of(g), graphs[g]);
      if (positions.empty()) return;
      const Lattice lattice = lattice_of(vectors.data() + (9 * g), periodic + (3 * g));
      graphs[g].grid = ImageGrid(std::move(positions), lattice, radius);
    } catch (const std::invalid_argument& error) {
      graphs[g].problem = error.what();
    }
  });
  for (std::size_t g = 0; g < graphs.size(); ++g) {
    if (graphs[g].problem.empty()) continue;
    check.fail(cloud.batch != nullptr ? message("graph ", g) : "the structure", " ",
               graphs[g].problem);
  }
  return graphs;
}

/// Gives up once all tasks together have found more than `most` pairs.
void search(Task& task, std::atomic<std::int64_t>& found, std::int64_t most) {
  const ImageGrid& grid = task.graph->grid;
  const std::int64_t last = std::min(task.first_atom + kAtomsInTask, std::ssize(task.graph->rows));
  std::int64_t room = 0;
  for (std::int64_t atom = task.first_atom; atom < last; ++atom) {
    room = std::max(room, grid.num_candidates(atom));
  }
  std::vector<std::int32_t> near(room);
  for (std::int64_t atom = task.first_atom;
       atom < last && found.load(std::memory_order_relaxed) + std::ssize(task.images) <= most;
       ++atom) {
    task.images.insert(task.images.end(), near.data(), grid.neighbors(atom, near.data()));
    task.ends.push_back(std::ssize(task.images));
  }
  found += std::ssize(task.images);
}

void write(const Task& task, std::int64_t* centres, std::int64_t* others, std::int32_t* shifts) {
  const auto& [rows, grid, problem] = *task.graph;
  std::int64_t pair = 0;
  for (std::int64_t i = 0; i < std::ssize(task.ends); ++i) {
    const ImageGrid::Image home = grid.home(task.first_atom + i);
    const std::int64_t end = task.ends[i];
    std::fill(centres + pair, centres + end, rows[home.atom]);
    for (; pair < end; ++pair) {
      const ImageGrid::Image image = grid.image(task.images[pair]);
      others[pair] = rows[image.atom];
      for (int d = 0; d < 3; ++d) shifts[(3 * pair) + d] = image.shift[d] - home.shift[d];
    }
  }
}

void check_arguments(const Check& check, const Points& atoms, const Cells& cells, double radius) {
  check_points(check, "pos", atoms.coordinates, {kAny, 3});
  check.values("cell", cells.vectors, {atoms.batch ? kAny : 1, 3, 3});
  check.flags("pbc", cells.periodic, {cells.vectors.shape[0], 3});
  if (!std::isfinite(radius * radius) || radius <= 0) {
    check.fail("r must be above 0 and finite, not ", radius);
  }
}

}  // namespace

PeriodicPairs periodic_pairs(const Points& atoms, const Cells& cells, double radius,
                             std::optional<std::int64_t> slots) {
  const Check check("periodic_radius_graph");
  check_arguments(check, atoms, cells, radius);
  const CheckedCloud<double> checked(check, "pos", atoms, cells.vectors.shape[0]);
  const std::vector<Graph> graphs = read_graphs(check, checked.cloud(), cells, radius);
  std::vector<Task> tasks;
  for (const Graph& graph : graphs) {
    for (std::int64_t atom = 0; atom < std::ssize(graph.rows); atom += kAtomsInTask) {
      tasks.push_back({&graph, atom});
    }
  }
  std::atomic<std::int64_t> found = 0;
  static const std::int64_t most = memory_bytes() / 2 / kBytesOfAPair;
  parallel_for(std::ssize(tasks), [&](std::int64_t t) { search(tasks[t], found, most); });
  if (found > most) check.fail("there are over ", most, " pairs, which would not fit in memory");

  std::int64_t total = 0;
  for (Task& task : tasks) task.first_pair = std::exchange(total, total + std::ssize(task.images));
  if (slots && total > *slots) {
    check.fail("there are ", total, " pairs, but max_num_edges is ", *slots, ". Raise it");
  }
  const Slots result(check, "pairs", total, slots);
  Output<std::int64_t> edges({2, result.length()});
  Output<std::int32_t> shifts({result.length(), 3});
  std::int64_t* const others = edges.data() + result.length();
  parallel_for(std::ssize(tasks), [&](std::int64_t t) {
    const std::int64_t first = tasks[t].first_pair;
    write(tasks[t], edges.data() + first, others + first, shifts.data() + (3 * first));
  });
  result.fill_with_last(checked.cloud().count - 1, edges.data());
  result.fill_with_last(checked.cloud().count, others);
  std::fill(shifts.data() + (3 * total), shifts.data() + (3 * result.length()), 0);
  return {edges.finish(), shifts.finish(), result.mask()};
}

}  // namespace isobatch::ops

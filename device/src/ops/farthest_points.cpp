// The points stay on their tiles. In each round, every tile proposes its farthest point of each
// segment, and the best proposals go back to all tiles as the next samples.
#include "isobatch/device/farthest_points.hpp"

#include <bit>

#include "arguments.hpp"
#include "popops/Fill.hpp"

namespace isobatch::device {
namespace {

/// A proposal is the point's distance, the bits of its row, and its coordinates.
enum Part : std::uint8_t { kDistance, kRow, kCoordinates };
constexpr float kTaken = -1;

template <typename T>
using State = poplar::InOut<poplar::Vector<T>>;

struct Propose : poplar::SupervisorVertex {
  InRows<float> points;
  In<unsigned> index;
  In<bool> is_first;
  InRows<float> samples;
  poplar::Input<unsigned> round;
  State<float> distances;
  OutRows<float> out;
  unsigned first = 0;

  void fields(FieldNamer name) const {
    name("points", points), name("index", index), name("is_first", is_first);
    name("samples", samples), name("round", round), name("distances", distances);
    name("out", out), name("first", first);
  }

  [[nodiscard]] float distance_of(unsigned i) const {
    if (*round == 0) return is_first[i] ? 1 : 0;
    const float* const sample = samples[index[i]].data();
    if (std::bit_cast<unsigned>(sample[kRow]) == first + i) return kTaken;
    float square = 0;
    for (std::size_t d = 0; d < points[i].size(); ++d) {
      const float difference = points[i][d] - sample[kCoordinates + d];
      square += difference * difference;
    }
    return *round == 1 ? square : std::min(square, distances[i]);
  }

  void compute() {
    for (const auto& proposal : out) {
      std::ranges::fill(proposal, kTaken);
      proposal[kRow] = std::bit_cast<float>(kNoRow);
    }
    for (unsigned i = 0; i < index.size(); ++i) {
      if (index[i] >= out.size()) continue;
      distances[i] = distance_of(i);
      float* const proposal = out[index[i]].data();
      if (distances[i] <= proposal[kDistance]) continue;
      proposal[kDistance] = distances[i];
      proposal[kRow] = std::bit_cast<float>(first + i);
      std::ranges::copy(points[i], proposal + kCoordinates);
    }
  }
};

/// Takes the best of the tiles' proposals for some segments. Tiles come in the order of their rows.
struct Choose : poplar::SupervisorVertex {
  InRows<float> proposals;
  poplar::Input<unsigned> round;
  OutRows<float> samples;
  poplar::Vector<State<int>> chosen;

  void fields(FieldNamer name) const {
    name("proposals", proposals), name("round", round), name("samples", samples);
    name("chosen", chosen);
  }

  void compute() {
    const std::size_t width = samples[0].size();
    for (std::size_t segment = 0; segment < samples.size(); ++segment) {
      const float* best = &proposals[0][segment * width];
      for (const auto& tile : proposals) {
        if (tile[segment * width] > best[kDistance]) best = &tile[segment * width];
      }
      std::copy_n(best, width, samples[segment].begin());
      chosen[segment][*round] = std::bit_cast<int>(best[kRow]);
    }
  }
};

void describe_sampling(CodeletSink& sink) {
  add_codelet<Propose>(sink, "isobatch::Propose");
  add_codelet<Choose>(sink, "isobatch::Choose");
}

}  // namespace

Tensor farthest_points(Graph& graph, const Tensor& x, const Segments& segments,
                       const Tensor& is_first, std::size_t count, Sequence& prog,
                       const DebugContext& name) {
  const Builder op("farthest_points", graph, prog, name);
  op.check.values("x", x, {kAny, kAny});
  if (x.dim(1) == 0) op.check.fail("points must have at least one dimension");
  const std::size_t rows = x.dim(0);
  op.check.shape("is_first", is_first, {rows});
  op.check.type("is_first", is_first.elementType(), {poplar::BOOL});
  if (count > INT32_MAX) op.check.fail(count, " samples are more than the limit of 2^31 - 1");
  const Tensor index = op.indices("index", segments.index, {rows}, segments.mask);
  validate_indices(graph, index, segments.count, rules_of(segments), false, prog, op.name);
  graph.addCodelets(describe_sampling);
  Tensor chosen = spread(graph, poplar::INT, {segments.count, count}, op.name);
  popops::fill(graph, chosen, prog, kNoRow, op.name);
  if (rows == 0 || chosen.numElements() == 0) return chosen;

  const std::size_t width = kCoordinates + x.dim(1);
  const auto words = static_cast<double>(width);
  const auto table = static_cast<double>(segments.count * width);
  const auto cycles = [&](const Cut& cut) { return (cut.rows * (words + kCompareCycles)) + table; };
  const Grid grid(graph, x, {rows, 1, 1}, {}, [&](const Cut& cut) {
    const double proposals = static_cast<double>(rows) / cut.rows;
    return Cost{cycles(cut) + (proposals * (words + kCompareCycles)),
                4 * ((cut.rows * words) + (2 * table))};
  });
  const auto resident = [&](const Tensor& given) {
    Tensor own = graph.addVariable(given.elementType(), given.shape(), op.name);
    for (const Cell& cell : grid.cells()) graph.setTileMapping(own.slice(cell.rows), cell.tile);
    prog.add(poplar::program::Copy(given, own, false, op.name));
    return own;
  };
  const Tensor points = resident(op.as(poplar::FLOAT, x));
  const Tensor own_index = resident(index);
  const Tensor own_first = resident(is_first);
  const Tensor distances = graph.clone(poplar::FLOAT, own_index, {op.name, "distances"});
  const Tensor samples = spread(graph, poplar::FLOAT, {segments.count, width}, op.name);
  const Tensor round = spread(graph, poplar::UNSIGNED_INT, {}, {op.name, "round"});
  for (const Tensor& state : {distances, samples, round}) popops::zero(graph, state, prog, op.name);
  const std::size_t tiles = grid.cells().size();
  const Tensor proposals =
      graph.addVariable(poplar::FLOAT, {tiles, segments.count, width}, op.name);

  Sequence body;
  const Stage propose(graph, "isobatch::Propose", body, {op.name, "propose"});
  for (const Cell& cell : grid.cells()) {
    graph.setTileMapping(proposals[cell.place], cell.tile);
    propose.add(cell.tile,
                {{"points", points.slice(cell.rows)},
                 {"index", own_index.slice(cell.rows)},
                 {"is_first", own_first.slice(cell.rows)},
                 {"samples", samples},
                 {"round", round},
                 {"distances", distances.slice(cell.rows)},
                 {"out", proposals[cell.place]},
                 {"first", cell.rows.begin()}},
                vertex_cycles(cycles(grid.cut_of(cell))));
  }
  const auto offered = static_cast<double>(tiles);
  const Cost each{kCompareCycles * offered, 4 * ((offered * words) + static_cast<double>(count))};
  const auto fields = [&](Interval own) {
    return Fields{{"proposals", proposals.slice(own, 1).reshape({tiles, own.size() * width})},
                  {"round", round},
                  {"samples", samples.slice(own)},
                  {"chosen", chosen.slice(own)}};
  };
  Builder("choose", graph, body, op.name)
      .by_rows("isobatch::Choose", chosen, segments.count, each, fields);
  const Tensor one = graph.addConstant(poplar::UNSIGNED_INT, {}, 1U, op.name);
  graph.setTileMapping(one, 0);
  popops::addInPlace(graph, round, one, body, op.name);
  prog.add(poplar::program::Repeat(count, body, op.name));
  return chosen;
}

}  // namespace isobatch::device

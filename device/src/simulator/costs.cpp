#include <algorithm>
#include <cmath>
#include <numeric>

#include "isobatch/core/rounding.hpp"
#include "passes.hpp"

namespace poplar::detail {
namespace {

// With the delay of 1,472 tiles this makes 150 cycles, a figure that no source confirms.
constexpr std::uint64_t kSyncCycles = 104;
constexpr double kHostBytesPerSecond = 8e9;
// On a tile, a vertex has a code address and a worker's entry, and a field a pointer and a size.
constexpr std::uint64_t kVertexBytes = 8;
constexpr std::uint64_t kPortBytes = 8;

using PerTile = std::vector<std::uint64_t>;

using isobatch::divide_up;

TileAmounts nonzero(const PerTile& amounts) {
  TileAmounts sparse;
  for (std::uint32_t tile = 0; tile < amounts.size(); ++tile) {
    if (amounts[tile] > 0) sparse.push_back({tile, amounts[tile]});
  }
  return sparse;
}

/// The bytes that each tile moves in one exchange.
struct Traffic {
  explicit Traffic(unsigned tiles) : sent(tiles), received(tiles), rearranged(tiles) {}

  /// A tile sends and receives at once, and then copies what it had already.
  void charge(const Target& target, isobatch::device::StepProfile& profile) const {
    std::uint64_t cycles = 0;
    for (std::size_t tile = 0; tile < sent.size(); ++tile) {
      cycles = std::max(cycles, divide_up(std::max(sent[tile], received[tile]),
                                          target.getExchangeBytesPerCycle()) +
                                    divide_up(rearranged[tile], target.getDataPathWidth() / 8));
    }
    profile.cycles.exchange += cycles + (crosses_ipus ? target.getGlobalSyncCycles() : 0);
    profile.exchange_bytes += delivered;
  }

  PerTile sent;
  PerTile received;
  PerTile rearranged;
  std::uint64_t delivered = 0;
  bool crosses_ipus = false;
};

/// A block that a vertex on `tile` reads or writes.
struct Use {
  Block block;
  std::uint32_t tile;
  bool is_staged;
  bool needs_buffer;
};

/// Adds up the traffic of blocks between their owners and their users.
class Router {
 public:
  Router(const GraphState& graph, PerTile& buffers)
      : graph_(graph), buffers_(buffers), owned_(buffers.size()), traffic_(buffers.size()) {}

  /// A block is sent once to all that use it, and a tile receives it once for all its vertices.
  Traffic route(std::vector<Use> uses) {
    const auto key = [](const Use& use) { return std::tie(use.block, use.tile); };
    std::ranges::sort(uses, [&](const Use& a, const Use& b) {
      return std::tie(a.block, a.tile, b.is_staged) < std::tie(b.block, b.tile, a.is_staged);
    });
    uses.erase(std::ranges::unique(uses, {}, key).begin(), uses.end());
    for (std::span<const Use> rest = uses; !rest.empty();) {
      const auto end =
          std::ranges::find_if(rest, [&](const Use& use) { return use.block != rest[0].block; });
      route_block({rest.begin(), end});
      rest = {end, rest.end()};
    }
    return std::move(traffic_);
  }

 private:
  void route_block(std::span<const Use> uses) {
    Block distinct = uses[0].block;
    if (distinct.stride == 0) distinct.count = 1;
    const std::size_t size = size_of(graph_.variables[distinct.variable].type);
    graph_.walk({&distinct, 1}, [&](std::uint32_t tile, std::size_t count) {
      if (owned_[tile] == 0) owners_.push_back(tile);
      owned_[tile] += count * size;
    });
    const unsigned per_ipu = graph_.target.getTilesPerIPU();
    const auto note_ipu = [&](std::uint32_t tile) {
      if (tile / per_ipu != uses[0].tile / per_ipu) traffic_.crosses_ipus = true;
    };
    for (std::size_t i = 0; i < uses.size(); ++i) {
      const Use& use = uses[i];
      const std::uint64_t remote = (distinct.size() * size) - owned_[use.tile];
      // Two neighbours share a bus, and take the same data at twice the rate.
      const std::size_t partner = use.tile % 2 == 0 ? i + 1 : i - 1;
      const bool is_paired = partner < uses.size() && uses[partner].tile == (use.tile ^ 1U);
      traffic_.received[use.tile] += is_paired ? divide_up(remote, 2) : remote;
      traffic_.delivered += remote;
      note_ipu(use.tile);
      if (remote == 0 && !use.is_staged) continue;
      traffic_.rearranged[use.tile] += (use.block.size() * size) - remote;
      if (use.needs_buffer) buffers_[use.tile] += use.block.size() * size;
    }
    for (const std::uint32_t owner : owners_) {
      if (uses.size() > 1 || uses[0].tile != owner) traffic_.sent[owner] += owned_[owner];
      note_ipu(owner);
      owned_[owner] = 0;
    }
    owners_.clear();
  }

  const GraphState& graph_;
  PerTile& buffers_;
  PerTile owned_;
  std::vector<std::uint32_t> owners_;
  Traffic traffic_;
};

std::uint64_t sync_cycles(const Target& target) {
  return target.getNumTiles() > 1 ? kSyncCycles + target.getMaxIPUSyncDelay() : 0;
}

void estimate_exchanges(const GraphState& graph, Step& step) {
  std::vector<Use> inputs;
  std::vector<Use> outputs;
  for (const PlacedVertex& vertex : step.set.vertices) {
    for (const Port& port : vertex.ports) {
      for (const Block& block : step.set.blocks_of(port)) {
        if (port.access != Access::Output)
          inputs.push_back({block, vertex.tile, port.is_staged, true});
        if (port.access == Access::Input) continue;
        outputs.push_back({block, vertex.tile, port.is_staged, port.access == Access::Output});
      }
    }
  }
  PerTile buffers(graph.target.getNumTiles());
  Router(graph, buffers).route(std::move(inputs)).charge(graph.target, step.profile);
  // Outputs flow the other way, which costs the same.
  const Traffic after = Router(graph, buffers).route(std::move(outputs));
  after.charge(graph.target, step.profile);
  if (after.delivered > 0) step.profile.cycles.sync += sync_cycles(graph.target);
  step.buffer_bytes = nonzero(buffers);
}

// Workers take turns, so a tile needs the busiest worker's cycles once for each worker.
void estimate_compute(const GraphState& graph, const std::vector<Codelet>& codelets, Step& step) {
  auto& profile = step.profile;
  const std::vector<PlacedVertex>& vertices = step.set.vertices;
  PerTile workers(graph.target.getNumWorkerContexts());
  double total = 0;
  profile.vertices = vertices.size();
  profile.calibrated = !vertices.empty() && graph.target.getTargetSystemString() == "bow";
  for (auto vertex = vertices.begin(); vertex != vertices.end(); ++profile.tiles) {
    const std::uint32_t tile = vertex->tile;
    std::uint64_t cycles = 0;
    std::uint64_t bytes = 0;
    std::ranges::fill(workers, 0);
    for (; vertex != vertices.end() && vertex->tile == tile; ++vertex) {
      const VertexRecord& record = graph.vertices[vertex->id];
      const CodeletType& type = codelets[vertex->codelet].type;
      (type.takesTile ? cycles : *std::ranges::min_element(workers)) += record.cycles.value_or(0);
      profile.flops += record.flops;
      if (!record.cycles) ++profile.vertices_without_estimate;
      profile.calibrated = profile.calibrated && type.isCalibrated;
      bytes += kVertexBytes;
      for (const Port& number : vertex->numbers) bytes += number.bytes();
      for (const Port& port : vertex->ports) {
        bytes += kPortBytes + (port.access == Access::State ? port.bytes() : 0);
      }
    }
    cycles += workers.size() * std::ranges::max(workers);
    step.compute_cycles.push_back({tile, cycles});
    step.vertex_bytes.push_back({tile, bytes});
    profile.cycles.compute = std::max(profile.cycles.compute, cycles);
    total += static_cast<double>(cycles);
  }
  if (total > 0) {
    profile.tile_balance =
        total / static_cast<double>(profile.cycles.compute) / graph.target.getNumTiles();
  }
}

void estimate_copy(const GraphState& graph, Step& step) {
  const std::size_t size = size_of(step.reads.type);
  const unsigned per_ipu = graph.target.getTilesPerIPU();
  TileAmounts sources;
  graph.walk(step.reads.blocks, [&](std::uint32_t tile, std::size_t count) {
    if (sources.empty() || sources.back().tile != tile) sources.push_back({tile, 0});
    sources.back().amount += count * size;
  });
  Traffic traffic(graph.target.getNumTiles());
  auto source = sources.begin();
  graph.walk(step.writes.blocks, [&](std::uint32_t tile, std::size_t count) {
    for (std::uint64_t left = count * size; left > 0;) {
      const std::uint64_t bytes = std::min(left, source->amount);
      if (source->tile == tile) {
        traffic.rearranged[tile] += bytes;
      } else {
        traffic.sent[source->tile] += bytes;
        traffic.received[tile] += bytes;
        traffic.delivered += bytes;
        if (source->tile / per_ipu != tile / per_ipu) traffic.crosses_ipus = true;
      }
      left -= bytes;
      source->amount -= bytes;
      if (source->amount == 0) ++source;
    }
  });
  if (has_aliases(step.reads.blocks)) {
    // A broadcast is sent once.
    std::vector<Use> uses;
    for (const Block& block : step.reads.blocks) {
      uses.insert(uses.end(), {{block, 0, false, false},
                               {block, graph.target.getNumTiles() - 1, false, false}});
    }
    PerTile unused(traffic.sent.size());
    const PerTile once = Router(graph, unused).route(std::move(uses)).sent;
    std::ranges::transform(traffic.sent, once, traffic.sent.begin(), std::ranges::min);
  }
  traffic.charge(graph.target, step.profile);
}

}  // namespace

void estimate_costs(const GraphState& graph, const std::vector<Codelet>& codelets, Step& step) {
  auto& profile = step.profile;
  const std::uint64_t sync = sync_cycles(graph.target);
  if (profile.kind == StepKind::Compute) {
    profile.cycles.sync = sync;
    estimate_exchanges(graph, step);
    estimate_compute(graph, codelets, step);
  } else if (profile.kind == StepKind::Copy) {
    profile.cycles.sync = sync;
    estimate_copy(graph, step);
  } else if (profile.kind == StepKind::Branch) {
    // Every tile follows the program, so each needs the predicate.
    profile.cycles.sync = sync;
    profile.exchange_bytes = step.reads.bytes() * (graph.target.getNumTiles() - 1);
    if (sync > 0) {
      profile.cycles.exchange =
          divide_up(step.reads.bytes(), graph.target.getExchangeBytesPerCycle());
    }
  } else {
    profile.host_bytes = step.reads.bytes() + step.writes.bytes();
    const double seconds = static_cast<double>(profile.host_bytes) / kHostBytesPerSecond;
    profile.cycles.host = sync + static_cast<std::uint64_t>(
                                     std::ceil(seconds * graph.target.getTileClockFrequency()));
  }
}

}  // namespace poplar::detail

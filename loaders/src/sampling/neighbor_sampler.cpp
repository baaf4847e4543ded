#include "isobatch/loaders/sampling/neighbor_sampler.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

#include "../random.hpp"
#include "excluded_pairs.hpp"
#include "grouping.hpp"
#include "isobatch/core/error.hpp"
#include "isobatch/core/machine.hpp"
#include "isobatch/core/options.hpp"
#include "node_map.hpp"
#include "picker.hpp"

namespace isobatch {
namespace {

constexpr std::int64_t kLookAhead = 16;
constexpr std::int64_t kHubDegree = 1024;

/// The most edges in one sample: with their nodes, and what trimming needs, half of the memory.
std::int64_t max_sampled_rows() {
  constexpr std::int64_t kBytesPerEdge = 128;
  static const std::int64_t limit = std::min(kMaxSlots, memory_bytes() / 2 / kBytesPerEdge);
  return limit;
}

void add_edge(SampledEdges& edges, std::int64_t source, std::int64_t target, std::int64_t id) {
  edges.sources.push_back(source);
  edges.targets.push_back(target);
  edges.ids.push_back(id);
}

auto index_hubs(const Adjacency& adjacency) {
  std::unordered_map<std::int64_t, std::vector<std::uint32_t>> hubs;
  const auto starts = adjacency.starts();
  for (std::int64_t node = 0; node < adjacency.num_targets(); ++node) {
    if (starts[node + 1] - starts[node] < kHubDegree) continue;
    std::vector<std::uint32_t>& positions = hubs[node];
    positions.resize(starts[node + 1] - starts[node]);
    std::iota(positions.begin(), positions.end(), starts[node]);
    std::ranges::sort(positions, {}, [&](auto at) { return adjacency.neighbors()[at].node; });
  }
  return hubs;
}

SampledEdges no_edges_of(const Relation& relation) {
  SampledEdges edges;
  edges.source_type = relation.source_type;
  edges.target_type = relation.target_type;
  return edges;
}

}  // namespace

/// The making of one sample.
class NeighborSampler::Walk {
 public:
  Walk(const NeighborSampler& sampler, std::uint64_t random_seed,
       std::span<const ExcludedEdges> excluded)
      : sampler_(sampler),
        options_(sampler.options_),
        random_(random_seed),
        picker_(random_, options_.replace),
        excluded_(sampler.relations_.size()) {
    for (const ExcludedEdges& edges : excluded) {
      if (edges.relation < 0 || edges.relation >= std::ssize(excluded_)) {
        fail("there is no relation ", edges.relation, " among ", excluded_.size());
      }
      excluded_[edges.relation].add(edges);
    }
    sample_.nodes.resize(sampler.num_nodes_.size());
    for (std::size_t type = 0; type < sample_.nodes.size(); ++type) {
      maps_.emplace_back(sample_.nodes[type], sampler.num_nodes_[type], options_.disjoint);
    }
    for (const Relation& relation : sampler.relations_) {
      sample_.edges.push_back(no_edges_of(relation));
    }
  }

  Sample run(std::span<const Seeds> seeds) {
    sample_.num_graphs = 0;
    for (const Seeds& of_one_type : seeds) plant(of_one_type);
    if (!options_.disjoint) sample_.num_graphs = std::min<std::int64_t>(sample_.num_graphs, 1);
    close_hop();
    for (std::int64_t hop = 0; hop < sampler_.num_hops_; ++hop) {
      for (std::size_t type = 0; type < sample_.edges.size(); ++type) expand(type, hop);
      close_hop();
    }
    if (options_.subgraph != SubgraphType::Directional) replace_edges();
    sample_.random_seed = random_.bits();
    return std::move(sample_);
  }

 private:
  struct Range {
    std::int64_t begin;
    std::int64_t size;
  };

  void plant(const Seeds& seeds) {
    const std::int64_t size = sampler_.num_nodes(seeds.type);
    SampledNodes& nodes = sample_.nodes[seeds.type];
    if (nodes.num_seeds > 0) fail("the seeds of one type must be given together");
    for (const std::int64_t node : seeds.nodes) {
      if (node < 0 || node >= size) fail("the seed ", node, " is not one of the ", size, " nodes");
    }
    if (sampler_.is_temporal_ && seeds.times.size() != seeds.nodes.size()) {
      fail(seeds.nodes.size(), " seeds need as many times, not ", seeds.times.size());
    }
    nodes.ids = seeds.nodes;
    nodes.num_seeds = nodes.size();
    count_rows(nodes.size());
    if (options_.disjoint) {
      nodes.graphs.resize(nodes.size());
      std::iota(nodes.graphs.begin(), nodes.graphs.end(), sample_.num_graphs);
    }
    sample_.num_graphs += nodes.size();
    times_.insert(times_.end(), seeds.times.begin(), seeds.times.end());
  }

  void count_rows(std::int64_t count) {
    rows_ += count;
    if (rows_ <= max_sampled_rows()) return;
    fail<OverSizeError>("a sample would have over ", max_sampled_rows(),
                        " edges, which is the limit on this machine. Use fewer seeds or smaller "
                        "fan-outs");
  }

  /// Makes the nodes that are new the frontier.
  void close_hop() {
    frontiers_.resize(sample_.nodes.size());
    for (std::size_t type = 0; type < frontiers_.size(); ++type) {
      const std::int64_t begin = frontiers_[type].begin + frontiers_[type].size;
      frontiers_[type] = {begin, sample_.nodes[type].size() - begin};
      sample_.nodes[type].hop_sizes.push_back(frontiers_[type].size);
    }
  }

  [[nodiscard]] std::int64_t graph_of(int type, std::int64_t row) const {
    return options_.disjoint ? sample_.nodes[type].graphs[row] : 0;
  }

  /// The positions of the edges that a sampled node may use.
  [[nodiscard]] Range edges_into(const Relation& relation, std::int64_t row) const {
    const Adjacency& adjacency = *relation.adjacency;
    const std::int64_t node = sample_.nodes[relation.target_type].ids[row];
    const std::int64_t begin = adjacency.starts()[node];
    if (adjacency.times().empty()) return {begin, adjacency.starts()[node + 1] - begin};
    return {begin, adjacency.end_at(node, times_[graph_of(relation.target_type, row)]) - begin};
  }

  // Each pass misses the cache in one array only, at places that the pass before it has found.
  void expand(std::size_t type, std::int64_t hop) {
    const Relation& relation = sampler_.relations_[type];
    SampledEdges& edges = sample_.edges[type];
    const std::int64_t first = edges.size();
    if (relation.fan_outs[hop] != 0 && frontiers_[relation.target_type].size > 0) {
      pick(relation, relation.fan_outs[hop], excluded_[type], edges);
      read_neighbors(*relation.adjacency, edges, first);
      maps_[relation.source_type].number(
          std::span(edges.sources).subspan(first),
          [&](std::size_t i) { return graph_of(relation.target_type, edges.targets[first + i]); });
    }
    edges.hop_sizes.push_back(edges.size() - first);
  }

  [[nodiscard]] bool takes_latest(const Relation& relation, std::int64_t fan_out) const {
    return options_.latest && !relation.adjacency->times().empty() && fan_out >= 0;
  }

  /// Fills `ranges_` for the frontier, and returns the most edges that it can draw.
  std::int64_t find_ranges(const Relation& relation, std::int64_t fan_out) {
    const Range frontier = frontiers_[relation.target_type];
    const std::int64_t* nodes = sample_.nodes[relation.target_type].ids.data() + frontier.begin;
    const bool latest = takes_latest(relation, fan_out);
    ranges_.resize(frontier.size);
    std::int64_t most = 0;
    for (std::int64_t i = 0; i < frontier.size; ++i) {
      const std::int64_t later = nodes[std::min(i + kLookAhead, frontier.size - 1)];
      __builtin_prefetch(&relation.adjacency->starts()[later]);
      Range range = edges_into(relation, frontier.begin + i);
      if (latest && range.size > fan_out) range = {range.begin + range.size - fan_out, fan_out};
      ranges_[i] = range;
      most += picker_.most(range.size, fan_out);
    }
    return most;
  }

  /// Appends edges that have their targets, and for now their positions as ids.
  void pick(const Relation& relation, std::int64_t fan_out, ExcludedPairs& excluded,
            SampledEdges& edges) {
    const Adjacency& adjacency = *relation.adjacency;
    const std::int64_t most = find_ranges(relation, fan_out);
    count_rows(most);
    std::int64_t size = edges.size();
    edges.ids.resize(size + most);
    edges.targets.resize(size + most);
    std::int64_t target = frontiers_[relation.target_type].begin;
    for (const auto [begin, degree] : ranges_) {
      std::int64_t* const positions = edges.ids.data() + size;
      std::int64_t* const targets = edges.targets.data() + size;
      const std::int64_t node = sample_.nodes[relation.target_type].ids[target];
      std::int64_t count = 0;
      if (!excluded.into(node).empty()) {
        const auto& allowed = excluded.allowed_into(node, adjacency);
        count = pick_allowed(relation, target, allowed, fan_out, begin, positions);
      } else if (adjacency.weights().empty()) {
        count = picker_.uniformly(degree, fan_out, positions);
      } else {
        count =
            picker_.by_weight(adjacency.weights().subspan(begin, degree),
                              adjacency.weight_sums().subspan(begin, degree), fan_out, positions);
      }
      for (std::int64_t i = 0; i < count; ++i) {
        positions[i] += begin;
        targets[i] = target;
      }
      size += count;
      ++target;
    }
    edges.ids.resize(size);
    edges.targets.resize(size);
  }

  /// Picks for a node that has excluded edges. The positions are counted from `origin`.
  std::int64_t pick_allowed(const Relation& relation, std::int64_t row,
                            const ExcludedPairs::Allowed& allowed, std::int64_t fan_out,
                            std::int64_t origin, std::int64_t* out) {
    const Range range = edges_into(relation, row);
    std::span<const std::int64_t> positions(
        allowed.positions.begin(),
        std::ranges::lower_bound(allowed.positions, range.begin + range.size));
    if (takes_latest(relation, fan_out)) {
      positions = positions.last(std::min(std::ssize(positions), fan_out));
    }
    const std::size_t size = positions.size();
    const std::int64_t count =
        allowed.weights.empty()
            ? picker_.uniformly(std::ssize(positions), fan_out, out)
            : picker_.by_weight(std::span(allowed.weights).first(size),
                                std::span(allowed.sums).first(size), fan_out, out);
    for (std::int64_t i = 0; i < count; ++i) out[i] = positions[out[i]] - origin;
    return count;
  }

  static void read_neighbors(const Adjacency& adjacency, SampledEdges& edges, std::int64_t first) {
    const std::int64_t size = edges.size();
    const Neighbor* const neighbors = adjacency.neighbors().data();
    edges.sources.resize(size);
    for (std::int64_t i = first; i < size; ++i) {
      __builtin_prefetch(neighbors + edges.ids[std::min(i + (2 * kLookAhead), size - 1)]);
      const Neighbor neighbor = neighbors[edges.ids[i]];
      edges.sources[i] = neighbor.node;
      edges.ids[i] = neighbor.edge;
    }
  }

  void replace_edges() {
    for (NodeMap& map : maps_) map.reserve(0);
    std::vector<SampledEdges> all;
    all.reserve(sample_.edges.size());
    for (std::size_t type = 0; type < sample_.edges.size(); ++type) {
      const Relation& relation = sampler_.relations_[type];
      all.push_back(options_.subgraph == SubgraphType::Induced ? induced(type)
                                                               : with_reverses(type));
      all.back().mirror = relation.mirror;
    }
    sample_.edges = std::move(all);
    for (SampledNodes& nodes : sample_.nodes) nodes.hop_sizes.clear();
  }

  SampledEdges induced(std::size_t type) {
    const Relation& relation = sampler_.relations_[type];
    SampledEdges edges = no_edges_of(relation);
    const NodeMap& sources = maps_[relation.source_type];
    if (sample_.nodes[relation.source_type].size() == 0) return edges;
    for (std::int64_t target = 0; target < sample_.nodes[relation.target_type].size(); ++target) {
      const std::int64_t graph = graph_of(relation.target_type, target);
      const std::int64_t before = edges.size();
      const auto pairs = excluded_[type].into(sample_.nodes[relation.target_type].ids[target]);
      for (const Neighbor neighbor : candidates(type, target)) {
        const std::int64_t source = sources.find(neighbor.node, graph);
        if (source == NodeMap::kAbsent || ExcludedPairs::holds(pairs, neighbor.node)) continue;
        add_edge(edges, source, target, neighbor.edge);
      }
      count_rows(edges.size() - before);
    }
    return edges;
  }

  /// The edges into a sampled node, in order, among which are all that start at a sampled one. A
  /// hub is in most samples, so there the few sampled nodes are looked up among its edges.
  std::span<const Neighbor> candidates(std::size_t type, std::int64_t target) {
    constexpr std::int64_t kStepsOfSearch = 16;
    const Relation& relation = sampler_.relations_[type];
    const auto neighbors = relation.adjacency->neighbors();
    const Range range = edges_into(relation, target);
    if (range.size < kHubDegree) return neighbors.subspan(range.begin, range.size);
    const auto sampled = nodes_in(relation.source_type, graph_of(relation.target_type, target));
    if (range.size < kStepsOfSearch * std::ssize(sampled)) {
      return neighbors.subspan(range.begin, range.size);
    }
    const auto& hub = sampler_.hubs_[type].at(sample_.nodes[relation.target_type].ids[target]);
    const auto source_at = [&](std::uint32_t at) -> std::int64_t { return neighbors[at].node; };
    std::set<std::uint32_t> positions;
    for (const std::int64_t node : sampled) {
      for (auto at = std::ranges::lower_bound(hub, node, {}, source_at);
           at != hub.end() && source_at(*at) == node; ++at) {
        if (*at < range.begin + range.size) positions.insert(*at);
      }
    }
    found_.clear();
    for (const std::uint32_t at : positions) found_.push_back(neighbors[at]);
    return found_;
  }

  std::span<const std::int64_t> nodes_in(int type, std::int64_t graph) {
    const SampledNodes& nodes = sample_.nodes[type];
    if (!options_.disjoint) return nodes.ids;
    auto& by_graph = nodes_by_graph_[type];
    if (by_graph.empty()) {
      by_graph.resize(sample_.num_graphs);
      for (std::int64_t row = 0; row < nodes.size(); ++row) {
        by_graph[nodes.graphs[row]].push_back(nodes.ids[row]);
      }
    }
    return by_graph[graph];
  }

  SampledEdges with_reverses(std::size_t type) {
    const Relation& relation = sampler_.relations_[type];
    SampledEdges both = sample_.edges[type];
    both.hop_sizes.clear();
    if (!relation.mirror) return both;
    const SampledEdges& mirrored = sample_.edges[*relation.mirror];
    const bool same_type = std::cmp_equal(*relation.mirror, type);
    count_rows(mirrored.size());
    for (std::int64_t i = 0; i < mirrored.size(); ++i) {
      // A repeated seed sends from its first row only, or its neighbours would hear it twice.
      const std::int64_t row = mirrored.targets[i];
      const std::int64_t source = maps_[relation.source_type].find(
          sample_.nodes[relation.source_type].ids[row], graph_of(relation.source_type, row));
      std::int64_t id = sampler_.reverses_[type][mirrored.ids[i]];
      if (std::cmp_equal(id, Adjacency::kLimit)) id = same_type ? mirrored.ids[i] : -1;
      add_edge(both, source, mirrored.sources[i], id);
    }
    SampledEdges edges = no_edges_of(relation);
    for (const std::int64_t i : EdgesByTarget(both, 0).rows) {
      const bool repeats = edges.size() > 0 && edges.sources.back() == both.sources[i] &&
                           edges.targets.back() == both.targets[i];
      if (!repeats) add_edge(edges, both.sources[i], both.targets[i], both.ids[i]);
    }
    return edges;
  }

  const NeighborSampler& sampler_;
  const NeighborOptions& options_;
  Random random_;
  Picker picker_;
  /// By relation.
  std::vector<ExcludedPairs> excluded_;
  Sample sample_;
  std::vector<NodeMap> maps_;
  /// By node type: the rows that the running hop expands.
  std::vector<Range> frontiers_;
  std::vector<Range> ranges_;
  /// By graph.
  std::vector<std::int64_t> times_;
  std::int64_t rows_ = 0;
  std::vector<Neighbor> found_;
  std::unordered_map<int, std::vector<std::vector<std::int64_t>>> nodes_by_graph_;
};

NeighborSampler::NeighborSampler(std::vector<std::int64_t> num_nodes,
                                 std::vector<Relation> relations, NeighborOptions options)
    : num_nodes_(std::move(num_nodes)), relations_(std::move(relations)), options_(options) {
  for (const std::int64_t count : num_nodes_) {
    if (count < 0 || std::cmp_greater(count, Adjacency::kLimit)) {
      fail("sampling takes from 0 to ", Adjacency::kLimit, " nodes of a type, not ", count);
    }
  }
  if (!relations_.empty()) num_hops_ = std::ssize(relations_[0].fan_outs);
  for (const Relation& relation : relations_) {
    check(relation);
    is_temporal_ = is_temporal_ || !relation.adjacency->times().empty();
  }
  if (is_temporal_ && !options_.disjoint) fail("edges with times need disjoint sampling");
  if (options_.subgraph == SubgraphType::Induced) {
    for (const Relation& relation : relations_) hubs_.push_back(index_hubs(*relation.adjacency));
  }
  if (options_.subgraph != SubgraphType::Bidirectional) return;
  for (const Relation& relation : relations_) {
    std::vector<std::uint32_t>& reverses = reverses_.emplace_back();
    if (!relation.mirror) continue;
    reverses = relations_[*relation.mirror].adjacency->reverses_in(*relation.adjacency);
  }
}

void NeighborSampler::check(const Relation& relation) const {
  const Adjacency* adjacency = relation.adjacency.get();
  if (adjacency == nullptr || adjacency->num_sources() != num_nodes(relation.source_type) ||
      adjacency->num_targets() != num_nodes(relation.target_type)) {
    fail("a relation needs an adjacency over the nodes of its two types");
  }
  if (std::ssize(relation.fan_outs) != num_hops_) {
    fail("all edge types need the same number of hops, not ", num_hops_, " and ",
         relation.fan_outs.size());
  }
  for (const std::int64_t fan_out : relation.fan_outs) {
    if (fan_out < -1 || fan_out > kMaxSlots) {
      fail("a fan-out must be from 0 to ", kMaxSlots, ", or -1 for all neighbours, not ", fan_out);
    }
  }
  if (options_.latest && !adjacency->times().empty() && !adjacency->weights().empty()) {
    fail("edges cannot be both the latest ones and drawn by weight");
  }
  if (!relation.mirror) return;
  const int mirror = *relation.mirror;
  if (mirror < 0 || mirror >= std::ssize(relations_) ||
      relations_[mirror].source_type != relation.target_type ||
      relations_[mirror].target_type != relation.source_type) {
    fail("a relation's mirror must join the same two types of node the other way");
  }
}

Sample NeighborSampler::sample(std::span<const Seeds> seeds, std::uint64_t random_seed,
                               std::span<const ExcludedEdges> excluded) const {
  return Walk(*this, random_seed, excluded).run(seeds);
}

std::int64_t NeighborSampler::num_nodes(int type) const {
  if (type < 0 || type >= std::ssize(num_nodes_)) {
    fail("there is no node type ", type, " among ", num_nodes_.size());
  }
  return num_nodes_[type];
}

std::int64_t NeighborSampler::num_bytes() const {
  std::int64_t bytes = 0;
  for (const Relation& relation : relations_) bytes += relation.adjacency->num_bytes();
  for (const auto& reverses : reverses_) bytes += std::span(reverses).size_bytes();
  for (const auto& hubs : hubs_) {
    for (const auto& hub : hubs) bytes += std::span(hub.second).size_bytes();
  }
  return bytes;
}

}  // namespace isobatch

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "../random.hpp"
#include "grouping.hpp"
#include "isobatch/core/error.hpp"
#include "isobatch/loaders/sampling/sample.hpp"

namespace isobatch {
namespace {

/// For each type, whether each row stays.
using Kept = std::vector<std::vector<std::uint8_t>>;

template <typename Rows>
Kept none_of(const std::vector<Rows>& types) {
  Kept kept;
  for (const Rows& rows : types) kept.emplace_back(rows.size());
  return kept;
}

void keep_values(std::vector<std::int64_t>& values, std::span<const std::uint8_t> kept) {
  std::size_t count = 0;
  for (std::size_t row = 0; row < values.size(); ++row) {
    values[count] = values[row];
    count += kept[row];
  }
  values.resize(count);
}

/// `sizes` divide the leading rows into runs.
void recount(std::span<std::int64_t> sizes, std::span<const std::uint8_t> kept) {
  for (std::int64_t& size : sizes) {
    const auto run = kept.first(size);
    kept = kept.subspan(size);
    size = std::ranges::count(run, 1);
  }
}

void keep_only(Sample& sample, const Kept& nodes, const Kept& edges) {
  std::vector<std::vector<std::int64_t>> new_rows;
  for (std::size_t type = 0; type < nodes.size(); ++type) {
    SampledNodes& rows = sample.nodes[type];
    std::vector<std::int64_t>& numbers = new_rows.emplace_back(rows.size());
    std::exclusive_scan(nodes[type].begin(), nodes[type].end(), numbers.begin(), std::int64_t{0});
    keep_values(rows.ids, nodes[type]);
    keep_values(rows.graphs, nodes[type]);
    recount(rows.hop_sizes, nodes[type]);
    recount({&rows.num_seeds, 1}, nodes[type]);
  }
  if (!sample.cluster_sizes.empty()) recount(sample.cluster_sizes, nodes[0]);
  for (std::size_t type = 0; type < edges.size(); ++type) {
    SampledEdges& rows = sample.edges[type];
    for (auto* values : {&rows.ids, &rows.sources, &rows.targets})
      keep_values(*values, edges[type]);
    recount(rows.hop_sizes, edges[type]);
    for (std::int64_t& source : rows.sources) source = new_rows[rows.source_type][source];
    for (std::int64_t& target : rows.targets) target = new_rows[rows.target_type][target];
  }
}

std::vector<std::int64_t> clusters_of(const Sample& sample) {
  std::vector<std::int64_t> clusters;
  for (std::int64_t cluster = 0; cluster < std::ssize(sample.cluster_sizes); ++cluster) {
    clusters.insert(clusters.end(), sample.cluster_sizes[cluster], cluster);
  }
  return clusters;
}

/// A node or an edge that waits to be admitted, on behalf of a seed or a cluster.
struct Claim {
  int type = 0;
  std::int64_t row = 0;
  std::int64_t owner = 0;
  std::int64_t turn = 0;
};

/// Reorders the claims so that every owner gets one before any gets a second.
void take_turns(std::vector<Claim>& claims, std::int64_t num_owners) {
  std::vector<std::int64_t> turns(num_owners);
  for (Claim& claim : claims) claim.turn = turns[claim.owner]++;
  group_by(claims, [](const Claim& claim) { return claim.turn; });
}

class Admission {
 public:
  Admission(const Sample& sample, SampleCapacity room)
      : sample_(sample),
        room_(std::move(room)),
        nodes_(none_of(sample.nodes)),
        edges_(none_of(sample.edges)),
        random_(sample.random_seed) {
    types_into_.resize(sample.nodes.size());
    for (const SampledEdges& edges : sample.edges) {
      types_into_[edges.target_type].push_back(static_cast<int>(incoming_.size()));
      incoming_.emplace_back(edges, sample.nodes[edges.target_type].size());
    }
  }

  void run() {
    const std::vector<Claim> seeds = seed_claims();
    // Only a user's sampler or transform makes nodes from which no path leads to a seed.
    const std::vector<Claim> strays = unreachable_from(seeds);
    for (const auto* claims : {&seeds, &strays}) {
      for (const Claim& claim : *claims) admit_node(claim);
      while (!frontier_.empty()) {
        for (const Claim& edge : claims_of_frontier()) admit_edge(edge);
      }
    }
  }

  [[nodiscard]] const Kept& nodes() const { return nodes_; }
  [[nodiscard]] const Kept& edges() const { return edges_; }

 private:
  std::vector<Claim> seed_claims() {
    const std::vector<std::int64_t> clusters = clusters_of(sample_);
    std::vector<Claim> claims;
    for (int type = 0; type < std::ssize(sample_.nodes); ++type) {
      for (std::int64_t row = 0; row < sample_.nodes[type].num_seeds; ++row) {
        claims.push_back({type, row, clusters.empty() ? std::ssize(claims) : clusters[row]});
      }
    }
    num_owners_ = std::max(std::ssize(claims), std::ssize(sample_.cluster_sizes)) + 1;
    shuffle(claims);
    take_turns(claims, num_owners_);
    return claims;
  }

  template <typename Visit>
  void for_each_incoming(const Claim& node, const Visit& visit) const {
    for (const int type : types_into_[node.type]) {
      const EdgesByTarget& incoming = incoming_[type];
      for (auto at = incoming.starts[node.row]; at < incoming.starts[node.row + 1]; ++at) {
        visit(type, incoming.rows[at]);
      }
    }
  }

  [[nodiscard]] std::vector<Claim> unreachable_from(std::vector<Claim> open) const {
    Kept reached = none_of(sample_.nodes);
    for (const Claim& seed : open) reached[seed.type][seed.row] = 1;
    while (!open.empty()) {
      const Claim node = open.back();
      open.pop_back();
      for_each_incoming(node, [&](int type, std::int64_t row) {
        const Claim source{sample_.edges[type].source_type, sample_.edges[type].sources[row]};
        if (std::exchange(reached[source.type][source.row], 1) == 0) open.push_back(source);
      });
    }
    for (int type = 0; type < std::ssize(reached); ++type) {
      for (std::int64_t row = 0; row < std::ssize(reached[type]); ++row) {
        if (reached[type][row] == 0) open.push_back({type, row, num_owners_ - 1});
      }
    }
    return open;
  }

  void shuffle(std::span<Claim> claims) {
    for (std::int64_t i = 1; i < std::ssize(claims); ++i) {
      std::swap(claims[i], claims[random_.below(i + 1)]);
    }
  }

  std::vector<Claim> claims_of_frontier() {
    std::vector<Claim> claims;
    for (const Claim& node : std::exchange(frontier_, {})) {
      const std::size_t first = claims.size();
      for_each_incoming(
          node, [&](int type, std::int64_t row) { claims.push_back({type, row, node.owner}); });
      const auto own = std::span(claims).subspan(first);
      shuffle(own);
      for (std::int64_t turn = 0; turn < std::ssize(own); ++turn) own[turn].turn = turn;
    }
    group_by(claims, [](const Claim& claim) { return claim.turn; });
    take_turns(claims, num_owners_);
    return claims;
  }

  bool admit_node(const Claim& node) {
    if (nodes_[node.type][node.row] != 0) return true;
    if (room_.nodes[node.type] == 0) return false;
    --room_.nodes[node.type];
    nodes_[node.type][node.row] = 1;
    frontier_.push_back(node);
    return true;
  }

  /// The reverse of an edge, unless it has been admitted.
  [[nodiscard]] std::optional<Claim> partner_of(const Claim& edge) const {
    const SampledEdges& edges = sample_.edges[edge.type];
    const std::int64_t source = edges.sources[edge.row];
    if (!edges.mirror) return std::nullopt;
    const int type = *edges.mirror;
    const EdgesByTarget& incoming = incoming_[type];
    const auto reverses = std::ranges::equal_range(
        incoming.rows.begin() + incoming.starts[source],
        incoming.rows.begin() + incoming.starts[source + 1], edges.targets[edge.row], {},
        [&](std::int64_t row) { return sample_.edges[type].sources[row]; });
    for (const std::int64_t row : reverses) {
      if (type == edge.type && row == edge.row) break;
      if (edges_[type][row] == 0) return Claim{type, row};
    }
    return std::nullopt;
  }

  void admit_edge(const Claim& edge) {
    if (edges_[edge.type][edge.row] != 0 || room_.edges[edge.type] == 0) return;
    const std::optional<Claim> partner = partner_of(edge);
    if (partner && room_.edges[partner->type] < (partner->type == edge.type ? 2 : 1)) return;
    const SampledEdges& edges = sample_.edges[edge.type];
    if (!admit_node({edges.source_type, edges.sources[edge.row], edge.owner})) return;
    keep(edge);
    if (partner) keep(*partner);
  }

  void keep(const Claim& edge) {
    --room_.edges[edge.type];
    edges_[edge.type][edge.row] = 1;
  }

  const Sample& sample_;
  SampleCapacity room_;
  Kept nodes_;
  Kept edges_;
  Random random_;
  std::vector<EdgesByTarget> incoming_;
  /// By node type: the edge types that end at it.
  std::vector<std::vector<int>> types_into_;
  std::vector<Claim> frontier_;
  std::int64_t num_owners_ = 0;
};

void check_arguments(const Sample& sample, const SampleCapacity& capacity) {
  check_sample(sample);
  if (capacity.nodes.size() != sample.nodes.size() ||
      capacity.edges.size() != sample.edges.size() ||
      std::ranges::any_of(capacity.edges, [](std::int64_t room) { return room < 0; })) {
    fail("a sample needs a capacity of at least 0 for each of its types");
  }
  for (std::size_t type = 0; type < sample.nodes.size(); ++type) {
    const std::int64_t needed = sample.cluster_sizes.empty() ? sample.nodes[type].num_seeds : 0;
    if (capacity.nodes[type] < needed) {
      fail<OverSizeError>("a sample has ", needed, " seeds, which are never trimmed, but room for ",
                          capacity.nodes[type]);
    }
  }
}

}  // namespace

void trim_sample(Sample& sample, const SampleCapacity& capacity) {
  check_arguments(sample, capacity);
  Admission admission(sample, capacity);
  admission.run();
  keep_only(sample, admission.nodes(), admission.edges());
}

std::vector<std::int64_t> skip_clusters(Sample& sample, const SampleCapacity& capacity) {
  check_arguments(sample, capacity);
  if (sample.cluster_sizes.empty() || sample.edges.size() != 1) {
    fail("only a sample of clusters, with one edge type, has clusters to skip");
  }
  const std::vector<std::int64_t> clusters = clusters_of(sample);
  const SampledEdges& edges = sample.edges[0];
  const auto clusters_at = [&](std::int64_t row) {
    return std::minmax(clusters[edges.sources[row]], clusters[edges.targets[row]]);
  };
  std::vector<std::int64_t> rows = counting_up(edges.size());
  const std::int64_t count = std::ssize(sample.cluster_sizes);
  const auto starts = group_by(rows, [&](auto row) { return clusters_at(row).second; }, count);

  std::vector<std::uint8_t> stays(count, 1);
  std::vector<std::int64_t> skipped;
  std::int64_t node_room = capacity.nodes[0];
  std::int64_t edge_room = capacity.edges[0];
  for (std::int64_t cluster = 0; cluster < count; ++cluster) {
    const std::int64_t added =
        std::count_if(rows.begin() + starts[cluster], rows.begin() + starts[cluster + 1],
                      [&](std::int64_t row) { return stays[clusters_at(row).first] != 0; });
    if (sample.cluster_sizes[cluster] > node_room || added > edge_room) {
      stays[cluster] = 0;
      skipped.push_back(cluster);
    } else {
      node_room -= sample.cluster_sizes[cluster];
      edge_room -= added;
    }
  }
  Kept kept_nodes = none_of(sample.nodes);
  Kept kept_edges = none_of(sample.edges);
  std::ranges::transform(clusters, kept_nodes[0].begin(), [&](auto c) { return stays[c]; });
  for (const std::int64_t row : rows) {
    kept_edges[0][row] = stays[clusters_at(row).first] & stays[clusters_at(row).second];
  }
  keep_only(sample, kept_nodes, kept_edges);
  if (std::ssize(skipped) == count) sample.num_graphs = 0;
  return skipped;
}

}  // namespace isobatch

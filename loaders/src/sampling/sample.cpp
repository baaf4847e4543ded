#include "isobatch/loaders/sampling/sample.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

#include "isobatch/core/error.hpp"

namespace isobatch {
namespace {

void check_range(const char* what, std::span<const std::int64_t> values, std::int64_t size) {
  // Without a branch or a 64-bit comparison, this loop is vectorised on every instruction set.
  std::uint64_t signs = 0;
  for (const std::int64_t value : values) {
    const auto bits = static_cast<std::uint64_t>(value);
    signs |= bits | (static_cast<std::uint64_t>(size - 1) - bits);
  }
  if (signs >> 63U == 0) return;
  const auto bad = std::ranges::find_if(values, [&](auto v) { return v < 0 || v >= size; });
  fail<InvalidGraphError>("a sample has the ", what, " ", *bad, " at position ",
                          bad - values.begin(), ", but it must be at least 0 and below ", size);
}

void check_parts(const char* what, std::span<const std::int64_t> sizes, std::int64_t total) {
  if (sizes.empty()) return;
  check_range(what, sizes, total + 1);
  const std::int64_t sum = std::reduce(sizes.begin(), sizes.end());
  if (sum != total) {
    fail<InvalidGraphError>("a sample's ", what, "s add up to ", sum, ", not to ", total);
  }
}

void check_edges(const Sample& sample, const SampledEdges& edges) {
  const auto is_type = [&](int type) { return type >= 0 && type < std::ssize(sample.nodes); };
  if (!is_type(edges.source_type) || !is_type(edges.target_type)) {
    fail<InvalidGraphError>("a sample has edges between node types that it lacks");
  }
  if (std::ssize(edges.sources) != edges.size() || std::ssize(edges.targets) != edges.size()) {
    fail<InvalidGraphError>("a sample has ", edges.size(), " edges, but ", edges.sources.size(),
                            " sources and ", edges.targets.size(), " targets");
  }
  check_parts("hop size", edges.hop_sizes, edges.size());
  check_range("source", edges.sources, sample.nodes[edges.source_type].size());
  check_range("target", edges.targets, sample.nodes[edges.target_type].size());
  if (!edges.mirror) return;
  const int mirror = *edges.mirror;
  if (mirror < 0 || mirror >= std::ssize(sample.edges) ||
      sample.edges[mirror].source_type != edges.target_type ||
      sample.edges[mirror].target_type != edges.source_type) {
    fail<InvalidGraphError>("a sample's edges cannot have their reverses in type ", mirror);
  }
}

}  // namespace

void check_sample(const Sample& sample) {
  if (sample.num_graphs < 0) fail<InvalidGraphError>("a sample has ", sample.num_graphs, " graphs");
  for (const SampledNodes& nodes : sample.nodes) {
    if (nodes.num_seeds < 0 || nodes.num_seeds > nodes.size()) {
      fail<InvalidGraphError>("a sample has ", nodes.size(), " nodes, so it cannot have ",
                              nodes.num_seeds, " seeds");
    }
    const bool needs_graphs = !nodes.graphs.empty() || sample.num_graphs < 1;
    if (needs_graphs && std::ssize(nodes.graphs) != nodes.size()) {
      fail<InvalidGraphError>("a sample has ", nodes.size(), " nodes, but names the graphs of ",
                              nodes.graphs.size());
    }
    check_parts("hop size", nodes.hop_sizes, nodes.size());
    check_range("graph", nodes.graphs, sample.num_graphs);
  }
  for (const SampledEdges& edges : sample.edges) check_edges(sample, edges);
  for (const SampledEdges& list : sample.lists) {
    if (list.sources.empty() && list.targets.empty()) continue;
    check_edges(sample, list);
    check_range("source seed", list.sources, sample.nodes[list.source_type].num_seeds);
    check_range("target seed", list.targets, sample.nodes[list.target_type].num_seeds);
  }
  if (sample.cluster_sizes.empty()) return;
  if (sample.nodes.size() != 1 || sample.nodes[0].num_seeds != sample.nodes[0].size() ||
      !sample.lists.empty()) {
    fail<InvalidGraphError>("a sample of clusters has one node type, only seeds, and no lists");
  }
  check_parts("cluster size", sample.cluster_sizes, sample.nodes[0].size());
}

}  // namespace isobatch

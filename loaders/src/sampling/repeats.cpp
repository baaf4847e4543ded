#include "isobatch/loaders/sampling/repeats.hpp"

#include <map>
#include <tuple>
#include <vector>

#include "grouping.hpp"

namespace isobatch {
namespace {

/// Copies the neighbourhoods of the repeats, breadth first.
class NeighborhoodCopier {
 public:
  NeighborhoodCopier(Sample& sample, const SampleCapacity& capacity, bool disjoint)
      : sample_(sample), capacity_(capacity), disjoint_(disjoint), incoming_(sample.nodes.size()) {
    for (int type = 0; type < std::ssize(sample.edges); ++type) {
      const SampledEdges& edges = sample.edges[type];
      Incoming& into = incoming_[edges.target_type].emplace_back(type, counting_up(edges.size()));
      into.starts = group_by(
          into.rows, [&](std::int64_t row) { return edges.targets[row]; },
          sample.nodes[edges.target_type].size());
    }
  }

  void add_repeat(int type, std::int64_t seed, std::int64_t row) {
    copies_.try_emplace(key_of(type, seed, sample_.nodes[type].graphs[row]), row);
    queue_.push_back({type, seed, row});
  }

  void run() {
    // NOLINTNEXTLINE(modernize-loop-convert): the queue grows.
    for (std::size_t next = 0; next < queue_.size(); ++next) {
      const Copy target = queue_[next];
      for (const Incoming& into : incoming_[target.type]) {
        for (std::int64_t i = into.starts[target.original]; i < into.starts[target.original + 1];
             ++i) {
          copy_edge(into.type, into.rows[i], target);
        }
      }
    }
  }

 private:
  struct Incoming {
    Incoming(int edge_type, std::vector<std::int64_t> all)
        : type(edge_type), rows(std::move(all)) {}

    int type;
    std::vector<std::int64_t> rows;
    std::vector<std::int64_t> starts;
  };

  struct Copy {
    int type;
    std::int64_t original;
    std::int64_t row;
  };

  using Key = std::tuple<int, std::int64_t, std::int64_t>;

  /// Repeats share the copies of their neighbours, unless each has a graph of its own.
  [[nodiscard]] Key key_of(int type, std::int64_t original, std::int64_t graph) const {
    return {type, original, disjoint_ ? graph : 0};
  }

  void copy_edge(int type, std::int64_t row, const Copy& target) {
    SampledEdges& edges = sample_.edges[type];
    if (edges.size() >= capacity_.edges[type]) return;
    SampledNodes& nodes = sample_.nodes[edges.source_type];
    const std::int64_t original = edges.sources[row];
    const std::int64_t graph = sample_.nodes[target.type].graphs[target.row];
    const Key key = key_of(edges.source_type, original, graph);
    auto source = copies_.find(key);
    if (source == copies_.end()) {
      if (nodes.size() >= capacity_.nodes[edges.source_type]) return;
      source = copies_.emplace(key, nodes.size()).first;
      queue_.push_back({edges.source_type, original, nodes.size()});
      nodes.ids.push_back(nodes.ids[original]);
      nodes.graphs.push_back(graph);
    }
    edges.ids.push_back(edges.ids[row]);
    edges.sources.push_back(source->second);
    edges.targets.push_back(target.row);
  }

  Sample& sample_;
  const SampleCapacity& capacity_;
  bool disjoint_;
  /// By the type of the target.
  std::vector<std::vector<Incoming>> incoming_;
  std::map<Key, std::int64_t> copies_;
  std::vector<Copy> queue_;
};

void move_up(std::vector<std::int64_t>& ends, std::int64_t first, std::int64_t distance) {
  for (std::int64_t& end : ends) end += end >= first ? distance : 0;
}

}  // namespace

std::optional<int> seed_type(const Sample& sample) {
  if (sample.lists.empty() || !sample.lists[0].sources.empty()) return std::nullopt;
  for (int type = 0; type < std::ssize(sample.nodes); ++type) {
    if (sample.nodes[type].num_seeds > 0) return type;
  }
  return std::nullopt;
}

std::int64_t repeat_seeds(Sample& sample, std::int64_t slots, const SampleCapacity& capacity) {
  const std::optional<int> type = seed_type(sample);
  if (!type || sample.nodes[*type].num_seeds >= slots) return 0;
  SampledNodes& nodes = sample.nodes[*type];
  const std::int64_t seeds = nodes.num_seeds;
  const std::int64_t repeats = slots - seeds;
  const bool disjoint = !nodes.graphs.empty();
  for (SampledNodes& of_type : sample.nodes) of_type.graphs.resize(of_type.size());
  nodes.ids.insert(nodes.ids.begin() + seeds, repeats, 0);
  nodes.graphs.insert(nodes.graphs.begin() + seeds, repeats, sample.num_graphs);
  for (SampledEdges& edges : sample.edges) {
    if (edges.source_type == *type) move_up(edges.sources, seeds, repeats);
    if (edges.target_type == *type) move_up(edges.targets, seeds, repeats);
  }
  NeighborhoodCopier copier(sample, capacity, disjoint);
  for (std::int64_t row = seeds; row < slots; ++row) {
    nodes.ids[row] = nodes.ids[row % seeds];
    if (disjoint) nodes.graphs[row] = sample.num_graphs++;
    copier.add_repeat(*type, row % seeds, row);
  }
  copier.run();
  return repeats;
}

void repeat_rows(SampledEdges& list, std::int64_t slots) {
  for (std::vector<std::int64_t>* values : {&list.ids, &list.sources, &list.targets}) {
    const std::int64_t count = std::ssize(*values);
    if (count == 0 || count >= slots) continue;
    values->resize(slots);
    for (std::int64_t row = count; row < slots; ++row) (*values)[row] = (*values)[row - count];
  }
}

}  // namespace isobatch

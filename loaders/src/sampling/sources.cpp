#include "isobatch/loaders/sampling/sources.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "../random.hpp"
#include "grouping.hpp"
#include "isobatch/core/error.hpp"
#include "isobatch/core/options.hpp"
#include "picker.hpp"

namespace isobatch {
namespace {

using Inputs = std::span<const std::int64_t>;

void check_inputs(Inputs inputs, std::int64_t count) {
  for (const std::int64_t input : inputs) {
    if (input < 0 || input >= count) {
      fail<std::out_of_range>("index ", input, " is out of range for ", count, " inputs");
    }
  }
}

void check_seeds(const NeighborSampler* sampler, const Seeds& seeds, const char* what, bool timed) {
  if (sampler == nullptr) fail("a source of samples needs a sampler");
  const std::int64_t size = sampler->num_nodes(seeds.type);
  const auto bad = std::ranges::find_if(seeds.nodes, [&](auto v) { return v < 0 || v >= size; });
  if (bad != seeds.nodes.end()) {
    fail(what, " ", bad - seeds.nodes.begin(), " is node ", *bad,
         ", but a node must be at least 0 and below ", size);
  }
  if ((timed || !seeds.times.empty()) && seeds.times.size() != seeds.nodes.size()) {
    fail(seeds.nodes.size(), " inputs need as many times, not ", seeds.times.size());
  }
}

/// Nothing if there are no values.
std::vector<std::int64_t> select(std::span<const std::int64_t> values, Inputs positions) {
  std::vector<std::int64_t> chosen(values.empty() ? 0 : positions.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = values[positions[i]];
  return chosen;
}

SampledEdges list_of(Inputs ids) {
  SampledEdges list;
  list.ids.assign(ids.begin(), ids.end());
  return list;
}

/// The nodes from which one end of a negative link is drawn.
class NegativePool {
 public:
  NegativePool(const NegativeNodes& nodes, std::int64_t count) : count_(count) {
    for (const std::size_t size : {nodes.weights.size(), nodes.times.size()}) {
      if (size != 0 && std::cmp_not_equal(size, count)) {
        fail("negative sampling has ", size, " weights or times for ", count, " nodes");
      }
    }
    if (!nodes.times.empty()) {
      by_time_ = counting_up(count);
      std::ranges::sort(by_time_, {},
                        [&](auto node) { return std::pair(nodes.times[node], node); });
      times_ = select(nodes.times, by_time_);
    }
    double sum = 0;
    for (std::int64_t rank = 0; rank < std::ssize(nodes.weights); ++rank) {
      const double weight = nodes.weights[node_at(rank)];
      sums_.push_back(sum += weight);
      if (weight >= 0 && std::isfinite(sum)) continue;
      fail("negative sampling gives node ", node_at(rank), " the weight ", weight,
           ", but weights must be at least 0 and have a finite sum");
    }
    if (!sums_.empty() && sum == 0) fail("the weights of negative sampling are all 0");
    // The earliest nodes, up to the first that can be drawn.
    least_ = 1 + (std::ranges::upper_bound(sums_, 0.0) - sums_.begin());
  }

  std::int64_t draw(std::int64_t time, Random& random) const {
    std::int64_t count = count_;
    if (!times_.empty()) {
      count = std::max(least_, std::ranges::upper_bound(times_, time) - times_.begin());
    }
    return node_at(sums_.empty() ? random.below(count)
                                 : draw_by_weight(std::span(sums_).first(count), random));
  }

 private:
  [[nodiscard]] std::int64_t node_at(std::int64_t rank) const {
    return by_time_.empty() ? rank : by_time_[rank];
  }

  std::int64_t count_;
  std::int64_t least_ = 1;
  std::vector<std::int64_t> by_time_;
  std::vector<std::int64_t> times_;
  std::vector<double> sums_;
};

/// Makes the seeds distinct and ascending, and returns the new row of each old one.
std::vector<std::int64_t> merge_repeats(std::vector<std::int64_t>& seeds) {
  std::vector<std::pair<std::int64_t, std::int64_t>> sorted(seeds.size());
  for (std::size_t i = 0; i < seeds.size(); ++i) sorted[i] = {seeds[i], i};
  std::ranges::sort(sorted);
  std::vector<std::int64_t> rows(seeds.size());
  seeds.clear();
  for (const auto& [node, position] : sorted) {
    if (seeds.empty() || seeds.back() != node) seeds.push_back(node);
    rows[position] = std::ssize(seeds) - 1;
  }
  return rows;
}

class LinkSource {
 public:
  LinkSource(std::shared_ptr<const NeighborSampler> sampler, Seeds sources, Seeds targets,
             const Negatives& negatives, LinkRelations excluded)
      : sampler_(std::move(sampler)),
        ends_{std::move(sources), std::move(targets)},
        excluded_(std::move(excluded)),
        mode_(negatives.mode),
        amount_(mode_ == Mode::None ? 0 : negatives.amount),
        pools_{NegativePool(negatives.sources, sampler_->num_nodes(ends_[0].type)),
               NegativePool(negatives.targets, sampler_->num_nodes(ends_[1].type))} {
    if (ends_[0].nodes.size() != ends_[1].nodes.size()) {
      fail("links cannot have ", ends_[0].nodes.size(), " sources and ", ends_[1].nodes.size(),
           " targets");
    }
    if (mode_ == Mode::None) return;
    if (!std::isfinite(amount_) || amount_ <= 0 ||
        (mode_ == Mode::Triplet && amount_ != std::floor(amount_))) {
      fail("the amount of negatives must be above 0, and whole for triplets, not ", amount_);
    }
  }

  [[nodiscard]] Sample sample(Inputs inputs, std::uint64_t random_seed) const {
    check_inputs(inputs, std::ssize(ends_[0].nodes));
    Random random(random_seed);
    const std::int64_t links = std::ssize(inputs);
    // Pair i is link i, or else a negative that takes its time and graph from link i % links.
    std::vector<std::int64_t> origins(links + count_negatives(links));
    for (std::size_t i = 0; i < origins.size(); ++i) origins[i] = inputs[i % links];
    const auto own_sources =
        std::span(origins).first(mode_ == Mode::Triplet ? links : origins.size());
    std::vector<Seeds> seeds{draw_ends(0, own_sources, links, random),
                             draw_ends(1, origins, links, random)};
    const std::int64_t num_sources = std::ssize(own_sources);
    const auto [sources, targets] = join(seeds);

    Sample sample = sample_without_links(seeds, inputs, random.bits());
    if (sampler_->options().disjoint) {
      for (SampledNodes& nodes : sample.nodes) {
        for (std::int64_t& graph : nodes.graphs) {
          graph = (graph < num_sources ? graph : graph - num_sources) % links;
        }
      }
      sample.num_graphs = links;
    }
    for (const auto& pairs : {counting_up(links), scored_pairs(links, std::ssize(origins))}) {
      SampledEdges& list = sample.lists.emplace_back(list_of(select(origins, pairs)));
      list.source_type = ends_[0].type;
      list.target_type = ends_[1].type;
      for (const std::int64_t pair : pairs) list.sources.push_back(sources[pair % num_sources]);
      list.targets = select(targets, pairs);
    }
    SampledEdges labels = list_of(sample.lists.back().ids);
    std::fill(labels.ids.begin() + (mode_ == Mode::Triplet ? 0 : links), labels.ids.end(), -1);
    sample.lists.push_back(std::move(labels));
    return sample;
  }

 private:
  using Mode = Negatives::Mode;

  [[nodiscard]] std::int64_t count_negatives(std::int64_t links) const {
    const double count = std::ceil(static_cast<double>(links) * amount_);
    if (count > static_cast<double>(kMaxSlots)) {
      fail<OverSizeError>("a batch cannot have ", count, " negatives: the limit is ", kMaxSlots);
    }
    return static_cast<std::int64_t>(count);
  }

  [[nodiscard]] Sample sample_without_links(std::span<const Seeds> seeds, Inputs inputs,
                                            std::uint64_t random_seed) const {
    const auto starts = select(ends_[0].nodes, inputs);
    const auto ends = select(ends_[1].nodes, inputs);
    std::vector<ExcludedEdges> edges;
    edges.reserve(excluded_.holding_links.size() + excluded_.holding_reverses.size());
    for (const int relation : excluded_.holding_links) edges.push_back({relation, starts, ends});
    for (const int relation : excluded_.holding_reverses) edges.push_back({relation, ends, starts});
    return sampler_->sample(seeds, random_seed, edges);
  }

  Seeds draw_ends(int end, Inputs origins, std::int64_t links, Random& random) const {
    Seeds seeds{ends_[end].type, select(ends_[end].nodes, origins),
                select(ends_[0].times, origins)};
    for (std::size_t i = links; i < origins.size(); ++i) {
      seeds.nodes[i] = pools_[end].draw(seeds.times.empty() ? 0 : seeds.times[i], random);
    }
    return seeds;
  }

  /// Leaves one entry for each node type, and returns the rows of the sources and of the targets.
  std::array<std::vector<std::int64_t>, 2> join(std::vector<Seeds>& seeds) const {
    const auto rows_of = [&](Seeds& part) {
      if (sampler_->options().disjoint) return counting_up(std::ssize(part.nodes));
      part.times.clear();
      return merge_repeats(part.nodes);
    };
    if (seeds[0].type != seeds[1].type) return {rows_of(seeds[0]), rows_of(seeds[1])};
    const std::int64_t num_sources = std::ssize(seeds[0].nodes);
    seeds[0].nodes.insert(seeds[0].nodes.end(), seeds[1].nodes.begin(), seeds[1].nodes.end());
    seeds[0].times.insert(seeds[0].times.end(), seeds[1].times.begin(), seeds[1].times.end());
    seeds.pop_back();
    const std::vector<std::int64_t> rows = rows_of(seeds[0]);
    const auto middle = rows.begin() + num_sources;
    return {std::vector(rows.begin(), middle), std::vector(middle, rows.end())};
  }

  /// The pairs of the second list.
  [[nodiscard]] std::vector<std::int64_t> scored_pairs(std::int64_t links,
                                                       std::int64_t count) const {
    if (mode_ != Mode::Triplet) return counting_up(count);
    std::vector<std::int64_t> pairs;
    for (std::int64_t link = 0; link < links; ++link) {
      for (std::int64_t pair = links + link; pair < count; pair += links) pairs.push_back(pair);
    }
    return pairs;
  }

  std::shared_ptr<const NeighborSampler> sampler_;
  std::array<Seeds, 2> ends_;
  LinkRelations excluded_;
  Mode mode_;
  double amount_;
  std::array<NegativePool, 2> pools_;
};

}  // namespace

std::uint64_t step_seed(std::uint64_t epoch_seed, std::int64_t step) {
  return Random(Random(epoch_seed).bits() + static_cast<std::uint64_t>(step)).bits();
}

SampleSource node_source(std::shared_ptr<const NeighborSampler> sampler, Seeds inputs) {
  check_seeds(sampler.get(), inputs, "seed", sampler && sampler->is_temporal());
  return [sampler = std::move(sampler), all = std::make_shared<const Seeds>(std::move(inputs))](
             Inputs chosen, std::uint64_t random_seed) {
    check_inputs(chosen, std::ssize(all->nodes));
    const Seeds seeds{all->type, select(all->nodes, chosen), select(all->times, chosen)};
    Sample sample = sampler->sample({&seeds, 1}, random_seed);
    sample.lists.push_back(list_of(chosen));
    return sample;
  };
}

SampleSource link_source(std::shared_ptr<const NeighborSampler> sampler, Seeds sources,
                         Seeds targets, const Negatives& negatives, LinkRelations excluded) {
  check_seeds(sampler.get(), sources, "the source of link", sampler && sampler->is_temporal());
  check_seeds(sampler.get(), targets, "the target of link", false);
  return [source = std::make_shared<const LinkSource>(
              std::move(sampler), std::move(sources), std::move(targets), negatives,
              std::move(excluded))](Inputs chosen, std::uint64_t random_seed) {
    return source->sample(chosen, random_seed);
  };
}

SampleSource cluster_source(std::shared_ptr<const Adjacency> adjacency,
                            std::vector<std::int64_t> bounds, bool reversed) {
  if (!adjacency) fail("clusters need an adjacency");
  const std::int64_t num_nodes = adjacency->num_targets();
  if (bounds.empty() || !std::ranges::is_sorted(bounds) || bounds[0] < 0 ||
      bounds.back() > num_nodes) {
    fail("the bounds of clusters must ascend, within the ", num_nodes, " nodes");
  }
  const auto sampler = std::make_shared<const NeighborSampler>(
      std::vector{num_nodes}, std::vector{Relation{0, 0, std::move(adjacency), {}, 0}},
      NeighborOptions{.subgraph = SubgraphType::Induced});
  return [sampler, bounds = std::move(bounds), reversed](Inputs chosen, std::uint64_t random_seed) {
    check_inputs(chosen, std::ssize(bounds) - 1);
    Seeds seeds;
    std::vector<std::int64_t> sizes;
    for (const std::int64_t cluster : chosen) {
      sizes.push_back(bounds[cluster + 1] - bounds[cluster]);
      seeds.nodes.resize(seeds.nodes.size() + sizes.back());
      std::iota(seeds.nodes.end() - sizes.back(), seeds.nodes.end(), bounds[cluster]);
    }
    Sample sample = sampler->sample({&seeds, 1}, random_seed);
    sample.cluster_sizes = std::move(sizes);
    if (reversed) std::swap(sample.edges[0].sources, sample.edges[0].targets);
    return sample;
  };
}

}  // namespace isobatch

#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

namespace isobatch {

/// The edges of one type. An edge's id is its position here.
struct EdgeList {
  /// As messages call it, such as "edge_index".
  std::string name;
  std::span<const std::int64_t> sources;
  std::span<const std::int64_t> targets;
  std::int64_t num_sources = 0;
  std::int64_t num_targets = 0;
  /// For temporal sampling, one of these two: a time for each edge, or for each source node.
  std::span<const std::int64_t> edge_times{};
  std::span<const std::int64_t> source_times{};
  std::span<const double> weights{};
  /// A claim, which is checked, that the edges are ordered by target and then by time.
  bool is_sorted = false;
};

struct Neighbor {
  std::uint32_t node;
  std::uint32_t edge;
};

/// Each node's incoming edges, by time and then by id. It borrows nothing, and takes 8 bytes for a
/// target node and 8 for an edge; times take 8 more, and weights 16.
class Adjacency {
 public:
  /// The most nodes or edges of one type. As an edge id it means none.
  static constexpr std::uint32_t kLimit = std::numeric_limits<std::uint32_t>::max();

  /// Throws `InvalidGraphError` for an end out of range, a weight that is negative or not finite,
  /// or a false claim of order.
  explicit Adjacency(const EdgeList& edges);

  [[nodiscard]] std::int64_t num_sources() const { return num_sources_; }
  [[nodiscard]] std::int64_t num_targets() const { return std::ssize(starts_) - 1; }
  [[nodiscard]] std::int64_t num_bytes() const;

  /// Node v has the positions from `starts()[v]` up to `starts()[v + 1]` in the arrays below.
  [[nodiscard]] std::span<const std::int64_t> starts() const { return starts_; }
  [[nodiscard]] std::span<const Neighbor> neighbors() const { return neighbors_; }
  /// These three are empty if the edges have no times or no weights.
  [[nodiscard]] std::span<const std::int64_t> times() const { return times_; }
  [[nodiscard]] std::span<const double> weights() const { return weights_; }
  /// Running sums of the weights, which start again at each node.
  [[nodiscard]] std::span<const double> weight_sums() const { return weight_sums_; }

  /// The position after the last of the node's edges that are no later than `time`.
  [[nodiscard]] std::int64_t end_at(std::int64_t node, std::int64_t time) const;

  /// By edge id: the id of the edge of `opposite` that joins the same nodes the other way, or
  /// `kLimit`. If both have a time for each edge, it is the latest one that is no later.
  [[nodiscard]] std::vector<std::uint32_t> reverses_in(const Adjacency& opposite) const;

 private:
  void group_by_target(const EdgeList& edges);
  void order_by_time(const EdgeList& edges);
  void sum_weights(const EdgeList& edges);

  std::int64_t num_sources_;
  bool has_edge_times_;
  std::vector<std::int64_t> starts_;
  std::vector<Neighbor> neighbors_;
  std::vector<std::int64_t> times_;
  std::vector<double> weights_;
  std::vector<double> weight_sums_;
};

}  // namespace isobatch

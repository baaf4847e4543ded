#include "graph_attention_kernels.hpp"

#include <array>

#include "elementary.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

using Int = std::int64_t;

/// One head of one edge.
struct Link {
  Int source;
  Int target;
  Int slot;
  Int head;
  /// Its place in an array of [positions, heads].
  Int at;
};

/// The steps of attention with one scoring. In a term, `part(x, row)` loads some channels of a
/// head.
template <typename T, Scoring S>
class Steps {
 public:
  Steps(const AttendedGraph<T>& graph, Int begin, Int end)
      : g_(graph),
        width_(graph.heads * graph.channels),
        begin_(begin),
        end_(end),
        scale_(static_cast<T>(1 / __builtin_sqrt(static_cast<double>(graph.channels)))) {}

  void score_nodes(const T* x, const T* vector, T* out) const {
    for (Int node = begin_; node < end_; ++node) {
      for (Int head = 0; head < g_.heads; ++head) {
        out[(node * g_.heads) + head] =
            dot(head, [&](auto part) { return part(x, node) * part(vector, 0); });
      }
    }
  }

  void forward(const T* bias, bool relu, T* out) const {
    weigh();
    drop(g_.weights);
    sum_links<true>(
        g_.by_target,
        [&](auto part, const Link& link) { return value(part, link) * g_.weights[link.at]; },
        [&](auto part, Int node, Int, Vector<T> total) {
          if (bias != nullptr) total += part(bias, 0);
          part.store(out, node, relu ? rectified(total) : total);
        });
  }

  void to_targets(const AttentionFlow<T>& flow, T* to_vector) const {
    weigh();
    for_each_link([&](const Link& link) {
      flow.to_scores[link.at] = dot(
          link.head, [&](auto part) { return part(flow.grad, link.target) * value(part, link); });
    });
    drop(flow.to_scores);
    for_each_run([&](Int first, Int last, Int step) {
      T mean = 0;
      for (Int at = first; at < last; at += step) mean += g_.weights[at] * flow.to_scores[at];
      for (Int at = first; at < last; at += step) {
        flow.to_scores[at] = g_.weights[at] * (flow.to_scores[at] - mean);
      }
    });
    drop(g_.weights);
    if constexpr (S == Scoring::Gat) {
      for_each_link([&](const Link& link) {
        flow.to_scores[link.at] *= slope_at(sum_of_scores(link));
        if (flow.to_edge_terms == nullptr) return;
        flow.to_edge_terms[(link.slot * g_.heads) + link.head] = flow.to_scores[link.at];
      });
      through_node_scores<true>(flow, to_vector);
    } else {
      sum_links<true>(
          g_.by_target,
          [&](auto part, const Link& link) { return to_query(part, link, flow, to_vector); },
          [&](auto part, Int node, Int, Vector<T> total) {
            part.store(flow.to_queries, node, total);
          });
    }
  }

  void to_sources(const AttentionFlow<T>& flow, T* to_vector) const {
    const bool adds = flow.to_queries == flow.to_values;
    sum_links<false>(
        flow.by_source,
        [&](auto part, const Link& link) {
          const Vector<T> direct = part(flow.grad, link.target) * g_.weights[link.at];
          if constexpr (S != Scoring::GatV2) return direct;
          return direct + to_sum_of_rows(part, sum_of_rows(part, link), flow.to_scores[link.at]);
        },
        [&](auto part, Int node, Int, Vector<T> total) {
          part.store(flow.to_values, node, adds ? total + part(flow.to_values, node) : total);
        });
    if constexpr (S == Scoring::Gat) through_node_scores<false>(flow, to_vector);
    if constexpr (S == Scoring::Transformer) {
      sum_links<false>(
          flow.by_source,
          [&](auto part, const Link& link) {
            return part(g_.queries, link.target) * (flow.to_scores[link.at] * scale_);
          },
          [&](auto part, Int node, Int, Vector<T> total) {
            part.store(flow.to_keys, node, total);
          });
    }
  }

 private:
  /// One vector of a tile, in arrays whose rows hold all heads.
  template <typename Tile>
  struct Part {
    Tile tile;
    int v;
    Int width;

    Vector<T> operator()(const T* x, Int row) const { return tile.load(x + (row * width), v); }
    void store(T* x, Int row, Vector<T> values) const { tile.store(x + (row * width), v, values); }
  };

  template <int Most, typename Body>
  void for_each_tile_of(Int head, const Body& body) const {
    for_each_tile<T, Most>(head * g_.channels, (head + 1) * g_.channels, body);
  }

  template <typename Term>
  [[nodiscard]] T dot(Int head, const Term& term) const {
    Vector<T> total{};
    for_each_tile_of<1>(
        head, [&]<typename Tile>(Tile tile) { total += term(Part<Tile>{tile, 0, width_}); });
    return sum_of_lanes<T>(total);
  }

  template <bool ByTarget>
  [[nodiscard]] Link link_at(Adjacency edges, Int node, Int position, Int head) const {
    const Int other = edges.others[position];
    const Int at = ((ByTarget ? position : edges.twins[position]) * g_.heads) + head;
    return {ByTarget ? other : node, ByTarget ? node : other, edges.edges[position], head, at};
  }

  template <typename Body>
  void for_each_link(const Body& body) const {
    for (Int node = begin_; node < end_; ++node) {
      for (Int p = g_.by_target.offsets[node]; p < g_.by_target.offsets[node + 1]; ++p) {
        for (Int head = 0; head < g_.heads; ++head)
          body(link_at<true>(g_.by_target, node, p, head));
      }
    }
  }

  /// Calls `body(first, last, step)` with the places of each softmax.
  template <typename Body>
  void for_each_run(const Body& body) const {
    for (Int node = begin_; node < end_; ++node) {
      const Int first = g_.by_target.offsets[node] * g_.heads;
      const Int last = g_.by_target.offsets[node + 1] * g_.heads;
      for (Int head = 0; head < g_.heads; ++head) body(first + head, last, g_.heads);
    }
  }

  /// Calls `finish(part, node, head, total)` with the sum of `term(part, link)` over a node's
  /// edges.
  template <bool ByTarget, typename Term, typename Finish>
  void sum_links(Adjacency edges, const Term& term, const Finish& finish) const {
    for (Int node = begin_; node < end_; ++node) {
      const Int first = edges.offsets[node];
      const Int last = edges.offsets[node + 1];
      for (Int head = 0; head < g_.heads; ++head) {
        for_each_tile_of<4>(head, [&]<typename Tile>(Tile tile) {
          std::array<Vector<T>, Tile::kCount> totals{};
          for (Int position = first; position < last; ++position) {
            const Link link = link_at<ByTarget>(edges, node, position, head);
#pragma GCC unroll 4
            for (int v = 0; v < Tile::kCount; ++v)
              totals[v] += term(Part<Tile>{tile, v, width_}, link);
          }
#pragma GCC unroll 4
          for (int v = 0; v < Tile::kCount; ++v) {
            finish(Part<Tile>{tile, v, width_}, node, head, totals[v]);
          }
        });
      }
    }
  }

  template <typename P>
  [[nodiscard]] Vector<T> with_edge_term(P part, const Link& link, Vector<T> values) const {
    return g_.edge_terms != nullptr ? values + part(g_.edge_terms, link.slot) : values;
  }

  template <typename P>
  [[nodiscard]] Vector<T> value(P part, const Link& link) const {
    const Vector<T> own = part(g_.values, link.source);
    return S == Scoring::Transformer ? with_edge_term(part, link, own) : own;
  }

  template <typename P>
  [[nodiscard]] Vector<T> key(P part, const Link& link) const {
    return with_edge_term(part, link, part(g_.keys, link.source));
  }

  /// What GATv2's leaky ReLU takes.
  template <typename P>
  [[nodiscard]] Vector<T> sum_of_rows(P part, const Link& link) const {
    return with_edge_term(part, link, part(g_.values, link.source) + part(g_.queries, link.target));
  }

  /// What GAT's takes.
  [[nodiscard]] T sum_of_scores(const Link& link) const {
    const T sum = g_.source_scores[(link.source * g_.heads) + link.head] +
                  g_.target_scores[(link.target * g_.heads) + link.head];
    return g_.edge_terms != nullptr ? sum + g_.edge_terms[(link.slot * g_.heads) + link.head] : sum;
  }

  // A sign cannot be predicted, so nothing branches on it.
  [[nodiscard]] T slope_at(T x) const { return slopes_at(splat(x))[0]; }
  [[nodiscard]] Vector<T> slopes_at(Vector<T> x) const {
    return x > 0 ? splat(T{1}) : splat(g_.negative_slope);
  }

  [[nodiscard]] T score(const Link& link) const {
    if constexpr (S == Scoring::Gat) {
      const T sum = sum_of_scores(link);
      return sum * slope_at(sum);
    } else if constexpr (S == Scoring::GatV2) {
      return dot(link.head, [&](auto part) {
        const Vector<T> sum = sum_of_rows(part, link);
        return sum * slopes_at(sum) * part(g_.source_vector, 0);
      });
    } else {
      return scale_ * dot(link.head, [&](auto part) {
               return part(g_.queries, link.target) * key(part, link);
             });
    }
  }

  /// Fills in the softmax of the scores.
  void weigh() const {
    T* const weights = g_.weights;
    for_each_link([&](const Link& link) { weights[link.at] = score(link); });
    for_each_run([&](Int first, Int last, Int step) {
      T most = -kInfinity<T>;
      for (Int at = first; at < last; at += step) most = greater(weights[at], most);
      for (Int at = first; at < last; at += step) weights[at] -= most;
    });
    for_each_tile<T, 1>(
        g_.by_target.offsets[begin_] * g_.heads, g_.by_target.offsets[end_] * g_.heads,
        [&](auto tile) { tile.store(weights, 0, exponential<T>(tile.load(weights, 0))); });
    for_each_run([&](Int first, Int last, Int step) {
      T total = 0;
      for (Int at = first; at < last; at += step) total += weights[at];
      const T share = 1 / total;
      for (Int at = first; at < last; at += step) weights[at] *= share;
    });
  }

  void drop(T* values) const {
    if (g_.kept == nullptr) return;
    for_each_link(
        [&](const Link& link) { values[link.at] *= g_.kept[(link.slot * g_.heads) + link.head]; });
  }

  template <typename P>
  [[nodiscard]] Vector<T> to_sum_of_rows(P part, Vector<T> sum, T to_score) const {
    return part(g_.source_vector, 0) * slopes_at(sum) * to_score;
  }

  /// An edge's share of its query's gradient. It sees to those of its term and of the vector too.
  template <typename P>
  Vector<T> to_query(P part, const Link& link, const AttentionFlow<T>& flow, T* to_vector) const {
    const T to_score = flow.to_scores[link.at];
    if constexpr (S == Scoring::GatV2) {
      const Vector<T> sum = sum_of_rows(part, link);
      const Vector<T> share = to_sum_of_rows(part, sum, to_score);
      part.store(to_vector, 0, part(to_vector, 0) + (sum * slopes_at(sum) * to_score));
      if (flow.to_edge_terms != nullptr) part.store(flow.to_edge_terms, link.slot, share);
      return share;
    } else {
      if (flow.to_edge_terms != nullptr) {
        part.store(flow.to_edge_terms, link.slot,
                   (part(g_.queries, link.target) * (to_score * scale_)) +
                       (part(flow.grad, link.target) * g_.weights[link.at]));
      }
      return key(part, link) * (to_score * scale_);
    }
  }

  /// Takes GAT's gradient from the scores to one side's rows and vector. The sources' rows have
  /// their gradient as values by now.
  template <bool ByTarget>
  void through_node_scores(const AttentionFlow<T>& flow, T* to_vector) const {
    const Adjacency edges = ByTarget ? g_.by_target : flow.by_source;
    const T* const x = ByTarget ? g_.queries : g_.values;
    const T* const vector = ByTarget ? g_.target_vector : g_.source_vector;
    T* const out = ByTarget ? flow.to_queries : flow.to_values;
    for (Int node = begin_; node < end_; ++node) {
      for (Int head = 0; head < g_.heads; ++head) {
        T total = 0;
        for (Int p = edges.offsets[node]; p < edges.offsets[node + 1]; ++p) {
          total += flow.to_scores[link_at<ByTarget>(edges, node, p, head).at];
        }
        for_each_tile_of<1>(head, [&]<typename Tile>(Tile tile) {
          const Part<Tile> part{tile, 0, width_};
          const Vector<T> share = part(vector, 0) * total;
          part.store(out, node, ByTarget ? share : share + part(out, node));
          part.store(to_vector, 0, part(to_vector, 0) + (part(x, node) * total));
        });
      }
    }
  }

  AttendedGraph<T> g_;
  Int width_;
  Int begin_;
  Int end_;
  T scale_;
};

template <typename T, Scoring S, typename Body>
[[gnu::flatten, gnu::noinline]] void run(const AttendedGraph<T>& graph, Int begin, Int end,
                                         Body body) {
  body(Steps<T, S>(graph, begin, end));
}

template <typename T, typename Body>
void with_steps(const AttendedGraph<T>& graph, Int begin, Int end, const Body& body) {
  switch (graph.scoring) {
    case Scoring::Gat: run<T, Scoring::Gat>(graph, begin, end, body); break;
    case Scoring::GatV2: run<T, Scoring::GatV2>(graph, begin, end, body); break;
    default: run<T, Scoring::Transformer>(graph, begin, end, body);
  }
}

template <typename T>
void score_nodes(const AttendedGraph<T>& graph, const T* x, const T* vector, Int begin, Int end,
                 T* out) {
  run<T, Scoring::Gat>(graph, begin, end,
                       [=](const auto& steps) { steps.score_nodes(x, vector, out); });
}

template <typename T>
void forward(const AttendedGraph<T>& graph, Int begin, Int end, const T* bias, bool relu, T* out) {
  with_steps(graph, begin, end, [=](const auto& steps) { steps.forward(bias, relu, out); });
}

template <typename T>
void to_targets(const AttendedGraph<T>& graph, const AttentionFlow<T>& flow, Int begin, Int end,
                T* to_vector) {
  with_steps(graph, begin, end, [=](const auto& steps) { steps.to_targets(flow, to_vector); });
}

template <typename T>
void to_sources(const AttendedGraph<T>& graph, const AttentionFlow<T>& flow, Int begin, Int end,
                T* to_vector) {
  with_steps(graph, begin, end, [=](const auto& steps) { steps.to_sources(flow, to_vector); });
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
GraphAttentionKernels<T> GraphAttentionKernels<T>::compiled_for() {
  namespace own = ISOBATCH_ISA;
  return {own::score_nodes<T>, own::forward<T>, own::to_targets<T>, own::to_sources<T>};
}

template GraphAttentionKernels<float> GraphAttentionKernels<float>::compiled_for<kIsa>();
template GraphAttentionKernels<double> GraphAttentionKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

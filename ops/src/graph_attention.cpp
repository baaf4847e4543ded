#include "isobatch/ops/graph_attention.hpp"

#include <algorithm>

#include "grouped_edges.hpp"
#include "kernels/graph_attention_kernels.hpp"
#include "partial_sums.hpp"

namespace isobatch::ops {
namespace {

void check_part(const Check& check, std::string_view name, const std::optional<ArrayView>& part,
                bool is_needed, const Shape& shape) {
  if (part.has_value() != is_needed) {
    check.fail("this scoring ", is_needed ? "needs " : "takes no ", name);
  }
  if (part) check.values(name, *part, shape);
}

std::shared_ptr<GroupedEdges> checked_edges(const Check& check, const GraphAttention& a) {
  check.values("values", a.values, {kAny, kAny});
  check.at_least("heads", a.heads, 1);
  const std::int64_t width = a.values.shape[1];
  if (width == 0 || width % a.heads != 0) {
    check.fail(a.heads, " heads cannot share ", width, " channels");
  }
  auto edges = GroupedEdges::of(check, a.edges, a.values.shape[0], a.loops);
  const bool is_gat = a.scoring == Scoring::Gat;
  const bool has_keys = a.scoring == Scoring::Transformer;
  const Shape vector{1, a.heads, width / a.heads};
  check.values("queries", a.queries.value_or(a.values), {a.edges.num_targets, width});
  check_part(check, "keys", a.keys, has_keys, a.values.shape);
  check_part(check, "source_vector", a.source_vector, !has_keys, vector);
  check_part(check, "target_vector", a.target_vector, is_gat, vector);
  if (a.edge_terms) {
    check.values("edge_terms", *a.edge_terms, {edges->slots(), is_gat ? a.heads : width});
  }
  if (a.bias) check.values("bias", *a.bias, {width});
  if (a.kept) check.values("kept", *a.kept, {edges->slots(), a.heads});
  return edges;
}

/// The arguments in the working precision, and what both passes make of them first.
template <typename T>
class Attention {
 public:
  Attention(const GraphAttention& given, GroupedEdges& edges)
      : given_(&given),
        edges_(&edges),
        sources_(given.values.shape[0]),
        targets_(given.edges.num_targets),
        width_(given.values.shape[1]),
        weights_(edges.positions() * given.heads),
        bounds_(cut_nodes(edges.by_target(), targets_, 2 * width_)) {
    const T* const values = read(given.values);
    graph_ = {.scoring = given.scoring,
              .by_target = edges.by_target(),
              .heads = given.heads,
              .channels = width_ / given.heads,
              .values = values,
              .queries = given.queries ? read(given.queries) : values,
              .keys = read(given.keys),
              .edge_terms = read(given.edge_terms),
              .source_vector = read(given.source_vector),
              .target_vector = read(given.target_vector),
              .kept = read(given.kept),
              .negative_slope = static_cast<T>(given.negative_slope),
              .source_scores = nullptr,
              .target_scores = nullptr,
              .weights = weights_.data()};
    table_ = kernels<GraphAttentionKernels<T>>(graph_.channels >= 16);  // A head fills a vector.
    if (given.scoring == Scoring::Gat) score_nodes();
  }

  Array forward() {
    const T* const bias = read(given_->bias);
    Output<T> out({targets_, width_});
    parallel_for(std::ssize(bounds_) - 1, [&](std::int64_t task) {
      table_.forward(graph_, bounds_[task], bounds_[task + 1], bias, given_->relu, out.data());
    });
    return out.finish(given_->values.dtype);
  }

  /// `result` is null if there is no ReLU.
  GraphAttentionGradients backward(const T* grad, const T* result) {
    const GraphAttention& a = *given_;
    const auto like = [](const std::optional<ArrayView>& x) {
      return Output<T>(x ? x->shape : Shape{0});
    };
    Output<T> to_values(a.values.shape);
    Output<T> to_queries = like(a.queries);
    Output<T> to_keys = like(a.keys);
    Output<T> to_edge_terms = like(a.edge_terms);
    if (a.edge_terms && edges_->positions() < edges_->slots()) {
      std::fill_n(to_edge_terms.data(), volume(a.edge_terms->shape), 0);
    }
    const Scratch<T> before_relu(result != nullptr ? targets_ * width_ : 0);
    const Scratch<T> to_scores(edges_->positions() * a.heads);
    const AttentionFlow<T> flow{.by_source = edges_->by_source(),
                                .grad = result != nullptr ? before_relu.data() : grad,
                                .to_scores = to_scores.data(),
                                .to_values = to_values.data(),
                                .to_queries = a.queries ? to_queries.data() : to_values.data(),
                                .to_keys = to_keys.data(),
                                .to_edge_terms = a.edge_terms ? to_edge_terms.data() : nullptr};

    const Shape vector{1, a.heads, graph_.channels};
    const PartialSums<T> to_bias(std::ssize(bounds_) - 1, {width_});
    const PartialSums<T> by_targets(std::ssize(bounds_) - 1, vector);
    const auto sum_gradient = kernels<LinearKernels<T>>().sum_gradient;
    parallel_for(std::ssize(bounds_) - 1, [&](std::int64_t task) {
      const std::int64_t at = bounds_[task] * width_;
      const std::int64_t rows = bounds_[task + 1] - bounds_[task];
      if (result != nullptr) {
        sum_gradient(grad + at, result + at, rows, width_, &before_relu[at], width_,
                     to_bias.start(task));
      } else if (a.bias) {
        sum_gradient(grad + at, nullptr, rows, width_, nullptr, 0, to_bias.start(task));
      }
      table_.to_targets(graph_, flow, bounds_[task], bounds_[task + 1], by_targets.start(task));
    });
    const auto bounds = cut_nodes(flow.by_source, sources_, 2 * width_);
    const PartialSums<T> by_sources(std::ssize(bounds) - 1, vector);
    parallel_for(std::ssize(bounds) - 1, [&](std::int64_t task) {
      table_.to_sources(graph_, flow, bounds[task], bounds[task + 1], by_sources.start(task));
    });

    const auto finished = [](Output<T>& out, const std::optional<ArrayView>& x) {
      return x ? std::optional(out.finish(x->dtype)) : std::nullopt;
    };
    const auto total = [](const PartialSums<T>& sums, const std::optional<ArrayView>& x) {
      return x ? std::optional(sums.total(x->dtype)) : std::nullopt;
    };
    return {to_values.finish(a.values.dtype),
            finished(to_queries, a.queries),
            finished(to_keys, a.keys),
            finished(to_edge_terms, a.edge_terms),
            total(a.scoring == Scoring::Gat ? by_sources : by_targets, a.source_vector),
            total(by_targets, a.target_vector),
            total(to_bias, a.bias)};
  }

 private:
  const T* read(const std::optional<ArrayView>& array) {
    return inputs_.emplace_back(optional_input<T>(array)).data();
  }

  void score_nodes() {
    node_scores_ = Scratch<T>((sources_ + targets_) * graph_.heads);
    T* const of_sources = node_scores_.data();
    T* const of_targets = of_sources + (sources_ * graph_.heads);
    for_each_range(std::max(sources_, targets_), 4 * width_, [&](auto begin, auto end) {
      table_.score_nodes(graph_, graph_.values, graph_.source_vector, begin,
                         std::min(end, sources_), of_sources);
      table_.score_nodes(graph_, graph_.queries, graph_.target_vector, begin,
                         std::min(end, targets_), of_targets);
    });
    graph_.source_scores = of_sources;
    graph_.target_scores = of_targets;
  }

  const GraphAttention* given_;
  GroupedEdges* edges_;
  std::int64_t sources_;
  std::int64_t targets_;
  std::int64_t width_;
  std::vector<Input<T>> inputs_;
  Scratch<T> weights_;
  Scratch<T> node_scores_;
  /// Of the tasks over the targets.
  std::vector<std::int64_t> bounds_;
  AttendedGraph<T> graph_{};
  GraphAttentionKernels<T> table_{};
};

}  // namespace

Scoring scoring_named(std::string_view name) {
  if (name == "gat") return Scoring::Gat;
  if (name == "gatv2") return Scoring::GatV2;
  if (name == "transformer") return Scoring::Transformer;
  fail("scoring must be 'gat', 'gatv2' or 'transformer', not '", name, "'");
}

Array graph_attention(const GraphAttention& attention) {
  const auto edges = checked_edges(Check("graph_attention"), attention);
  return with_precision(attention.values.dtype,
                        [&]<typename T>(T) { return Attention<T>(attention, *edges).forward(); });
}

GraphAttentionGradients graph_attention_backward(const ArrayView& grad,
                                                 const std::optional<ArrayView>& result,
                                                 const GraphAttention& attention) {
  const Check check("graph_attention_backward");
  const auto edges = checked_edges(check, attention);
  check.values("grad", grad, {attention.edges.num_targets, attention.values.shape[1]});
  return with_precision(attention.values.dtype, [&]<typename T>(T) {
    const Input<T> kept = relu_result<T>(check, attention.relu, result, grad.shape);
    return Attention<T>(attention, *edges).backward(Input<T>(grad).data(), kept.data());
  });
}

}  // namespace isobatch::ops

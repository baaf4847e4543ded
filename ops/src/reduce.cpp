#include "isobatch/ops/reduce.hpp"

#include <algorithm>

#include "rows.hpp"
#include "scatter.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

bool is_linear(Reduction reduction) {
  return reduction == Reduction::Sum || reduction == Reduction::Mean;
}

Incidence checked_edges(const Check& check, const ArrayView& x, const Edges& edges,
                        const std::optional<ArrayView>& weight, Reduction reduction) {
  if (reduction == Reduction::Product) check.fail("reduce must not be a product");
  check.values("x", x, {kAny, kAny});
  Incidence incidence(check, edges, x.shape[0]);
  if (weight) check.values("edge_weight", *weight, {incidence.by_source.rows()});
  check.fits({edges.num_targets, x.shape[1]}, x.dtype);
  return incidence;
}

/// Finds the extremes again, since the forward result may have been rounded to 16 bits.
template <typename T>
class Extremes {
 public:
  Extremes(const Messages<T>& messages, Partition& targets, Reduction reduction, const T* grad)
      : messages_(messages),
        best_(targets.count() * messages.channels),
        share_(targets.count() * messages.channels),
        winners_{best_.data(), share_.data(), targets.index()} {
    reduce_rows(messages, targets, reduction, best_.data());
    if (is_narrow(messages, targets)) {
      share_among_narrow_ties(messages, targets, best_.data(), grad, share_.data());
      return;
    }
    const Runs runs = targets.runs();
    for_each_segment_range(runs.offsets, runs.count, messages.channels, [&](auto begin, auto end) {
      const std::int64_t at = begin * messages.channels;
      table_.share_among_ties(messages, slice(runs, begin, end), &best_[at], grad + at,
                              &share_[at]);
    });
  }

  void gradient_by_message(std::int64_t count, T* out) const {
    for_each_range(count, messages_.channels + 2, [&](std::int64_t begin, std::int64_t end) {
      table_.return_shares(messages_, begin, end, winners_, out);
    });
  }

  void gradient_by_source(Runs sources, T* out) const {
    const std::int64_t channels = messages_.channels;
    for_each_segment_range(sources.offsets, sources.count, channels, [&](auto begin, auto end) {
      table_.collect_shares(messages_, slice(sources, begin, end), winners_,
                            out + (begin * channels));
    });
  }

  void gradient_by_weight(std::int64_t count, T* out) const {
    for_each_range(count, messages_.channels + kRowCost, [&](std::int64_t begin, std::int64_t end) {
      table_.weigh_shares(messages_, begin, end, winners_, out);
    });
  }

 private:
  ReduceKernels<T> table_ = kernels<ReduceKernels<T>>();
  Messages<T> messages_;
  Scratch<T> best_;
  Scratch<T> share_;
  Winners<T> winners_;
};

template <typename T>
void product_gradient(const T* grad, const Messages<T>& factors, Partition& segments, T* out) {
  const std::int64_t channels = factors.channels;
  if (!segments.covers_all_rows()) std::fill_n(out, segments.rows() * channels, 0);
  const Runs runs = segments.runs();
  const auto multiply_others = row_kernels<ReduceKernels<T>>(channels).multiply_others;
  for_each_segment_range(runs.offsets, runs.count, 2 * channels, [&](auto begin, auto end) {
    multiply_others(factors, slice(runs, begin, end), grad + (begin * channels), out);
  });
}

// Either result may be null.
template <typename T>
void gather_gradients(const T* grad, const Messages<T>& messages, Incidence& edges,
                      Reduction reduction, T* grad_x, T* grad_weight) {
  const std::int64_t channels = messages.channels;
  const std::int64_t count = edges.by_source.rows();
  if (!is_linear(reduction)) {
    const Extremes<T> extremes(messages, edges.by_target, reduction, grad);
    if (grad_x != nullptr) extremes.gradient_by_source(edges.by_source.runs(), grad_x);
    if (grad_weight != nullptr) extremes.gradient_by_weight(count, grad_weight);
    return;
  }
  Scratch<T> divided;
  if (reduction == Reduction::Mean) {
    divided = Scratch<T>(edges.by_target.count() * channels);
    divide_by_sizes(grad, channels, edges.by_target, divided.data());
    grad = divided.data();
  }
  const std::int64_t* const target = edges.by_target.index();
  if (grad_x != nullptr) {
    reduce_rows<T>({grad, channels, target, messages.weight}, edges.by_source, Reduction::Sum,
                   grad_x);
  }
  if (grad_weight == nullptr) return;
  const auto dot_rows = row_kernels<ReduceKernels<T>>(channels).dot_rows;
  for_each_range(count, channels + kRowCost, [&](std::int64_t begin, std::int64_t end) {
    dot_rows(messages.x, messages.source + begin, grad, target + begin, end - begin, channels,
             grad_weight + begin);
  });
}

}  // namespace

Reduction reduction_named(std::string_view name) {
  if (name == "sum") return Reduction::Sum;
  if (name == "mean") return Reduction::Mean;
  if (name == "min") return Reduction::Min;
  if (name == "max") return Reduction::Max;
  fail("reduce must be 'sum', 'mean', 'min' or 'max', not '", name, "'");
}

Array segment_reduce(const ArrayView& x, const Segments& segments, Reduction reduction) {
  Partition partition = checked_segments(Check("segment_reduce"), x, segments);
  return with_precision(x.dtype, [&]<typename T>(T) {
    Output<T> out({partition.count(), x.shape[1]});
    reduce_rows<T>({Input<T>(x).data(), x.shape[1]}, partition, reduction, out.data());
    return out.finish(x.dtype);
  });
}

Array segment_reduce_backward(const ArrayView& grad, const ArrayView& x, const Segments& segments,
                              Reduction reduction) {
  const Check check("segment_reduce_backward");
  Partition partition = checked_segments(check, x, segments);
  const std::int64_t channels = x.shape[1];
  check.values("grad", grad, {partition.count(), channels});
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Input<T> given(grad);
    Output<T> out(x.shape);
    if (is_linear(reduction)) {
      spread_rows(given.data(), channels, partition, reduction == Reduction::Mean, out.data());
    } else if (reduction == Reduction::Product) {
      product_gradient(given.data(), {Input<T>(x).data(), channels}, partition, out.data());
    } else {
      Extremes<T>({Input<T>(x).data(), channels}, partition, reduction, given.data())
          .gradient_by_message(x.shape[0], out.data());
    }
    return out.finish(x.dtype);
  });
}

Array gather_reduce(const ArrayView& x, const Edges& edges, const std::optional<ArrayView>& weight,
                    Reduction reduction) {
  Incidence incidence = checked_edges(Check("gather_reduce"), x, edges, weight, reduction);
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Input<T> values(x);
    const Input<T> weights = optional_input<T>(weight);
    Output<T> out({edges.num_targets, x.shape[1]});
    reduce_rows<T>({values.data(), x.shape[1], incidence.by_source.index(), weights.data()},
                   incidence.by_target, reduction, out.data());
    return out.finish(x.dtype);
  });
}

GatherGradients gather_reduce_backward(const ArrayView& grad, const ArrayView& x,
                                       const Edges& edges, const std::optional<ArrayView>& weight,
                                       Reduction reduction, GatherWanted wanted) {
  const Check check("gather_reduce_backward");
  Incidence incidence = checked_edges(check, x, edges, weight, reduction);
  check.values("grad", grad, {edges.num_targets, x.shape[1]});
  const bool for_weight = wanted.weight && weight;
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Input<T> values = for_weight || !is_linear(reduction) ? Input<T>(x) : Input<T>();
    const Input<T> weights = optional_input<T>(weight);
    Output<T> grad_x(wanted.x ? x.shape : Shape{0});
    Output<T> grad_weight({for_weight ? incidence.by_source.rows() : 0});
    gather_gradients<T>(Input<T>(grad).data(),
                        {values.data(), x.shape[1], incidence.by_source.index(), weights.data()},
                        incidence, reduction, wanted.x ? grad_x.data() : nullptr,
                        for_weight ? grad_weight.data() : nullptr);
    GatherGradients gradients;
    if (wanted.x) gradients.x = grad_x.finish(x.dtype);
    if (for_weight && weight) gradients.weight = grad_weight.finish(weight->dtype);
    return gradients;
  });
}

}  // namespace isobatch::ops

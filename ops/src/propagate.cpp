#include "isobatch/ops/propagate.hpp"

#include <utility>

#include "grouped_edges.hpp"
#include "kernels/propagate_kernels.hpp"
#include "partial_sums.hpp"

namespace isobatch::ops {
namespace {

std::shared_ptr<GroupedEdges> checked_edges(const Check& check, const ArrayView& x,
                                            const Propagation& how) {
  check.values("x", x, {kAny, kAny});
  check.fits({std::max<std::int64_t>(how.edges.num_targets, 0), x.shape[1]}, x.dtype);
  auto edges = GroupedEdges::of(check, how.edges, x.shape[0], how.loops);
  if ((how.eps || how.scaling == DegreeScaling::Symmetric) && x.shape[0] != how.edges.num_targets) {
    check.fail("eps and symmetric scaling need as many sources as targets, not ", x.shape[0],
               " and ", how.edges.num_targets);
  }
  if (how.loops && (how.edge_attr || how.edge_weight)) {
    check.fail("added loops have no attributes or weights");
  }
  if (how.eps) check.values("eps", *how.eps, {1});
  if (how.edge_attr) check.values("edge_attr", *how.edge_attr, {edges->slots(), x.shape[1]});
  if (how.edge_weight) check.values("edge_weight", *how.edge_weight, {edges->slots()});
  return edges;
}

Shape shape_of_gates(const Propagation& how, std::int64_t channels) {
  return {how.edge_attr ? how.edge_attr->shape[0] : 0, divide_up(channels, kGatesInWord)};
}

/// What a propagation multiplies by.
template <typename T>
class Factors {
 public:
  Factors(const Propagation& how, GroupedEdges& edges)
      : weights_(optional_input<T>(how.edge_weight)) {
    if (how.eps) own_ = 1 + Input<T>(*how.eps)[0];
    if (how.scaling == DegreeScaling::Sum) return;
    by_target_ = edges.inverse_degrees(how.scaling == DegreeScaling::Symmetric);
    if (how.scaling == DegreeScaling::Symmetric) by_source_ = by_target_;
  }

  [[nodiscard]] Spreading<T> forwards(Adjacency edges, const T* x, T* out,
                                      std::int64_t channels) const {
    return {edges,          x, out, channels, own_ ? &*own_ : nullptr, by_target_, by_source_,
            weights_.data()};
  }

  [[nodiscard]] Spreading<T> backwards(Adjacency edges, const T* grad, T* out,
                                       std::int64_t channels) const {
    Spreading<T> job = forwards(edges, grad, out, channels);
    std::swap(job.by_receiver, job.by_sender);
    return job;
  }

 private:
  Input<T> weights_;
  std::optional<T> own_;
  const double* by_target_ = nullptr;
  const double* by_source_ = nullptr;
};

}  // namespace

DegreeScaling degree_scaling_named(std::string_view name) {
  if (name == "sum") return DegreeScaling::Sum;
  if (name == "mean") return DegreeScaling::Mean;
  if (name == "symmetric") return DegreeScaling::Symmetric;
  fail("scaling must be 'sum', 'mean' or 'symmetric', not '", name, "'");
}

Propagated propagate(const ArrayView& x, const Propagation& propagation) {
  const auto edges = checked_edges(Check("propagate"), x, propagation);
  const std::int64_t channels = x.shape[1];
  return with_precision(x.dtype, [&]<typename T>(T) {
    const auto table = row_kernels<PropagateKernels<T>>(channels);
    const Input<T> values(x);
    const Input<T> edge_attr = optional_input<T>(propagation.edge_attr);
    const Factors<T> factors(propagation, *edges);
    Output<T> out({propagation.edges.num_targets, channels});
    Array gates = allocate(DType::Int16, shape_of_gates(propagation, channels));
    const auto job = factors.forwards(edges->by_target(), values.data(), out.data(), channels);
    const auto bounds = cut_nodes(job.adjacency, propagation.edges.num_targets, channels);
    parallel_for(std::ssize(bounds) - 1, [&](std::int64_t task) {
      if (propagation.edge_attr) {
        table.spread_rectified(job, bounds[task], bounds[task + 1], edge_attr.data(),
                               reinterpret_cast<std::uint16_t*>(gates.data.get()));
      } else {
        table.spread(job, bounds[task], bounds[task + 1]);
      }
    });
    return Propagated{out.finish(x.dtype), std::move(gates)};
  });
}

PropagateGradients propagate_backward(const ArrayView& grad, const ArrayView& gates,
                                      const ArrayView& x, const Propagation& propagation,
                                      PropagateWanted wanted) {
  const Check check("propagate_backward");
  const auto edges = checked_edges(check, x, propagation);
  const std::int64_t channels = x.shape[1];
  check.values("grad", grad, {propagation.edges.num_targets, channels});
  check.shape("gates", gates, shape_of_gates(propagation, channels));
  if (gates.dtype != DType::Int16) check.fail("gates must be int16, not ", name_of(gates.dtype));
  const auto eps = wanted.eps ? propagation.eps : std::nullopt;
  const auto edge_attr = wanted.edge_attr ? propagation.edge_attr : std::nullopt;
  return with_precision(x.dtype, [&]<typename T>(T) {
    const auto table = row_kernels<PropagateKernels<T>>(channels);
    const Input<T> given(grad);
    const Input<T> values = eps ? Input<T>(x) : Input<T>();
    const RawInput words(gates, DType::Int16);
    const Factors<T> factors(propagation, *edges);
    Output<T> grad_x(x.shape);
    Output<T> grad_attr(edge_attr ? edge_attr->shape : Shape{0});
    const auto job = factors.backwards(edges->by_source(), given.data(), grad_x.data(), channels);
    const auto bounds = cut_nodes(job.adjacency, x.shape[0], channels);
    const PartialSums<double> grad_eps(std::ssize(bounds) - 1, {1});
    parallel_for(std::ssize(bounds) - 1, [&](std::int64_t task) {
      const std::int64_t begin = bounds[task];
      const std::int64_t end = bounds[task + 1];
      if (propagation.edge_attr) {
        table.spread_gated(job, begin, end, static_cast<const std::uint16_t*>(words.bytes()),
                           edge_attr ? grad_attr.data() : nullptr);
      } else {
        table.spread(job, begin, end);
      }
      if (!eps) return;
      const std::int64_t at = begin * channels;
      *grad_eps.start(task) = table.dot(&given[at], &values[at], (end - begin) * channels);
    });
    PropagateGradients gradients{grad_x.finish(x.dtype), std::nullopt, std::nullopt};
    if (eps) gradients.eps = grad_eps.total(eps->dtype);
    if (edge_attr) gradients.edge_attr = grad_attr.finish(edge_attr->dtype);
    return gradients;
  });
}

}  // namespace isobatch::ops

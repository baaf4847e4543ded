#include <optional>

#include "isobatch/ops/spline.hpp"
#include "rows.hpp"
#include "spline_products.hpp"

namespace isobatch::ops {
namespace {

/// The checked arguments of either op. Without edges, row e is edge e's source and its target.
struct Problem {
  Problem(const Check& check, const ArrayView& x, const Edges* given, const SplineFilter& filter,
          Reduction reduction)
      : is_mean(reduction == Reduction::Mean) {
    if (!is_mean && reduction != Reduction::Sum) check.fail("reduce must be 'sum' or 'mean'");
    check.values("weight", filter.weight, {kAny, kAny, kAny});
    points = filter.weight.shape[0];
    in = filter.weight.shape[1];
    out = filter.weight.shape[2];
    check.values("x", x, {kAny, in});
    sources = targets = x.shape[0];
    if (given != nullptr) {
      edges.emplace(check, *given, sources);
      targets = given->num_targets;
    }
    check.values("basis", filter.basis, {edges ? edges->by_source.rows() : sources, kAny});
    check.indices("weight_index", filter.weight_index, filter.basis.shape);
    check.fits({targets, out}, x.dtype);
    basis_size = filter.basis.shape[1];
    weight_index = Input<std::int64_t>(filter.weight_index);
    check_range(check, "weight_index", weight_index.data(), volume(filter.basis.shape), points);
  }

  /// `reversed` swaps the sources and the targets.
  template <typename T>
  TermSource<T> terms(const T* basis, bool reversed) {
    TermSource<T> result{{nullptr, sources},  nullptr,    basis,
                         weight_index.data(), basis_size, points};
    if (edges) {
      result.edges = (reversed ? edges->by_source : edges->by_target).runs();
      result.source = (reversed ? edges->by_target : edges->by_source).index();
    }
    return result;
  }

  /// Turns sums by target into means, if those are wanted.
  template <typename T>
  void average(const T* rows, T* result) {
    if (is_mean && edges) divide_by_sizes(rows, out, edges->by_target, result);
  }

  bool is_mean;
  std::int64_t points, in, out, sources, targets, basis_size;
  std::optional<Incidence> edges;
  Input<std::int64_t> weight_index;
};

Array forward(const Check& check, const ArrayView& x, const Edges* edges,
              const SplineFilter& filter, Reduction reduction) {
  Problem problem(check, x, edges, filter, reduction);
  return with_precision(x.dtype, [&]<typename T>(T) {
    Output<T> result({problem.targets, problem.out});
    convolve(problem.terms(Input<T>(filter.basis).data(), false), Input<T>(x).data(),
             {Input<T>(filter.weight).data(), problem.in, problem.out}, result.data());
    problem.average(result.data(), result.data());
    return result.finish(x.dtype);
  });
}

SplineGradients backward(const Check& check, const ArrayView& grad, const ArrayView& x,
                         const Edges* edges, const SplineFilter& filter, Reduction reduction,
                         SplineWanted wanted) {
  Problem problem(check, x, edges, filter, reduction);
  check.values("grad", grad, {problem.targets, problem.out});
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Input<T> given(grad);
    const Scratch<T> averaged(problem.is_mean ? volume(grad.shape) : 0);
    problem.average(given.data(), averaged.data());
    const T* const by_target = problem.is_mean ? averaged.data() : given.data();
    const Input<T> basis(filter.basis);
    const Input<T> weight(filter.weight);

    SplineGradients gradients;
    if (wanted.x) {
      Output<T> grad_x(x.shape);
      convolve(problem.terms(basis.data(), true), by_target,
               {weight.data(), problem.out, problem.in, true}, grad_x.data());
      gradients.x = grad_x.finish(x.dtype);
    }
    if (!wanted.weight && !wanted.basis) return gradients;
    Output<T> grad_weight(wanted.weight ? filter.weight.shape : Shape{0});
    Output<T> grad_basis(wanted.basis ? filter.basis.shape : Shape{0});
    filter_gradients(problem.terms(basis.data(), false), by_target, Input<T>(x).data(),
                     {weight.data(), problem.in, problem.out},
                     wanted.weight ? grad_weight.data() : nullptr,
                     wanted.basis ? grad_basis.data() : nullptr);
    if (wanted.weight) gradients.weight = grad_weight.finish(filter.weight.dtype);
    if (wanted.basis) gradients.basis = grad_basis.finish(filter.basis.dtype);
    return gradients;
  });
}

}  // namespace

Array spline_weighting(const ArrayView& x, const SplineFilter& filter) {
  return forward(Check("spline_weighting"), x, nullptr, filter, Reduction::Sum);
}

Array spline_conv(const ArrayView& x, const Edges& edges, const SplineFilter& filter,
                  Reduction reduction) {
  return forward(Check("spline_conv"), x, &edges, filter, reduction);
}

SplineGradients spline_weighting_backward(const ArrayView& grad, const ArrayView& x,
                                          const SplineFilter& filter, SplineWanted wanted) {
  return backward(Check("spline_weighting_backward"), grad, x, nullptr, filter, Reduction::Sum,
                  wanted);
}

SplineGradients spline_conv_backward(const ArrayView& grad, const ArrayView& x, const Edges& edges,
                                     const SplineFilter& filter, Reduction reduction,
                                     SplineWanted wanted) {
  return backward(Check("spline_conv_backward"), grad, x, &edges, filter, reduction, wanted);
}

}  // namespace isobatch::ops

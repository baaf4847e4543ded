#include "isobatch/ops/dense.hpp"
#include "isobatch/ops/neighbors.hpp"
#include "isobatch/ops/normalize.hpp"
#include "isobatch/ops/power_mean.hpp"
#include "isobatch/ops/quantile.hpp"
#include "isobatch/ops/reduce.hpp"
#include "isobatch/ops/spline.hpp"
#include "op_binding.hpp"

namespace isobatch::python {
namespace {

void bind_reductions(Class& cls) {
  cls.def("segment_reduce",
          [](Call call, Tensor x, Tensor index, Tensor ptr, Int size, Text reduce) {
            return call.tensor(call(ops::segment_reduce, call.view(x),
                                    call.segments(index, ptr, size), ops::reduction_named(reduce)));
          });
  cls.def("segment_reduce_backward", [](Call call, Tensor grad, Tensor x, Tensor index, Tensor ptr,
                                        Int size, Text reduce, Wanted<1>) {
    return tensors(call, call(ops::segment_reduce_backward, call.view(grad), call.view(x),
                              call.segments(index, ptr, size), ops::reduction_named(reduce)));
  });
  cls.def("gather_reduce", [](Call call, Tensor x, Tensor weight, Tensor source, Tensor target,
                              Int size, Text reduce) {
    return call.tensor(call(ops::gather_reduce, call.view(x), edges(call, source, target, size),
                            call.view_or_none(weight), ops::reduction_named(reduce)));
  });
  cls.def(
      "gather_reduce_backward", [](Call call, Tensor grad, Tensor x, Tensor weight, Tensor source,
                                   Tensor target, Int size, Text reduce, Wanted<2> wanted) {
        auto result = call(ops::gather_reduce_backward, call.view(grad), call.view(x),
                           edges(call, source, target, size), call.view_or_none(weight),
                           ops::reduction_named(reduce), ops::GatherWanted{wanted[0], wanted[1]});
        return tensors(call, std::move(result.x), std::move(result.weight));
      });
  cls.def("power_mean", [](Call call, Tensor x, Tensor p, Tensor index, Tensor ptr, Int size,
                           double min, double max) {
    return call.tensor(call(ops::power_mean, call.view(x), call.segments(index, ptr, size),
                            call.view(p), ops::Clamp{min, max}));
  });
  cls.def("power_mean_backward", [](Call call, Tensor grad, Tensor x, Tensor p, Tensor index,
                                    Tensor ptr, Int size, double min, double max, Wanted<2>) {
    auto result = call(ops::power_mean_backward, call.view(grad), call.view(x),
                       call.segments(index, ptr, size), call.view(p), ops::Clamp{min, max});
    return tensors(call, std::move(result.x), std::move(result.p));
  });
}

void bind_normalization(Class& cls) {
  const auto options = [](Call call, Tensor weight, Tensor bias, Tensor mask, double eps,
                          bool relu) {
    return ops::Normalization{call.view(mask), call.view_or_none(weight), call.view_or_none(bias),
                              eps, relu};
  };
  cls.def("normalize", [=](Call call, Tensor x, Tensor weight, Tensor bias, Tensor mask, double eps,
                           bool relu) {
    auto result = call(ops::normalize, call.view(x), options(call, weight, bias, mask, eps, relu));
    return tensors(call, std::move(result.values), std::move(result.moments));
  });
  cls.def("standardize", [](Call call, Tensor x, Tensor weight, Tensor bias, Tensor mean,
                            Tensor variance, double eps, bool relu) {
    const ops::Standardization how{call.view(mean),
                                   call.view(variance),
                                   call.view_or_none(weight),
                                   call.view_or_none(bias),
                                   eps,
                                   relu};
    return call.tensor(call(ops::standardize, call.view(x), how));
  });
  cls.def("track_moments", [](Call call, Tensor moments, Tensor mask, Tensor mean, Tensor variance,
                              Tensor batches, std::optional<double> momentum) {
    ops::track_moments(call.view(moments), call.view(mask),
                       {call.view(mean), call.view(variance), call.view(batches)}, momentum);
  });
  cls.def("normalize_backward", [=](Call call, Tensor grad, Tensor values, Tensor x, Tensor weight,
                                    Tensor bias, Tensor mask, double eps, bool relu, Wanted<3>) {
    auto result = call(ops::normalize_relu_backward, call.view(grad), call.view_or_none(values),
                       call.view(x), options(call, weight, bias, mask, eps, relu));
    return tensors(call, std::move(result.x), std::move(result.weight), std::move(result.bias));
  });
}

void bind_orderings(Class& cls) {
  cls.def("quantile", [](Call call, Tensor x, Tensor index, Tensor ptr, Int size,
                         const std::vector<double>& q, Text interpolation, double fill) {
    return call.tensor(call(ops::quantile, call.view(x), call.segments(index, ptr, size),
                            ops::Quantiles{q, ops::interpolation_named(interpolation), fill}));
  });
  cls.def("quantile_backward", [](Call call, Tensor grad, Tensor x, Tensor index, Tensor ptr,
                                  Int size, const std::vector<double>& q, Text interpolation,
                                  double fill, Wanted<1>) {
    return tensors(call, call(ops::quantile_backward, call.view(grad), call.view(x),
                              call.segments(index, ptr, size),
                              ops::Quantiles{q, ops::interpolation_named(interpolation), fill}));
  });
  cls.def("sort_pool", [](Call call, Tensor x, Tensor index, Tensor ptr, Int size, Int k) {
    return call.tensor(call(ops::sort_pool, call.view(x), call.segments(index, ptr, size), k));
  });
  cls.def("sort_pool_backward", [](Call call, Tensor grad, Tensor x, Tensor index, Tensor ptr,
                                   Int size, Int k, Wanted<1>) {
    return tensors(call, call(ops::sort_pool_backward, call.view(grad), call.view(x),
                              call.segments(index, ptr, size), k));
  });
  cls.def("dense_batch", [](Call call, Tensor x, Tensor index, Int size, Int slots, Scalar fill) {
    auto result =
        call(ops::dense_batch, call.view(x), call.segments(index, py::none(), size), slots, fill);
    return tensors(call, std::move(result.values), std::move(result.mask));
  });
  cls.def("dense_batch_backward", [](Call call, Tensor grad, Tensor x, Tensor index, Int size,
                                     Int slots, Scalar, Wanted<1>) {
    return tensors(call, call(ops::dense_batch_backward, call.view(grad), call.view(x),
                              call.segments(index, py::none(), size), slots));
  });
}

ops::SplineFilter filter(Call call, Tensor weight, Tensor basis, Tensor index) {
  return {call.view(weight), call.view(basis), call.view(index)};
}

py::tuple spline_gradients(Call call, ops::SplineGradients result) {
  return tensors(call, std::move(result.x), std::move(result.weight), std::move(result.basis));
}

void bind_splines(Class& cls) {
  cls.def("spline_basis", [](Call call, Tensor pseudo, Tensor sizes, Tensor is_open, Int degree) {
    auto result = call(ops::spline_basis, call.view(pseudo),
                       ops::Spline{call.view(sizes), call.view(is_open), degree});
    return tensors(call, std::move(result.basis), std::move(result.weight_index));
  });
  cls.def("spline_basis_backward", [](Call call, Tensor grad, Tensor pseudo, Tensor sizes,
                                      Tensor is_open, Int degree, Wanted<1>) {
    return tensors(call, call(ops::spline_basis_backward, call.view(grad), call.view(pseudo),
                              ops::Spline{call.view(sizes), call.view(is_open), degree}));
  });
  cls.def("spline_weighting", [](Call call, Tensor x, Tensor weight, Tensor basis, Tensor index) {
    return call.tensor(
        call(ops::spline_weighting, call.view(x), filter(call, weight, basis, index)));
  });
  cls.def("spline_weighting_backward", [](Call call, Tensor grad, Tensor x, Tensor weight,
                                          Tensor basis, Tensor index, Wanted<3> wanted) {
    return spline_gradients(call, call(ops::spline_weighting_backward, call.view(grad),
                                       call.view(x), filter(call, weight, basis, index),
                                       ops::SplineWanted{wanted[0], wanted[1], wanted[2]}));
  });
  cls.def("spline_conv", [](Call call, Tensor x, Tensor weight, Tensor basis, Tensor index,
                            Tensor source, Tensor target, Int size, Text reduce) {
    return call.tensor(call(ops::spline_conv, call.view(x), edges(call, source, target, size),
                            filter(call, weight, basis, index), ops::reduction_named(reduce)));
  });
  cls.def("spline_conv_backward",
          [](Call call, Tensor grad, Tensor x, Tensor weight, Tensor basis, Tensor index,
             Tensor source, Tensor target, Int size, Text reduce, Wanted<3> wanted) {
            return spline_gradients(
                call, call(ops::spline_conv_backward, call.view(grad), call.view(x),
                           edges(call, source, target, size), filter(call, weight, basis, index),
                           ops::reduction_named(reduce),
                           ops::SplineWanted{wanted[0], wanted[1], wanted[2]}));
          });
}

template <typename Op, typename Wrap>
void bind_search(Class& cls, const char* name, Op op, Wrap wrap) {
  cls.def(name, [=](Call call, Tensor x, Tensor y, Tensor batch_x, Tensor batch_y, Tensor mask_x,
                    Tensor mask_y, Int k, std::optional<double> radius, bool cosine, bool skip_self,
                    bool neighbors_first, std::optional<Int> num_graphs) {
    const ops::NeighborSearch search{k, radius, cosine, skip_self, neighbors_first, num_graphs};
    return wrap(
        call, call(op, points(call, x, batch_x, mask_x), points(call, y, batch_y, mask_y), search));
  });
}

}  // namespace

void bind_ops(py::module_& module) {
  Class cls(module, "OpCaller");
  cls.def(py::init<TensorBridge, py::object, std::string>());
  cls.def_property_readonly("borrows_threads", &OpCaller::borrows_threads);
  bind_reductions(cls);
  bind_normalization(cls);
  bind_orderings(cls);
  bind_splines(cls);
  bind_graph_ops(cls);
  bind_attention(cls);
  bind_layers(cls);
  bind_search(cls, "neighbors", ops::neighbors,
              [](Call call, Array pairs) { return call.tensor(std::move(pairs)); });
  bind_search(cls, "neighbor_slots", ops::neighbor_slots, [](Call call, ops::NeighborSlots slots) {
    return tensors(call, std::move(slots.edge_index), std::move(slots.mask));
  });
}

}  // namespace isobatch::python

#include "isobatch/ops/embedding.hpp"
#include "isobatch/ops/graph_attention.hpp"
#include "isobatch/ops/linear.hpp"
#include "isobatch/ops/propagate.hpp"
#include "op_binding.hpp"

namespace isobatch::python {
namespace {

ops::Edges edges_of(Call call, Tensor edge_index, Int size) {
  ArrayView source = call.view(edge_index);
  if (source.shape.size() != 2 || source.shape[0] != 2) {
    fail("edge_index must have the shape [2, *], not ", to_string(source.shape));
  }
  const Int second_row = source.shape[1] > 0 ? source.strides[0] * item_size(source.dtype) : 0;
  source.shape.erase(source.shape.begin());
  source.strides.erase(source.strides.begin());
  ArrayView target = source;
  target.data = static_cast<const std::byte*>(source.data) + second_row;
  return {std::move(source), std::move(target), size};
}

void bind_embedding_sum(Class& cls) {
  using Sizes = std::vector<Int>;
  cls.def("embedding_sum", [](Call call, Tensor tables, Tensor index, const Sizes& sizes) {
    return call.tensor(
        call(ops::embedding_sum, ops::Lookups{call.view(tables), sizes, call.view(index)}));
  });
  cls.def("embedding_sum_backward",
          [](Call call, Tensor grad, Tensor tables, Tensor index, const Sizes& sizes, Wanted<1>) {
            return tensors(call, call(ops::embedding_sum_backward, call.view(grad),
                                      ops::Lookups{call.view(tables), sizes, call.view(index)}));
          });
}

void bind_linear(Class& cls) {
  const auto layer = [](Call call, Tensor x, Tensor weight, Tensor bias, Tensor root,
                        Tensor root_weight, bool relu, Wanted<5> wanted) {
    ops::Linear result{{}, call.view_or_none(bias), relu};
    result.terms.push_back({call.view(x), call.view(weight), wanted[0], wanted[1]});
    if (!root.is_none()) {
      result.terms.push_back({call.view(root), call.view(root_weight), wanted[3], wanted[4]});
    }
    return result;
  };
  cls.def("linear", [=](Call call, Tensor x, Tensor weight, Tensor bias, Tensor root,
                        Tensor root_weight, bool relu) {
    return call.tensor(
        call(ops::linear, layer(call, x, weight, bias, root, root_weight, relu, {})));
  });
  cls.def("linear_backward", [=](Call call, Tensor grad, Tensor result, Tensor x, Tensor weight,
                                 Tensor bias, Tensor root, Tensor root_weight, bool relu,
                                 Wanted<5> wanted) {
    auto found = call(ops::linear_backward, call.view(grad), call.view_or_none(result),
                      layer(call, x, weight, bias, root, root_weight, relu, wanted));
    found.x.resize(2);
    found.weight.resize(2);
    return tensors(call, std::move(found.x[0]), std::move(found.weight[0]), std::move(found.bias),
                   std::move(found.x[1]), std::move(found.weight[1]));
  });
}

void bind_propagate(Class& cls) {
  const auto how = [](Call call, Tensor eps, Tensor edge_attr, Tensor edge_weight,
                      Tensor edge_index, Int size, Text scaling, bool loops) {
    return ops::Propagation{edges_of(call, edge_index, size),
                            ops::degree_scaling_named(scaling),
                            loops,
                            call.view_or_none(eps),
                            call.view_or_none(edge_attr),
                            call.view_or_none(edge_weight)};
  };
  cls.def("propagate", [=](Call call, Tensor x, Tensor eps, Tensor edge_attr, Tensor edge_weight,
                           Tensor edge_index, Int size, Text scaling, bool loops) {
    auto found = call(ops::propagate, call.view(x),
                      how(call, eps, edge_attr, edge_weight, edge_index, size, scaling, loops));
    return tensors(call, std::move(found.values), std::move(found.gates));
  });
  cls.def("propagate_backward", [=](Call call, Tensor grad, Tensor gates, Tensor x, Tensor eps,
                                    Tensor edge_attr, Tensor edge_weight, Tensor edge_index,
                                    Int size, Text scaling, bool loops, Wanted<3> wanted) {
    auto found = call(ops::propagate_backward, call.view(grad), call.view(gates), call.view(x),
                      how(call, eps, edge_attr, edge_weight, edge_index, size, scaling, loops),
                      ops::PropagateWanted{wanted[1], wanted[2]});
    return tensors(call, std::move(found.x), std::move(found.eps), std::move(found.edge_attr));
  });
}

/// From the operator's arguments, of which there are too many to spell out twice.
ops::GraphAttention attention(Call call, const py::args& given) {
  const auto optional = [&](int position) { return call.view_or_none(given[position]); };
  return {.scoring = ops::scoring_named(given[11].cast<Text>()),
          .edges = edges_of(call, given[8], given[9].cast<Int>()),
          .heads = given[10].cast<Int>(),
          .values = call.view(given[0]),
          .queries = optional(1),
          .keys = optional(2),
          .edge_terms = optional(3),
          .source_vector = optional(4),
          .target_vector = optional(5),
          .bias = optional(6),
          .kept = optional(7),
          .loops = given[12].cast<bool>(),
          .negative_slope = given[13].cast<double>(),
          .relu = given[14].cast<bool>()};
}

void bind_graph_attention(Class& cls) {
  cls.def("graph_attention", [](Call call, const py::args& given) {
    return call.tensor(call(ops::graph_attention, attention(call, given)));
  });
  cls.def("graph_attention_backward", [](Call call, Tensor grad, Tensor result,
                                         const py::args& given) {
    auto found = call(ops::graph_attention_backward, call.view(grad), call.view_or_none(result),
                      attention(call, given));
    return tensors(call, std::move(found.values), std::move(found.queries), std::move(found.keys),
                   std::move(found.edge_terms), std::move(found.source_vector),
                   std::move(found.target_vector), std::move(found.bias));
  });
}

}  // namespace

void bind_layers(Class& cls) {
  bind_embedding_sum(cls);
  bind_linear(cls);
  bind_propagate(cls);
  bind_graph_attention(cls);
}

}  // namespace isobatch::python

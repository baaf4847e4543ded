#include "isobatch/ops/clusters.hpp"
#include "isobatch/ops/farthest_points.hpp"
#include "isobatch/ops/interpolate.hpp"
#include "isobatch/ops/periodic.hpp"
#include "isobatch/ops/reduce.hpp"
#include "isobatch/ops/softmax.hpp"
#include "isobatch/ops/triplets.hpp"
#include "op_binding.hpp"

namespace isobatch::python {
namespace {

using Slots = std::optional<Int>;

void bind_segments(Class& cls) {
  cls.def("segment_softmax", [](Call call, Tensor x, Tensor index, Tensor ptr, Int size) {
    return call.tensor(call(ops::segment_softmax, call.view(x), call.segments(index, ptr, size)));
  });
  cls.def("segment_softmax_backward",
          [](Call call, Tensor grad, Tensor x, Tensor index, Tensor ptr, Int size, Wanted<1>) {
            return tensors(call, call(ops::segment_softmax_backward, call.view(grad), call.view(x),
                                      call.segments(index, ptr, size)));
          });
  cls.def("segment_product", [](Call call, Tensor x, Tensor index, Tensor ptr, Int size) {
    return call.tensor(call(ops::segment_reduce, call.view(x), call.segments(index, ptr, size),
                            ops::Reduction::Product));
  });
  cls.def("segment_product_backward",
          [](Call call, Tensor grad, Tensor x, Tensor index, Tensor ptr, Int size, Wanted<1>) {
            return tensors(call, call(ops::segment_reduce_backward, call.view(grad), call.view(x),
                                      call.segments(index, ptr, size), ops::Reduction::Product));
          });
  cls.def("segment_arg_extreme",
          [](Call call, Tensor x, Tensor index, Tensor ptr, Int size, Text reduce) {
            return call.tensor(call(ops::segment_arg_extreme, call.view(x),
                                    call.segments(index, ptr, size), ops::reduction_named(reduce)));
          });
}

// The last argument of `farthest_points` and of `graclus` bounds the portable form's rounds.
void bind_points(Class& cls) {
  cls.def("farthest_points", [](Call call, Tensor x, Tensor batch, Tensor mask, Tensor start,
                                double ratio, Slots slots, Int) {
    auto result = call(ops::farthest_points, points(call, x, batch, mask),
                       ops::FarthestSampling{ratio, call.view(start), slots});
    return tensors(call, std::move(result.index), std::move(result.mask));
  });
  cls.def("nearest", [](Call call, Tensor x, Tensor y, Tensor batch_x, Tensor batch_y,
                        Tensor mask_x, Tensor mask_y) {
    return call.tensor(
        call(ops::nearest, points(call, x, batch_x, mask_x), points(call, y, batch_y, mask_y)));
  });
  cls.def("periodic_pairs", [](Call call, Tensor pos, Tensor batch, Tensor mask, Tensor cell,
                               Tensor pbc, double r, Slots slots) {
    auto result = call(ops::periodic_pairs, points(call, pos, batch, mask),
                       ops::Cells{call.view(cell), call.view(pbc)}, r, slots);
    return tensors(call, std::move(result.edge_index), std::move(result.shifts),
                   std::move(result.mask));
  });
  const auto stencil = [](Call call, Tensor pos_x, Tensor pos_y, Tensor neighbors, Tensor mask) {
    return ops::Stencil{call.view(pos_x), call.view(pos_y), call.view(neighbors), call.view(mask)};
  };
  cls.def("interpolate",
          [=](Call call, Tensor x, Tensor pos_x, Tensor pos_y, Tensor neighbors, Tensor mask) {
            return call.tensor(
                call(ops::interpolate, call.view(x), stencil(call, pos_x, pos_y, neighbors, mask)));
          });
  cls.def("interpolate_backward", [=](Call call, Tensor grad, Tensor x, Tensor pos_x, Tensor pos_y,
                                      Tensor neighbors, Tensor mask, Wanted<1>) {
    return tensors(call, call(ops::interpolate_backward, call.view(grad), call.view(x),
                              stencil(call, pos_x, pos_y, neighbors, mask)));
  });
}

void bind_clusters(Class& cls) {
  cls.def("voxel_grid", [](Call call, Tensor pos, Tensor batch, Tensor mask, Tensor size,
                           Tensor start, Tensor end) {
    const ops::Grid grid{call.view(size), call.view_or_none(start), call.view_or_none(end)};
    return call.tensor(call(ops::voxel_grid, points(call, pos, batch, mask), grid));
  });
  cls.def("graclus",
          [](Call call, Tensor source, Tensor target, Tensor weight, Tensor mask, Int nodes, Int) {
            return call.tensor(call(ops::graclus, edges(call, source, target, nodes),
                                    call.view_or_none(weight), call.view_or_none(mask)));
          });
  cls.def("consecutive_clusters", [](Call call, Tensor cluster, Tensor mask, Slots slots) {
    auto result =
        call(ops::consecutive_clusters, call.view(cluster), call.view_or_none(mask), slots);
    return tensors(call, std::move(result.index), std::move(result.last_node),
                   std::move(result.mask));
  });
  cls.def("pool_edges",
          [](Call call, Tensor source, Tensor target, Tensor cluster, Int clusters, Slots slots) {
            const ArrayView of_node = call.view(cluster);
            auto result = call(ops::pool_edges, edges(call, source, target, volume(of_node.shape)),
                               of_node, clusters, slots);
            return tensors(call, std::move(result.edge_index), std::move(result.index),
                           std::move(result.mask));
          });
}

}  // namespace

void bind_graph_ops(Class& cls) {
  bind_segments(cls);
  bind_points(cls);
  bind_clusters(cls);
  cls.def(
      "triplets", [](Call call, Tensor source, Tensor target, Tensor mask, Int nodes, Slots slots) {
        auto result =
            call(ops::triplets, edges(call, source, target, nodes), call.view_or_none(mask), slots);
        return tensors(call, std::move(result.node_i), std::move(result.node_j),
                       std::move(result.node_k), std::move(result.edge_kj),
                       std::move(result.edge_ji), std::move(result.mask));
      });
}

}  // namespace isobatch::python

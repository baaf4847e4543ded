#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "isobatch/ops/periodic.hpp"
#include "isobatch/transforms/transforms.hpp"
#include "numpy_bridge.hpp"
#include "python_support.hpp"
#include "value_type.hpp"

namespace isobatch::python {
namespace {

using namespace isobatch::transforms;

Graphs graphs_of(Offsets nodes, const std::vector<std::tuple<std::string, Column, bool>>& given,
                 std::string counted_by) {
  std::vector<Attribute> attributes;
  attributes.reserve(given.size());
  for (const auto& [key, column, is_opaque] : given) {
    attributes.push_back({key, column, is_opaque ? Level::Opaque : Level::Other});
  }
  return Graphs::of(std::move(nodes), std::move(attributes), std::move(counted_by));
}

/// The measured columns have no values, so they stay on this side.
py::tuple measure(const Chain& chain, const Graphs& graphs, bool exact) {
  const Graphs result = without_gil([&] { return chain.measure(graphs, exact); });
  py::list attributes;
  for (const auto& [key, column, level] : result.attributes) {
    attributes.append(py::make_tuple(key, column.type(), Offsets(column.offsets())));
  }
  return py::make_tuple(Offsets(result.nodes), attributes);
}

/// For one structure, without PyTorch.
py::tuple periodic_pairs(const py::array_t<double, py::array::c_style>& pos,
                         const std::array<double, 9>& cell, const std::array<bool, 3>& pbc,
                         double r) {
  const ops::Points atoms{
      {pos.data(), DType::Float64, Shape(pos.shape(), pos.shape() + pos.ndim())}};
  const ops::Cells cells{{cell.data(), DType::Float64, {1, 3, 3}},
                         {pbc.data(), DType::Bool, {1, 3}}};
  ops::PeriodicPairs found = without_gil([&] { return ops::periodic_pairs(atoms, cells, r); });
  return py::make_tuple(to_numpy(std::move(found.edge_index)), to_numpy(std::move(found.shifts)));
}

}  // namespace

void bind_transforms(py::module_& module) {
  module.def("periodic_pairs", periodic_pairs);
  py::register_exception<UnsupportedError>(module, "UnsupportedError", PyExc_ValueError);
  py::class_<Transform>(module, "Transform")
      .def_readonly("searches", &Transform::searches)
      .def_readonly("sizes_need_values", &Transform::sizes_need_values)
      .def_static("normalize_features", normalize_features)
      .def_static("constant", constant)
      .def_static("one_hot_degree", one_hot_degree)
      .def_static("target_indegree", target_indegree)
      .def_static("add_random_walk_pe", add_random_walk_pe)
      .def_static("center", center)
      .def_static("normalize_scale", normalize_scale)
      .def_static("linear_transformation", linear_transformation)
      .def_static("cartesian", cartesian)
      .def_static("local_cartesian", local_cartesian)
      .def_static("distance", distance)
      .def_static("polar", polar)
      .def_static("spherical", spherical)
      .def_static("random_rotate", random_rotate)
      .def_static("random_jitter", random_jitter)
      .def_static("random_scale", random_scale)
      .def_static("random_flip", random_flip)
      .def_static("random_shear", random_shear)
      .def_static("sample_points", sample_points)
      .def_static("fixed_points", fixed_points)
      .def_static("add_self_loops", add_self_loops)
      .def_static("to_undirected", to_undirected)
      .def_static("face_to_edge", face_to_edge)
      .def_static("knn_graph", knn_graph)
      .def_static("radius_graph", radius_graph)
      .def_static("periodic_radius_graph", periodic_radius_graph)
      .def_static("virtual_node", virtual_node);
  py::class_<Graphs>(module, "Graphs").def(py::init(&graphs_of));
  py::class_<Chain>(module, "Chain")
      .def(py::init<std::vector<Transform>>())
      .def_property_readonly("is_random", &Chain::is_random)
      .def("measure", measure);
  py::class_<TransformedTable>(module, "TransformedTable")
      .def(py::init<Graphs, Chain, std::uint64_t, std::shared_ptr<Schema>, std::vector<int>,
                    std::vector<int>>())
      .def_readonly_static("NODES", &TransformedTable::kNodes)
      .def_readonly_static("ONE_ROW", &TransformedTable::kOneRow);
}

}  // namespace isobatch::python

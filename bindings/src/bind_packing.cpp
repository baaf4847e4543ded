#include <pybind11/native_enum.h>

#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "isobatch/loaders/epoch_length.hpp"
#include "isobatch/loaders/packing.hpp"
#include "isobatch/loaders/planner.hpp"
#include "isobatch/loaders/sampling/sources.hpp"
#include "python_support.hpp"

namespace isobatch::python {
namespace {

using namespace py::literals;

std::vector<std::int64_t> to_vector(const IndexArray& array) {
  const auto values = as_span(array);
  return {values.begin(), values.end()};
}

template <std::vector<std::int64_t> Plan::* Member>
IndexArray member_array(const py::object& plan) {
  return as_array(plan.cast<const Plan&>().*Member, plan);
}

// A plan never changes once Python has it: arrays and prefetchers point into it.
void bind_plan(py::module_& module) {
  py::class_<Plan>(module, "Plan")
      .def(py::init([](const IndexArray& graphs, const IndexArray& starts) {
        if (starts.size() == 0) fail("a plan needs at least the start of its first batch");
        return Plan{to_vector(graphs), to_vector(starts)};
      }))
      .def_static("chunks",
                  [](const IndexArray& order, std::int64_t batch_size) {
                    return Plan::chunks(as_span(order), batch_size);
                  })
      .def("__len__", &Plan::num_batches)
      .def("__getitem__",
           [](const py::object& self, std::int64_t index) {
             return as_array(self.cast<const Plan&>().batch(index), self);
           })
      .def("resized",
           [](Plan plan, std::int64_t count) {
             plan.resize(count);
             return plan;
           })
      .def("unordered_hash",
           [](const Plan& plan) {
             std::uint64_t hash = 0;
             for (const std::int64_t graph : plan.graphs) hash += step_seed(0, graph);
             return hash;
           })
      .def_property_readonly("graphs", member_array<&Plan::graphs>)
      .def_property_readonly("starts", member_array<&Plan::starts>)
      .def_property_readonly("skipped", member_array<&Plan::skipped>);
}

std::vector<std::int64_t> totals(const PackingProblem& problem, const Plan& plan) {
  std::vector<std::int64_t> result;
  for (const Constraint& constraint : problem.constraints) {
    check_graph_indices(plan.graphs, constraint.sizes.num_graphs());
    std::int64_t& total = result.emplace_back();
    for (const std::int64_t graph : plan.graphs) total += constraint.sizes.size(graph);
  }
  return result;
}

void bind_planner(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> released;
  py::native_enum<Packing>(module, "Packing", "enum.Enum")
      .value("Stream", Packing::Stream)
      .value("Tight", Packing::Tight)
      .finalize();
  py::class_<Demand>(module, "Demand")
      .def(py::init<std::string, Offsets, std::int64_t, std::int64_t>(), "name"_a, "sizes"_a,
           "spare"_a, "bytes_per_slot"_a);
  py::class_<BudgetRequest>(module, "BudgetRequest")
      .def(py::init<std::int64_t, std::vector<Demand>, std::int64_t, std::int64_t, std::int64_t,
                    std::optional<std::int64_t>>(),
           "dataset_size"_a, "demands"_a, "bytes_per_graph"_a, "bytes_per_batch"_a, "multiple_of"_a,
           "max_bytes"_a)
      .def("plan", plan_budget, released)
      .def("plan_within", plan_budget_within, released)
      .def("batch_bytes", batch_bytes);
}

// Fisher-Yates with the draws of `torch.randperm`, modulo bias included.
IndexArray permutation(std::uint32_t count, std::uint32_t seed) {
  IndexArray order(count);
  std::int64_t* values = order.mutable_data();
  std::iota(values, values + count, 0);
  std::mt19937 random(seed);
  for (std::uint32_t i = 0; i + 1 < count; ++i) {
    std::swap(values[i], values[i + (static_cast<std::uint32_t>(random()) % (count - i))]);
  }
  return order;
}

}  // namespace

void bind_packing(py::module_& module) {
  module.def("permutation", permutation);
  py::native_enum<OverSizeStrategy>(module, "OverSize", "enum.Enum")
      .value("Error", OverSizeStrategy::Error)
      .value("Skip", OverSizeStrategy::Skip)
      .value("TrimNodes", OverSizeStrategy::TrimNodes)
      .value("TrimEdges", OverSizeStrategy::TrimEdges)
      .value("TrimNodesAndEdges", OverSizeStrategy::TrimNodesAndEdges)
      .finalize();
  bind_plan(module);
  bind_planner(module);
  py::class_<Constraint>(module, "Constraint")
      .def(py::init<std::string, DimensionKind, Offsets, std::int64_t, std::int64_t>(), "name"_a,
           "kind"_a, "sizes"_a, "capacity"_a, "spare"_a);
  py::class_<PackingProblem>(module, "PackingProblem")
      .def(py::init<std::int64_t, std::vector<Constraint>, std::int64_t, OverSizeStrategy,
                    std::vector<std::int64_t>>(),
           "dataset_size"_a, "constraints"_a, "max_graphs"_a, "over_size"_a, "ids"_a)
      .def("totals", totals)
      .def("pad_to_max", pad_to_max, py::call_guard<py::gil_scoped_release>())
      .def("fit_length", fit_length, py::call_guard<py::gil_scoped_release>())
      .def("reference_plan",
           [](const PackingProblem& self, const IndexArray& order, Packing packing) {
             const auto graphs = as_span(order);
             return without_gil([&] { return reference_plan(self, graphs, packing); });
           })
      .def("tight_pack",
           [](const PackingProblem& self, const IndexArray& order, std::uint64_t seed) {
             const auto graphs = as_span(order);
             return without_gil([&] { return tight_pack(self, graphs, seed); });
           })
      .def("stream_pack", [](const PackingProblem& self, const IndexArray& order) {
        const auto graphs = as_span(order);
        return without_gil([&] { return stream_pack(self, graphs); });
      });
}

}  // namespace isobatch::python

#include <pybind11/native_enum.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "guarded_prefetcher.hpp"
#include "isobatch/loaders/sampling/repeats.hpp"
#include "isobatch/loaders/sampling/sample_writer.hpp"
#include "isobatch/loaders/sampling/sources.hpp"
#include "named_tuple.hpp"
#include "python_support.hpp"
#include "tensor_bridge.hpp"

namespace isobatch::python {
namespace {

using namespace py::literals;
using Integers = std::vector<std::int64_t>;
using MaybeIndices = std::optional<IndexArray>;
using MaybeWeights = std::optional<py::array_t<double, py::array::c_style>>;

template <typename Array>
auto flat(const std::optional<Array>& array) {
  using Span = std::span<const typename Array::value_type>;
  return array ? Span(array->data(), array->size()) : Span();
}

Integers copy_of(const MaybeIndices& array) { return {flat(array).begin(), flat(array).end()}; }

void bind_index(py::module_& module) {
  py::class_<Adjacency, std::shared_ptr<Adjacency>>(module, "Adjacency")
      .def(py::init([](std::string name, const IndexArray& sources, const IndexArray& targets,
                       std::int64_t num_sources, std::int64_t num_targets,
                       const MaybeIndices& edge_times, const MaybeIndices& source_times,
                       const MaybeWeights& weights, bool is_sorted) {
             const EdgeList edges{std::move(name),    as_span(sources), as_span(targets),
                                  num_sources,        num_targets,      flat(edge_times),
                                  flat(source_times), flat(weights),    is_sorted};
             return without_gil([&] { return std::make_shared<Adjacency>(edges); });
           }),
           "name"_a, "sources"_a, "targets"_a, "num_sources"_a, "num_targets"_a,
           "edge_times"_a = py::none(), "source_times"_a = py::none(), "weights"_a = py::none(),
           "is_sorted"_a = false);
  py::class_<Relation>(module, "Relation")
      .def(py::init<int, int, std::shared_ptr<Adjacency>, Integers, std::optional<int>>());
  py::native_enum<SubgraphType>(module, "SubgraphType", "enum.Enum")
      .value("directional", SubgraphType::Directional)
      .value("bidirectional", SubgraphType::Bidirectional)
      .value("induced", SubgraphType::Induced)
      .finalize();
  py::class_<NeighborSampler, std::shared_ptr<NeighborSampler>>(module, "NeighborSampler")
      .def(py::init([](const Integers& num_nodes, const std::vector<Relation>& relations,
                       SubgraphType subgraph, bool replace, bool disjoint, bool latest) {
        return without_gil([&] {
          return std::make_shared<NeighborSampler>(
              num_nodes, relations, NeighborOptions{subgraph, replace, disjoint, latest});
        });
      }))
      .def_property_readonly("num_bytes", &NeighborSampler::num_bytes);
}

/// A class of its own, so that pybind11 does not take it for a Python function.
struct Source {
  SampleSource make;
};

Source links(std::shared_ptr<NeighborSampler> sampler, int source_type, int target_type,
             const IndexArray& sources, const IndexArray& targets, const MaybeIndices& times,
             Negatives::Mode mode, double amount,
             const std::pair<MaybeWeights, MaybeWeights>& weights,
             const std::pair<MaybeIndices, MaybeIndices>& node_times,
             const std::pair<std::vector<int>, std::vector<int>>& excluded) {
  const Negatives negatives{mode,
                            amount,
                            {flat(weights.first), flat(node_times.first)},
                            {flat(weights.second), flat(node_times.second)}};
  return {link_source(std::move(sampler), {source_type, copy_of(sources), copy_of(times)},
                      {target_type, copy_of(targets)}, negatives,
                      {excluded.first, excluded.second})};
}

/// The rows of a batch with `seed_slots`, with or without copies of the repeats' neighbourhoods.
Integers sizes_of_filled(Sample sample, std::int64_t seed_slots, bool with_copies) {
  check_sample(sample);
  const std::int64_t room = with_copies ? kMaxSlots : 0;
  repeat_seeds(sample, seed_slots,
               {Integers(sample.nodes.size(), room), Integers(sample.edges.size(), room)});
  return sizes_of(sample);
}

std::vector<Integers> sizes_of_samples(const Source& source, const Plan& plan, std::uint64_t seed,
                                       std::int64_t seed_slots, bool with_copies) {
  const py::gil_scoped_release released;
  std::vector<Integers> sizes(plan.num_batches());
  parallel_for(plan.num_batches(), [&](std::int64_t step) {
    sizes[step] = sizes_of_filled(source.make(plan.batch(step), step_seed(seed, step)), seed_slots,
                                  with_copies);
  });
  return sizes;
}

void bind_sources(py::module_& module) {
  py::native_enum<Negatives::Mode>(module, "NegativeMode", "enum.Enum")
      .value("none", Negatives::Mode::None)
      .value("binary", Negatives::Mode::Binary)
      .value("triplet", Negatives::Mode::Triplet)
      .finalize();
  module.def("step_seed", step_seed);
  py::class_<Source>(module, "SampleSource")
      .def_static(
          "nodes",
          [](std::shared_ptr<NeighborSampler> sampler, int type, const IndexArray& nodes,
             const MaybeIndices& times) {
            return Source{node_source(std::move(sampler), {type, copy_of(nodes), copy_of(times)})};
          })
      .def_static("links", links)
      .def_static(
          "clusters",
          [](std::shared_ptr<Adjacency> adjacency, Integers bounds, bool reversed) {
            return Source{cluster_source(std::move(adjacency), std::move(bounds), reversed)};
          })
      .def("sample",
           [](const Source& self, const IndexArray& inputs, std::uint64_t seed) {
             const auto chosen = as_span(inputs);
             return without_gil([&] { return self.make(chosen, seed); });
           })
      .def("sizes", sizes_of_samples);
}

template <typename Rows>
Rows all_rows(std::int64_t count, Integers hop_sizes) {
  if (count < 0 || count > kMaxSlots) fail("a sample cannot have ", count, " rows");
  Rows rows;
  rows.ids.resize(count);
  std::ranges::generate(rows.ids, [next = std::int64_t{0}]() mutable { return next++; });
  rows.hop_sizes = std::move(hop_sizes);
  return rows;
}

/// For a sample that was made elsewhere, and is written from its own columns.
void bind_sample(py::module_& module) {
  py::class_<SampledNodes>(module, "SampledNodes")
      .def(py::init([](std::int64_t count, Integers hop_sizes, std::int64_t num_seeds,
                       const MaybeIndices& graphs) {
        auto nodes = all_rows<SampledNodes>(count, std::move(hop_sizes));
        nodes.num_seeds = num_seeds;
        nodes.graphs = copy_of(graphs);
        return nodes;
      }));
  py::class_<SampledEdges>(module, "SampledEdges")
      .def(py::init([](std::int64_t count, Integers hop_sizes, std::pair<int, int> types,
                       const MaybeIndices& sources, const MaybeIndices& targets,
                       std::optional<int> mirror) {
        auto edges = all_rows<SampledEdges>(count, std::move(hop_sizes));
        std::tie(edges.source_type, edges.target_type) = types;
        edges.sources = copy_of(sources);
        edges.targets = copy_of(targets);
        edges.mirror = mirror;
        return edges;
      }));
  py::class_<Sample>(module, "Sample")
      .def(py::init([](std::vector<SampledNodes> nodes, std::vector<SampledEdges> edges,
                       std::vector<SampledEdges> lists, std::int64_t num_graphs,
                       std::uint64_t seed) {
        return Sample{std::move(nodes), std::move(edges), std::move(lists), num_graphs, {}, seed};
      }))
      .def("sizes", sizes_of_filled);
}

const NamedTuple<8>& collated_sample() {
  static const NamedTuple<8> type("isobatch._native.CollatedSample",
                                  {"arrays", "num_real_graphs", "padding_degree", "real_rows",
                                   "hop_sizes", "trimmed_rows", "skipped", "num_repeats"});
  return type;
}

py::object to_python(const TensorBridge& bridge, Batch batch) {
  return collated_sample()(bridge.wrap(std::move(batch.arrays)), batch.num_real_graphs,
                           batch.padding_degree, batch.sample.real_rows, batch.sample.hop_sizes,
                           batch.trimmed.rows, batch.sample.skipped, batch.sample.num_repeats);
}

class SamplePrefetcher {
 public:
  SamplePrefetcher(Source source, std::shared_ptr<SampleWriter> writer, GraphColumns columns,
                   TensorBridge bridge, Plan plan, std::vector<std::uint64_t> seeds,
                   std::vector<Filling> fillings, std::int64_t depth, int threads)
      : source_(std::move(source)),
        writer_(std::move(writer)),
        columns_(std::move(columns)),
        bridge_(std::move(bridge)),
        plan_(std::move(plan)),
        seeds_(std::move(seeds)),
        fillings_(std::move(fillings)),
        prefetcher_(Prefetcher::MakeBatch([this](std::int64_t step) { return make(step); }),
                    plan_.num_batches(), depth, threads) {}

  py::object next() { return to_python(bridge_, prefetcher_.next()); }
  void stop() { prefetcher_.stop(); }

 private:
  [[nodiscard]] Batch make(std::int64_t step) const {
    return writer_->write(source_.make(plan_.batch(step), seeds_.at(step)), columns_,
                          fillings_.at(step));
  }

  Source source_;
  std::shared_ptr<SampleWriter> writer_;
  GraphColumns columns_;
  TensorBridge bridge_;
  Plan plan_;
  std::vector<std::uint64_t> seeds_;
  std::vector<Filling> fillings_;
  // Declared last, so that its threads start after the rest, and end before.
  GuardedPrefetcher prefetcher_;
};

void bind_writer(py::module_& module) {
  module.attr("CollatedSample") = collated_sample().type();
  py::native_enum<Filling>(module, "Filling", "enum.Enum")
      .value("Repeats", Filling::Repeats)
      .value("StandIn", Filling::StandIn)
      .finalize();
  py::class_<SampleWriter, std::shared_ptr<SampleWriter>>(module, "SampleWriter")
      .def(py::init([](std::shared_ptr<Schema> schema, const std::optional<Padding>& padding,
                       const WantedOutputs& wanted) {
        return std::make_shared<SampleWriter>(std::move(schema), padding, outputs_of(wanted));
      }))
      .def("write", [](const SampleWriter& self, const TensorBridge& bridge, const Sample& sample,
                       const GraphColumns& columns, Filling filling) {
        return to_python(bridge, without_gil([&] { return self.write(sample, columns, filling); }));
      });
  py::class_<SamplePrefetcher>(module, "SamplePrefetcher")
      .def(py::init<Source, std::shared_ptr<SampleWriter>, GraphColumns, TensorBridge, Plan,
                    std::vector<std::uint64_t>, std::vector<Filling>, std::int64_t, int>())
      .def_static("default_depth", Prefetcher::default_depth)
      .def("next", &SamplePrefetcher::next)
      .def("stop", &SamplePrefetcher::stop);
}

}  // namespace

void bind_sampling(py::module_& module) {
  bind_index(module);
  bind_sources(module);
  bind_sample(module);
  bind_writer(module);
}

}  // namespace isobatch::python

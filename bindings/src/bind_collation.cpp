#include <pybind11/native_enum.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "guarded_prefetcher.hpp"
#include "isobatch/transforms/chain.hpp"
#include "named_tuple.hpp"
#include "numpy_bridge.hpp"
#include "python_support.hpp"
#include "tensor_bridge.hpp"

namespace isobatch::python {
namespace {

using namespace py::literals;
using transforms::TransformedTable;

const NamedTuple<5>& collated() {
  static const NamedTuple<5> type(
      "isobatch._native.Collated",
      {"arrays", "num_real_graphs", "padding_degree", "trimmed_graphs", "trimmed_rows"});
  return type;
}

template <typename Bridge>
py::object to_python(const Bridge& bridge, Batch batch) {
  return collated()(bridge.wrap(std::move(batch.arrays)), batch.num_real_graphs,
                    batch.padding_degree, batch.trimmed.graphs, batch.trimmed.rows);
}

py::object collate(const Collator& collator, const TensorBridge& bridge, const GraphTable& table,
                   const IndexArray& graphs) {
  const auto chosen = as_span(graphs);
  return to_python(bridge, without_gil([&] { return collator.collate(table, chosen); }));
}

py::object collate_step(const Collator& collator, const TensorBridge& bridge,
                        const GraphTable& table, const Plan& plan, std::int64_t step,
                        std::int64_t joined) {
  return to_python(bridge,
                   without_gil([&] { return collator.collate_step(table, plan, step, joined); }));
}

py::object collate_transformed(const Collator& collator, const TensorBridge& bridge,
                               const TransformedTable& table, const IndexArray& graphs) {
  const auto chosen = as_span(graphs);
  return to_python(bridge, without_gil([&] { return table.collate(collator, chosen); }));
}

py::object collate_transformed_step(const Collator& collator, const TensorBridge& bridge,
                                    const TransformedTable& table, const Plan& plan,
                                    std::int64_t step, std::int64_t joined) {
  return to_python(bridge,
                   without_gil([&] { return table.collate_step(collator, plan, step, joined); }));
}

GuardedPrefetcher prefetch(const Collator& collator, const py::object& source, const Plan& plan,
                           std::optional<std::int64_t> depth, std::int64_t joined) {
  if (!py::isinstance<TransformedTable>(source)) {
    return GuardedPrefetcher(collator, source.cast<const GraphTable&>(), plan, depth, joined);
  }
  const auto& table = source.cast<const TransformedTable&>();
  const Prefetcher::MakeBatch make = [&, joined](std::int64_t step) {
    return table.collate_step(collator, plan, step, joined);
  };
  // Unlike collation alone, transforms are bound by arithmetic, and gain from more threads.
  return GuardedPrefetcher(make, plan.num_steps(joined),
                           depth ? *depth : table.default_depth(plan, joined),
                           std::max(num_threads() / 2, 1));
}

class PythonPrefetcher {
 public:
  using Bridge = std::variant<TensorBridge, NumpyBridge>;

  PythonPrefetcher(const py::object& collator, Bridge bridge, const py::object& table,
                   const py::object& plan, std::optional<std::int64_t> depth, std::int64_t joined)
      : borrowed_(py::make_tuple(collator, table, plan)),
        bridge_(std::move(bridge)),
        prefetcher_(prefetch(collator.cast<const Collator&>(), table, plan.cast<const Plan&>(),
                             depth, joined)) {}

  py::object next() {
    return std::visit([&](const auto& bridge) { return to_python(bridge, prefetcher_.next()); },
                      bridge_);
  }
  void stop() { prefetcher_.stop(); }

 private:
  // Declared first, so that it is released after the thread is joined.
  py::tuple borrowed_;
  Bridge bridge_;
  GuardedPrefetcher prefetcher_;
};

}  // namespace

void bind_collation(py::module_& module) {
  module.attr("Collated") = collated().type();
  py::native_enum<Output::Kind>(module, "OutputKind", "enum.Enum")
      .value("Field", Output::Kind::Field)
      .value("Increments", Output::Kind::Increments)
      .value("Ptr", Output::Kind::Ptr)
      .value("Batch", Output::Kind::Batch)
      .value("Mask", Output::Kind::Mask)
      .value("GraphMask", Output::Kind::GraphMask)
      .finalize();
  py::class_<Padding>(module, "Padding")
      .def(py::init<FixedSizeOptions, OverSizeStrategy, bool>(), "options"_a, "over_size"_a,
           "allow_exact_fit"_a);

  py::class_<Collator>(module, "Collator")
      .def(py::init([](std::shared_ptr<Schema> schema, const std::optional<Padding>& padding,
                       const WantedOutputs& wanted) {
        return std::make_unique<Collator>(std::move(schema), padding, outputs_of(wanted));
      }))
      .def("fits", [](const Collator& self, const GraphTable& table,
                      const IndexArray& graphs) { return self.fits(table, as_span(graphs)); })
      .def("collate", collate)
      .def("collate", collate_transformed)
      .def("collate_step", collate_step)
      .def("collate_step", collate_transformed_step);

  py::class_<NumpyBridge>(module, "NumpyBridge")
      .def(py::init<std::vector<std::string>, bool>(), "names"_a, "narrow_to_int32"_a);
  py::class_<PythonPrefetcher>(module, "Prefetcher")
      .def(py::init<const py::object&, NumpyBridge, const py::object&, const py::object&,
                    std::optional<std::int64_t>, std::int64_t>())
      .def(py::init<const py::object&, TensorBridge, const py::object&, const py::object&,
                    std::optional<std::int64_t>, std::int64_t>())
      .def("next", &PythonPrefetcher::next)
      .def("stop", &PythonPrefetcher::stop);
}

}  // namespace isobatch::python

// The module `isobatch._simulator`: the device layer, as functions that give new tensors and never
// change one. Only `isobatch.ipu` loads it.
#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "isobatch/core/parallel.hpp"
#include "isobatch/device/dense.hpp"
#include "isobatch/device/farthest_points.hpp"
#include "isobatch/device/neighbors.hpp"
#include "isobatch/device/profile.hpp"
#include "isobatch/device/quantile.hpp"
#include "isobatch/device/reduce.hpp"
#include "isobatch/device/sort.hpp"
#include "isobatch/device/spline.hpp"
#include "poplar/IPUModel.hpp"
#include "poplin/MatMul.hpp"
#include "popops/Cast.hpp"
#include "popops/DynamicSlice.hpp"
#include "popops/ElementWise.hpp"
#include "popops/Reduce.hpp"
#include "python_support.hpp"

namespace isobatch::python {
namespace {

using poplar::Tensor;
using poplar::program::Copy;
using Sizes = std::vector<std::size_t>;
using Text = const std::string&;
using Operand = const Tensor&;
using Optional = const std::optional<Tensor>&;
template <typename T>
using Names = std::map<std::string, T>;

template <typename T>
T named(const Names<T>& names, Text name) {
  const auto found = names.find(name);
  if (found == names.end()) fail("the device has no '", name, "'");
  return found->second;
}

/// Under NumPy's names.
const Names<poplar::Type>& types() {
  static const Names<poplar::Type> kTypes{{"bool", poplar::BOOL},
                                          {"int32", poplar::INT},
                                          {"int64", poplar::LONGLONG},
                                          {"float16", poplar::HALF},
                                          {"float32", poplar::FLOAT}};
  return kTypes;
}

std::string type_name(Operand tensor) {
  for (const auto& [name, type] : types()) {
    if (type == tensor.elementType()) return name;
  }
  fail("NumPy has no name for ", tensor.elementType());
}

popops::expr::UnaryOpType unary_named(Text name) {
  using enum popops::expr::UnaryOpType;
  static const Names<popops::expr::UnaryOpType> kOps{{"abs", ABSOLUTE},
                                                     {"neg", NEGATE},
                                                     {"relu", RELU},
                                                     {"sign", SIGNUM},
                                                     {"ceil", CEIL},
                                                     {"cos", COS},
                                                     {"erf", ERF},
                                                     {"exp", EXPONENT},
                                                     {"expm1", EXPONENT_MINUS_ONE},
                                                     {"floor", FLOOR},
                                                     {"reciprocal", INVERSE},
                                                     {"log", LOGARITHM},
                                                     {"log1p", LOGARITHM_ONE_PLUS},
                                                     {"round", ROUND},
                                                     {"rsqrt", RSQRT},
                                                     {"sigmoid", SIGMOID},
                                                     {"sin", SIN},
                                                     {"sqrt", SQRT},
                                                     {"tanh", TANH},
                                                     {"not", LOGICAL_NOT}};
  return named(kOps, name);
}

popops::expr::BinaryOpType binary_named(Text name) {
  using enum popops::expr::BinaryOpType;
  static const Names<popops::expr::BinaryOpType> kOps{
      {"add", ADD},      {"div", DIVIDE},         {"maximum", MAXIMUM}, {"minimum", MINIMUM},
      {"mul", MULTIPLY}, {"fmod", REMAINDER},     {"sub", SUBTRACT},    {"pow", POWER},
      {"atan2", ATAN2},  {"eq", EQUAL},           {"gt", GREATER_THAN}, {"ge", GREATER_THAN_EQUAL},
      {"lt", LESS_THAN}, {"le", LESS_THAN_EQUAL}, {"ne", NOT_EQUAL},    {"and", LOGICAL_AND},
      {"or", LOGICAL_OR}};
  return named(kOps, name);
}

popops::Operation operation_named(Text name) {
  using enum popops::Operation;
  static const Names<popops::Operation> kOps{{"sum", ADD},         {"prod", MUL},
                                             {"min", MIN},         {"max", MAX},
                                             {"all", LOGICAL_AND}, {"any", LOGICAL_OR}};
  return named(kOps, name);
}

poplar::Device make_device(Text target, std::optional<unsigned> tiles,
                           std::optional<unsigned> bytes_per_tile) {
  poplar::IPUModel model(target);
  model.tilesPerIPU = tiles.value_or(model.tilesPerIPU);
  model.memoryBytesPerTile = bytes_per_tile.value_or(model.memoryBytesPerTile);
  return model.createDevice();
}

/// The host's side of an input or an output. Its handle is its position among all of them.
struct Port {
  std::size_t bytes;
  bool is_output;
  /// Whether it is written before a run and stays on the tiles, as a weight does.
  bool is_resident;
};

/// A graph with one program.
struct Builder {
  Builder(Text target, std::optional<unsigned> tiles, std::optional<unsigned> bytes_per_tile)
      : device(make_device(target, tiles, bytes_per_tile)), graph(device) {
    poplin::addCodelets(graph);
  }

  Tensor variable(poplar::Type type, const Sizes& shape) {
    return graph.addVariable(type, shape, poplar::VariableMappingMethod::LINEAR, name);
  }

  std::string add_port(Operand tensor, bool is_output, bool is_resident) {
    const std::size_t size = graph.getTarget().getTypeSize(tensor.elementType());
    ports.push_back({tensor.numElements() * size, is_output, is_resident});
    return std::to_string(ports.size() - 1);
  }

  Tensor input(Text type, const Sizes& shape, bool is_resident) {
    Tensor tensor = variable(named(types(), type), shape);
    const std::string handle = add_port(tensor, false, is_resident);
    if (is_resident) {
      graph.createHostWrite(handle, tensor);
    } else {
      prog.add(Copy(graph.addHostToDeviceFIFO(handle, tensor.elementType(), tensor.numElements()),
                    tensor, false, name));
    }
    return tensor;
  }

  void output(Operand tensor) {
    const poplar::DataStream stream = graph.addDeviceToHostFIFO(
        add_port(tensor, true, false), tensor.elementType(), tensor.numElements());
    prog.add(Copy(tensor, stream, false, name));
  }

  template <typename T>
  Tensor constant(Text type, const Sizes& shape, const std::vector<T>& values) {
    Tensor tensor = variable(named(types(), type), shape);
    graph.setInitialValue(tensor, poplar::ArrayRef<T>(values));
    return tensor;
  }

  Tensor copy(Operand source) {
    Tensor result = variable(source.elementType(), source.shape());
    prog.add(Copy(source, result, false, name));
    return result;
  }

  poplar::Device device;
  poplar::Graph graph;
  poplar::program::Sequence prog;
  std::vector<Port> ports;
  /// Of the tensors and steps that are added next.
  std::string name;
};

/// Takes the host's memory only from its first run on, so that one too large still has a profile.
class Runner {
 public:
  explicit Runner(const Builder& builder)
      : device_(builder.device),
        engine_(builder.graph, builder.prog, {{"debug.allowOutOfMemory", "true"}}),
        ports_(builder.ports) {}

  [[nodiscard]] std::string profile() const {
    return device::to_json(device::estimate_profile(engine_));
  }

  /// One array for each port, in order.
  void run(std::vector<py::array> arrays) {
    if (arrays.size() != ports_.size()) {
      fail("the program takes ", ports_.size(), " arrays, not ", arrays.size());
    }
    std::vector<std::byte*> memory;
    memory.reserve(ports_.size());
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      py::array& array = arrays[i];
      if ((array.flags() & py::array::c_style) == 0 ||
          std::cmp_not_equal(array.nbytes(), ports_[i].bytes)) {
        fail("array ", i, " must be contiguous and have ", ports_[i].bytes, " bytes");
      }
      // Streams take one kind of pointer for both directions.
      memory.push_back(static_cast<std::byte*>(
          ports_[i].is_output ? array.mutable_data() : const_cast<void*>(array.data())));
    }
    const py::gil_scoped_release released;
    if (!is_loaded_) engine_.load(device_);
    is_loaded_ = true;
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      std::byte* const end = memory[i] + ports_[i].bytes;
      if (ports_[i].is_resident) {
        engine_.writeTensor(std::to_string(i), memory[i], end);
      } else {
        engine_.connectStream(std::to_string(i), memory[i], end);
      }
    }
    engine_.run();
  }

 private:
  poplar::Device device_;
  poplar::Engine engine_;
  std::vector<Port> ports_;
  bool is_loaded_ = false;
};

void bind_views(py::class_<Builder>& cls) {
  cls.def_static("reshape", [](Operand x, const Sizes& shape) { return x.reshape(shape); });
  cls.def_static("permute",
                 [](Operand x, const std::vector<unsigned>& order) { return x.dimShuffle(order); });
  cls.def_static("slice", [](Operand x, std::size_t begin, std::size_t end, unsigned dimension) {
    return x.slice(begin, end, dimension);
  });
  cls.def_static("repeat", [](Operand x, unsigned times, unsigned dimension) {
    return x.broadcast(times, dimension);
  });
  cls.def_static("strided", [](Operand x, const Sizes& shape, const Sizes& strides,
                               std::size_t offset) { return x.strided(shape, strides, offset); });
  cls.def_static("concat", [](const std::vector<Tensor>& parts, unsigned dimension) {
    return poplar::concat(parts, dimension);
  });
}

void bind_poplibs(py::class_<Builder>& cls) {
  cls.def("copy", &Builder::copy);
  cls.def("overwritten",
          [](Builder& b, Operand x, const Sizes& strides, std::size_t offset, Operand part) {
            Tensor result = b.copy(x);
            b.prog.add(Copy(part, result.strided(part.shape(), strides, offset), false, b.name));
            return result;
          });
  cls.def("cast", [](Builder& b, Operand x, Text type) {
    return popops::cast(b.graph, x, named(types(), type), b.prog, b.name);
  });
  cls.def("unary", [](Builder& b, Text op, Operand x) {
    return popops::map(b.graph, unary_named(op), x, b.prog, b.name);
  });
  cls.def("binary", [](Builder& b, Text op, Operand x, Operand y) {
    return popops::map(b.graph, binary_named(op), x, y, b.prog, b.name);
  });
  cls.def("select", [](Builder& b, Operand condition, Operand x, Operand y) {
    return popops::select(b.graph, x, y, condition, b.prog, b.name);
  });
  cls.def("reduce", [](Builder& b, Text op, Operand x, const Sizes& dimensions) {
    return popops::reduce(b.graph, x, dimensions, operation_named(op), b.prog, b.name);
  });
  cls.def("matmul", [](Builder& b, Operand x, Operand y) {
    return poplin::matMulGrouped(b.graph, x, y, b.prog, x.elementType(), b.name);
  });
}

/// PyTorch has no index for "no row".
device::Segments segments_of(Operand index, std::size_t count) { return {index, count, {}, false}; }

void bind_operators(py::class_<Builder>& cls) {
  cls.def("gather", [](Builder& b, Operand x, Operand index, bool allows_no_row) {
    if (allows_no_row) return device::gather(b.graph, x, index, b.prog, b.name);
    const Tensor offsets = index.reinterpret(poplar::UNSIGNED_INT).expand({1});
    return popops::multiSlice(b.graph, x, offsets, {0}, {1}, b.prog, {},
                              {{"validateIndices", "true"}}, b.name)
        .squeeze({1});
  });
  cls.def("scatter", [](Builder& b, Operand x, Operand index, std::size_t count, Text reduce,
                        bool allows_no_row) {
    const auto reduction =
        reduce == "prod" ? ops::Reduction::Product : ops::reduction_named(reduce);
    return device::scatter(b.graph, x, {index, count, {}, allows_no_row}, reduction, b.prog,
                           b.name);
  });
  cls.def("farthest_points", [](Builder& b, Operand x, Operand index, std::size_t segments,
                                Operand is_first, std::size_t count) {
    return device::farthest_points(b.graph, x, {index, segments}, is_first, count, b.prog, b.name);
  });
  cls.def("sort_order", [](Builder& b, Operand keys, bool descending) {
    return device::sort_order(b.graph, keys, descending, b.prog, b.name);
  });
  cls.def("quantile", [](Builder& b, Operand x, Operand index, std::size_t count,
                         const std::vector<double>& q, Text interpolation, double fill_value) {
    return device::quantile(b.graph, x, segments_of(index, count),
                            {q, ops::interpolation_named(interpolation), fill_value}, b.prog,
                            b.name);
  });
  cls.def("quantile_backward", [](Builder& b, Operand grad, Operand x, Operand index,
                                  std::size_t count, const std::vector<double>& q,
                                  Text interpolation) {
    return device::quantile_backward(b.graph, grad, x, segments_of(index, count),
                                     {q, ops::interpolation_named(interpolation)}, b.prog, b.name);
  });
  cls.def("sort_pool", [](Builder& b, Operand x, Operand index, std::size_t count, std::size_t k) {
    const device::DenseBatch dense =
        device::sort_pool(b.graph, x, segments_of(index, count), k, b.prog, b.name);
    return std::array{dense.values, dense.mask, dense.rows};
  });
  cls.def("dense_batch", [](Builder& b, Operand x, Operand index, std::size_t count,
                            std::size_t slots, const Scalar& fill_value) {
    const device::DenseBatch dense = device::dense_batch(b.graph, x, segments_of(index, count),
                                                         slots, fill_value, b.prog, b.name);
    return std::array{dense.values, dense.mask, dense.rows};
  });
  cls.def("spline_basis",
          [](Builder& b, Operand pseudo, const std::vector<std::int64_t>& kernel_size,
             const std::vector<std::int64_t>& is_open, std::int64_t degree) {
            const auto view = [](const std::vector<std::int64_t>& values) {
              return ArrayView(values.data(), DType::Int64, {std::ssize(values)});
            };
            const device::SplineBasis found = device::spline_basis(
                b.graph, pseudo, {view(kernel_size), view(is_open), degree}, b.prog, b.name);
            return std::array{found.basis, found.weight_index};
          });
  cls.def("spline_weighting",
          [](Builder& b, Operand x, Operand weight, Operand basis, Operand index) {
            return device::spline_weighting(b.graph, x, {weight, basis, index}, b.prog, b.name);
          });
  cls.def("spline_weight_gradient", [](Builder& b, Operand grad, Operand x, Operand weight,
                                       Operand basis, Operand index) {
    return device::spline_weight_gradient(b.graph, grad, x, {weight, basis, index}, b.prog, b.name);
  });
  cls.def("neighbor_slots",
          [](Builder& b, Operand x, Operand y, Optional batch_x, Optional batch_y, Optional mask_x,
             Optional mask_y, std::int64_t k, std::optional<double> radius, bool cosine,
             bool skip_self, bool neighbors_first, std::optional<std::int64_t> num_graphs) {
            const auto given = [](Optional tensor) { return tensor.value_or(Tensor()); };
            const device::NeighborSlots found = device::neighbor_slots(
                b.graph, {x, given(batch_x), given(mask_x)}, {y, given(batch_y), given(mask_y)},
                {k, radius, cosine, skip_self, neighbors_first, num_graphs}, b.prog, b.name);
            return std::array{found.edge_index, found.mask};
          });
}

void bind_simulator(py::module_& module) {
  // This module has a copy of the core library, with a setting of its own.
  module.def("set_num_threads", set_num_threads);
  py::class_<Tensor>(module, "DeviceTensor")
      .def_property_readonly("shape", [](Operand x) { return py::tuple(py::cast(x.shape())); })
      .def_property_readonly("type", type_name);

  py::class_<Builder> builder(module, "DeviceGraph");
  builder.def(py::init<Text, std::optional<unsigned>, std::optional<unsigned>>())
      .def_readwrite("name", &Builder::name)
      .def("input", &Builder::input)
      .def("output", &Builder::output)
      .def("integers", &Builder::constant<std::int64_t>)
      .def("reals", &Builder::constant<double>);
  bind_views(builder);
  bind_poplibs(builder);
  bind_operators(builder);

  py::class_<Runner>(module, "DeviceEngine")
      .def(py::init<const Builder&>(), py::call_guard<py::gil_scoped_release>())
      .def("profile", &Runner::profile)
      .def("run", &Runner::run);
}

}  // namespace
}  // namespace isobatch::python

PYBIND11_MODULE(_simulator, module) { isobatch::python::bind_simulator(module); }

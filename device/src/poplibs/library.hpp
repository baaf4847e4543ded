#pragma once

#include <algorithm>
#include <limits>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "../api/values.hpp"
#include "poplar/Graph.hpp"
#include "poplar/detail/Describe.hpp"
#include "poputil/VertexTemplates.hpp"
#include "poputil/exceptions.hpp"

/// What the PopLibs functions and the operators share. They build graphs through the Poplar API
/// alone, and know nothing of the simulator.
namespace isobatch::tiles {

using poplar::DebugContext;
using poplar::Graph;
using poplar::half;
using poplar::Interval;
using poplar::Tensor;
using poplar::Type;
using poplar::detail::CodeletSink;
using poplar::detail::FieldNamer;
using poplar::program::Execute;
using poplar::program::Sequence;
using poputil::templateVertex;

template <typename T>
using In = poplar::Input<poplar::Vector<T>>;
template <typename T>
using Out = poplar::Output<poplar::Vector<T>>;
/// Always connected to one matrix, so `stride()` holds.
template <typename T>
using InRows = poplar::Vector<In<T>>;
template <typename T>
using OutRows = poplar::Vector<Out<T>>;

/// What a type is computed in.
template <typename T>
using Wide = std::conditional_t<std::is_same_v<T, half>, float, T>;
inline Type wide(Type type) { return type == poplar::HALF ? poplar::FLOAT : type; }

template <typename T>
constexpr Type kTypeOf{poplar::detail::codeOf<T>()};

/// A built-in codelet lists its fields in `void fields(FieldNamer)`.
template <typename Codelet>
void add_codelet(CodeletSink& sink, const std::string& name, bool is_calibrated = false) {
  poplar::detail::describe<Codelet>(
      sink, name.c_str(), [](Codelet& sample, FieldNamer namer) { sample.fields(namer); },
      is_calibrated);
}

/// Each calls `visit(T{})` for some types.
template <typename Visit>
void for_each_number_type(const Visit& visit) {
  std::apply([&](auto... samples) { (visit(samples), ...); },
             std::tuple<float, half, int, unsigned, std::int64_t, std::uint64_t, bool>());
}
template <typename Visit>
void for_each_bits_type(const Visit& visit) {
  std::apply([&](auto... samples) { (visit(samples), ...); },
             std::tuple<std::uint8_t, std::uint16_t, unsigned, std::uint64_t>());
}

void describe_elementwise(CodeletSink& sink);
void describe_reduce(CodeletSink& sink);
void describe_gather(CodeletSink& sink);
void describe_scatter(CodeletSink& sink);

/// Checks one function's arguments. Every error starts with the function's name.
class Check {
 public:
  static constexpr std::size_t kAny = SIZE_MAX;

  explicit Check(std::string_view function) : function_(function) {}

  template <typename Error = poputil::poplibs_error, typename... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    isobatch::fail<Error>(function_, ": ", parts...);
  }

  void type(std::string_view name, Type type, poplar::ArrayRef<Type> allowed) const;
  void number_type(std::string_view name, Type type) const;
  void shape(std::string_view name, const Tensor& tensor,
             poplar::ArrayRef<std::size_t> expected) const;
  void values(std::string_view name, const Tensor& tensor,
              poplar::ArrayRef<std::size_t> expected) const;
  void writable(std::string_view name, const Tensor& tensor) const;

 private:
  std::string_view function_;
};

/// The tensor as unsigned integers, for codelets that only move elements.
[[nodiscard]] Tensor as_bits(const Tensor& tensor);
/// The bits of one number as `type`.
[[nodiscard]] std::uint64_t bits_of(poplar::detail::HostValues value, Type type);
/// For a field that is not used.
[[nodiscard]] inline Tensor nothing_like(const Tensor& tensor) {
  return tensor.flatten().slice(0, 0);
}
/// A new tensor, spread over the tiles.
[[nodiscard]] inline Tensor spread(Graph& graph, Type type, poplar::ArrayRef<std::size_t> shape,
                                   const DebugContext& name) {
  return graph.addVariable(type, shape, poplar::VariableMappingMethod::LINEAR, name);
}
/// The tensor itself, if it has that type.
[[nodiscard]] Tensor converted(Graph& graph, const Tensor& tensor, Type type, Sequence& prog,
                               const DebugContext& name);

/// Arithmetic that is defined for all values: integers wrap, and extremes pass NaN on.
template <typename T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
template <typename T>
T sum_of(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <typename T>
T product_of(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a && b;
  } else {
    return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
  }
}
template <typename T>
bool is_nan(T value) {
  return value != value;  // NOLINT(misc-redundant-expression)
}
template <typename T>
T larger_of(T a, T b) {
  return b > a || is_nan(b) ? b : a;
}
template <typename T>
T smaller_of(T a, T b) {
  return b < a || is_nan(b) ? b : a;
}
template <typename T>
constexpr T kHighest = std::numeric_limits<T>::has_infinity ? std::numeric_limits<T>::infinity()
                                                            : std::numeric_limits<T>::max();
template <typename T>
constexpr T kLowest = std::numeric_limits<T>::has_infinity ? static_cast<T>(0 - kHighest<T>)
                                                           : std::numeric_limits<T>::lowest();

/// A compute set of vertices of one class.
class Stage {
 public:
  Stage(Graph& graph, std::string codelet, Sequence& prog, const DebugContext& name)
      : graph_(&graph), codelet_(std::move(codelet)), set_(graph.addComputeSet(name)) {
    prog.add(Execute(set_));
  }

  // NOLINTNEXTLINE(modernize-use-nodiscard): few callers need the vertex.
  poplar::VertexRef add(unsigned tile, poplar::ArrayRef<Graph::ConnectionDesc> fields,
                        std::uint64_t cycles, std::uint64_t flops = 0) const {
    const poplar::VertexRef vertex = graph_->addVertex(set_, codelet_, fields);
    graph_->setTileMapping(vertex, tile);
    graph_->setPerfEstimate(vertex, cycles, flops);
    return vertex;
  }
  [[nodiscard]] poplar::ComputeSet set() const { return set_; }

 private:
  Graph* graph_;
  std::string codelet_;
  poplar::ComputeSet set_;
};

}  // namespace isobatch::tiles

#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "poplar/DebugContext.hpp"
#include "poplar/Device.hpp"
#include "poplar/GraphElements.hpp"
#include "poplar/OptionFlags.hpp"
#include "poplar/Program.hpp"
#include "poplar/Tensor.hpp"
#include "poplar/exceptions.hpp"

namespace poplar {
namespace detail {
struct GraphState;
class CodeletSink;
}  // namespace detail

/// `LINEAR` spreads a variable evenly, with at least 1 KiB a tile, from where the last one ended.
enum class VariableMappingMethod : std::uint8_t { NONE, LINEAR };

/// Variables and vertices, and the tiles that they are on. Not thread-safe.
///
/// A host number is converted to the type that it is stored as. If that type cannot hold it, the
/// error is a `type_error`; floating-point types may round, but not overflow.
class Graph {
 public:
  /// For each tile, its positions in the flattened tensor.
  using TileToTensorMapping = std::vector<std::vector<Interval>>;

  /// A field's name with its tensor, or with its value if it is a plain number.
  class ConnectionDesc {
   public:
    ConnectionDesc(std::string field, Tensor tensor)
        : field_(std::move(field)), tensor_(std::move(tensor)) {}
    template <typename T, typename = detail::IfNumber<T>>
    ConnectionDesc(std::string field, T value)
        : field_(std::move(field)), code_(detail::codeOf<T>()) {
      std::memcpy(&bits_, &value, sizeof value);
    }

   private:
    friend class Graph;
    std::string field_;
    Tensor tensor_;
    detail::TypeCode code_ = detail::TypeCode::Unsupported;
    std::uint64_t bits_ = 0;
  };

  explicit Graph(const Target& target);
  explicit Graph(const Device& device) : Graph(device.getTarget()) {}
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  ~Graph();

  const Target& getTarget() const;

  Tensor addVariable(const Type& type, ArrayRef<std::size_t> shape,
                     const DebugContext& debugContext = {});
  Tensor addVariable(const Type& type, ArrayRef<std::size_t> shape, VariableMappingMethod method,
                     const DebugContext& debugContext = {});

  /// One value for each element.
  template <typename T>
  Tensor addConstant(const Type& type, ArrayRef<std::size_t> shape, ArrayRef<T> values,
                     const DebugContext& debugContext = {}) {
    return addConstant(type, shape, detail::HostValues(values.data(), values.size()), false,
                       debugContext);
  }
  // `Value` is always deduced, so that a brace list never matches these two.
  template <typename T = void, typename Value>
  Tensor addConstant(const Type& type, ArrayRef<std::size_t> shape,
                     const std::vector<Value>& values, const DebugContext& debugContext = {}) {
    return addConstant(type, shape, ArrayRef<Value>(values), debugContext);
  }
  template <typename T = void, typename Value>
  Tensor addConstant(const Type& type, ArrayRef<std::size_t> shape, const Value* values,
                     const DebugContext& debugContext = {}) {
    return addConstant(type, shape, detail::HostValues(values, countOf(shape)), false,
                       debugContext);
  }
  /// One value for all elements.
  template <typename T, typename = detail::IfNumber<T>>
  Tensor addConstant(const Type& type, ArrayRef<std::size_t> shape, T value,
                     const DebugContext& debugContext = {}) {
    return addConstant(type, shape, detail::HostValues(&value, 1), true, debugContext);
  }

  /// A new variable with the tensor's shape and tile mapping, but not its values.
  Tensor clone(const Tensor& tensor, const DebugContext& debugContext = {});
  Tensor clone(const Type& type, const Tensor& tensor, const DebugContext& debugContext = {});

  /// A later mapping of an element replaces an earlier one.
  void setTileMapping(const Tensor& tensor, unsigned tile);
  void setTileMapping(const Tensor& tensor, const TileToTensorMapping& mapping);
  void setTileMapping(VertexRef vertex, unsigned tile);
  TileToTensorMapping getTileMapping(const Tensor& tensor, bool requireComplete = true) const;

  /// Reads C++ source now; the host's compiler builds it when an `Engine` needs one of its classes.
  void addCodelets(const std::string& path);
  /// Adds classes that are compiled into the program. An extension to Poplar, for its libraries.
  void addCodelets(void (*describe)(detail::CodeletSink&));

  ComputeSet addComputeSet(const DebugContext& debugContext = {});
  VertexRef addVertex(ComputeSet computeSet, const std::string& className,
                      ArrayRef<ConnectionDesc> connections = {});

  /// A scalar field takes one element, a vector a tensor of rank 1, and a vector of vectors one of
  /// rank 2 or one tensor for each entry. Connecting a field again replaces its tensor.
  void connect(const FieldRef& field, const Tensor& tensor);
  void connect(const FieldRef& field, ArrayRef<Tensor> tensors);
  void setFieldSize(const FieldRef& field, std::size_t size);

  template <typename T, typename = detail::IfNumber<T>>
  void setInitialValue(const FieldRef& field, T value) {
    setValues(field, detail::HostValues(&value, 1), false);
  }
  template <typename T>
  void setInitialValue(const FieldRef& field, const std::vector<T>& values) {
    setValues(field, detail::HostValues(values.data(), values.size()), true);
  }
  /// What the elements hold when an engine is loaded.
  template <typename T>
  void setInitialValue(const Tensor& tensor, ArrayRef<T> values) {
    setValues(tensor, detail::HostValues(values.data(), values.size()));
  }
  template <typename T, typename = detail::IfNumber<T>>
  void setInitialValue(const Tensor& tensor, T value) {
    setValues(tensor, detail::HostValues(&value, 1));
  }

  /// For a `Vertex`, the cycles of the one worker that runs it. For a `MultiVertex` or a
  /// `SupervisorVertex`, those of the whole tile.
  void setPerfEstimate(VertexRef vertex, std::uint64_t cycles, std::uint64_t flops = 0);

  void createHostWrite(const std::string& handle, const Tensor& tensor);
  void createHostRead(const std::string& handle, const Tensor& tensor);
  DataStream addHostToDeviceFIFO(const std::string& handle, const Type& type,
                                 std::size_t numElements);
  DataStream addDeviceToHostFIFO(const std::string& handle, const Type& type,
                                 std::size_t numElements);

  const detail::GraphState& state() const;

 private:
  static std::size_t countOf(ArrayRef<std::size_t> shape);
  Tensor addConstant(const Type& type, ArrayRef<std::size_t> shape, detail::HostValues values,
                     bool isRepeated, const DebugContext& debugContext);
  void setValues(const FieldRef& field, detail::HostValues values, bool isVector);
  void setValues(const Tensor& tensor, detail::HostValues values);
  detail::GraphState& edit();

  std::unique_ptr<detail::GraphState> state_;
};

}  // namespace poplar

#pragma once

#include <cstddef>
#include <cstdint>

#include "poplar/detail/TypeCode.hpp"

// What a vertex's fields hold, and how they tell the simulator about themselves.
namespace poplar {
namespace detail {

/// `State` is a plain number or `Vector` of numbers, which belongs to the vertex.
enum class Access : std::uint8_t { Input, Output, InOut, State };
/// `Input<T>`, `Input<Vector<T>>`, `Vector<Input<T>>` and `Vector<Input<Vector<T>>>`.
enum class Nesting : std::uint8_t { Scalar, Vector, Scalars, Vectors };

/// The whole of a scalar or vector field.
struct Row {
  void* data;
  std::size_t size;
};

/// The whole of a nested field: a table of rows or, without one, rows like `first` at a stride.
struct Rows {
  Row first;
  std::size_t count;
  std::size_t stride;
  const Row* table;
};

struct FieldType {
  Access access;
  Nesting nesting;
  TypeCode element;
  /// In bytes, or 0 for the element's own.
  unsigned alignment;
};

struct CodeletType {
  std::size_t size;
  std::size_t alignment;
  /// Whether one vertex takes all of a tile's workers.
  bool takesTile;
  /// Whether its cycle estimates were fitted to measurements.
  bool isCalibrated;
  void (*construct)(void* vertex);
  void (*destroy)(void* vertex);
  bool (*compute)(void* vertex, unsigned workers);
};

/// Is told of a class, then of its fields, each by its address in a sample of the class.
class CodeletSink {
 public:
  virtual ~CodeletSink() = default;
  /// Returns zeroed room for the sample, or null if the class is not wanted.
  virtual void* codelet(const char* name, const CodeletType& type) = 0;
  /// `name` is null for a field that only announced itself.
  virtual void field(const char* name, const void* address, const FieldType& type) = 0;
};

/// While this is set, fields announce themselves as they are constructed. That is how one that no
/// vertex connects, and whose name is therefore unknown, is found.
inline CodeletSink*& census() {
  static thread_local CodeletSink* sink = nullptr;
  return sink;
}

inline void announce(const void* address, const FieldType& type) {
  if (census() != nullptr) census()->field(nullptr, address, type);
}

/// Thrown when a vertex reaches beyond the data that is connected to it.
struct OutOfBounds {
  std::size_t index;
  std::size_t size;
};

inline void checkBounds(std::size_t index, std::size_t size) {
  if (index >= size) throw OutOfBounds{index, size};  // NOLINT(bugprone-std-exception-baseclass)
}

}  // namespace detail
}  // namespace poplar

#pragma once

#include <cstdint>

/// The parts of the DLPack 1.x binary interface that the bindings use.
namespace isobatch::dlpack {

inline constexpr std::int32_t kCpu = 1;
inline constexpr std::uint32_t kMajorVersion = 1;

enum class TypeCode : std::uint8_t {
  Int = 0,
  UInt = 1,
  Float = 2,
  BFloat = 4,
  Complex = 5,
  Bool = 6
};

struct DataType {
  TypeCode code;
  std::uint8_t bits;
  std::uint16_t lanes;
};

struct Tensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t ndim;
  DataType dtype;
  std::int64_t* shape;
  /// In elements; null means row-major.
  std::int64_t* strides;
  std::uint64_t byte_offset;
};

/// What a capsule named "dltensor" holds.
struct Managed {
  Tensor tensor;
  void* context;
  void (*deleter)(Managed*);
};

struct Version {
  std::uint32_t major_number;
  std::uint32_t minor_number;
};

struct ManagedVersioned {
  Version version;
  void* context;
  void (*deleter)(ManagedVersioned*);
  std::uint64_t flags;
  Tensor tensor;
};

/// A framework's table of C entry points. Each returns 0, or sets a Python exception.
struct ExchangeApi {
  Version version;
  void* previous;
  void* allocate;
  void* managed_from_object;
  int (*managed_to_object)(ManagedVersioned* tensor, void** object);
  int (*tensor_from_object)(void* object, Tensor* tensor);
  void* current_stream;
};

}  // namespace isobatch::dlpack

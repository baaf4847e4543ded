#include "tensor_bridge.hpp"

#include <memory>
#include <utility>

namespace isobatch::python {
namespace {

using dlpack::TypeCode;

constexpr const char* kCapsuleName = "dltensor";

TypeCode code_of(DType dtype) {
  if (dtype == DType::Bool) return TypeCode::Bool;
  if (dtype <= DType::Int64) return TypeCode::Int;
  if (dtype <= DType::UInt64) return TypeCode::UInt;
  if (dtype == DType::BFloat16) return TypeCode::BFloat;
  return dtype <= DType::Float64 ? TypeCode::Float : TypeCode::Complex;
}

std::optional<DType> dtype_from(dlpack::DataType type) {
  const auto pick = [&](DType smallest, unsigned bits, int count) -> std::optional<DType> {
    for (int i = 0; i < count; ++i) {
      if (type.bits == bits << i) return static_cast<DType>(static_cast<int>(smallest) + i);
    }
    return std::nullopt;
  };
  if (type.lanes != 1) return std::nullopt;
  switch (type.code) {
    case TypeCode::Int: return pick(DType::Int8, 8, 4);
    case TypeCode::UInt: return pick(DType::UInt8, 8, 4);
    case TypeCode::Float: return type.bits == 16 ? DType::Float16 : pick(DType::Float32, 32, 2);
    case TypeCode::BFloat: return pick(DType::BFloat16, 16, 1);
    case TypeCode::Complex: return pick(DType::Complex64, 64, 2);
    case TypeCode::Bool: return pick(DType::Bool, 8, 1);
  }
  return std::nullopt;
}

bool read_tensor(const dlpack::Tensor& tensor, TensorView& view) {
  const auto dtype = dtype_from(tensor.dtype);
  if (!dtype || tensor.device_type != dlpack::kCpu || tensor.ndim > TensorView::kMaxRank)
    return false;
  view.data = static_cast<const std::byte*>(tensor.data) + tensor.byte_offset;
  view.dtype = *dtype;
  view.rank = tensor.ndim;
  std::uint64_t elements = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    view.shape[axis] = tensor.shape[axis];
    view.strides[axis] =
        tensor.strides != nullptr ? tensor.strides[axis] : static_cast<std::int64_t>(elements);
    elements *= tensor.shape[axis];
  }
  return tensor.data != nullptr || elements == 0;
}

/// An array together with the DLPack header that hands it over.
template <typename Header>
struct Exported {
  Header header{};
  Array array;
  std::array<std::int64_t, TensorView::kMaxRank + 2> strides;

  static Header* make(Array array) {
    const auto rank = static_cast<std::int32_t>(array.shape.size());
    if (rank > TensorView::kMaxRank + 2) fail("a tensor cannot have ", rank, " dimensions");
    auto self = std::make_unique_for_overwrite<Exported>();
    self->array = std::move(array);
    Shape& shape = self->array.shape;
    std::int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      self->strides[axis] = stride;
      stride *= std::max<std::int64_t>(shape[axis], 1);
    }
    const DType dtype = self->array.dtype;
    const dlpack::DataType type{code_of(dtype), static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
    self->header.tensor = {self->array.data.get(), dlpack::kCpu,         0, rank, type,
                           shape.data(),           self->strides.data(), 0};
    self->header.context = self.get();
    self->header.deleter = [](Header* own) { delete static_cast<Exported*>(own->context); };
    return &self.release()->header;
  }
};

// A consumer renames the capsule when it takes the tensor over.
void release_unused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kCapsuleName) == 0) return;
  auto* managed = static_cast<dlpack::Managed*>(PyCapsule_GetPointer(capsule, kCapsuleName));
  managed->deleter(managed);
}

// PyTorch refuses to export what is not a dense tensor. Ctrl-C and the like must still propagate.
bool refused() {
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw py::error_already_set();
  PyErr_Clear();
  return false;
}

bool is_true(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  const bool truth = result == Py_True;
  Py_DECREF(result);
  return truth;
}

}  // namespace

TensorBridge::TensorBridge(const py::object& sample, py::object to_dlpack, py::object from_dlpack,
                           const py::object& exchange_api)
    : prefetcher_(sample),
      tensor_type_(py::type::of(sample)),
      to_dlpack_(std::move(to_dlpack)),
      from_dlpack_(std::move(from_dlpack)),
      requires_grad_(tensor_type_.attr("requires_grad")),
      is_neg_(tensor_type_.attr("is_neg")),
      is_conj_(tensor_type_.attr("is_conj")) {
  if (Py_TYPE(requires_grad_.ptr())->tp_descr_get == nullptr) fail("requires_grad is no property");
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(exchange_api.ptr(), kName) == 0) return;
  const auto* api =
      static_cast<dlpack::ExchangeApi*>(PyCapsule_GetPointer(exchange_api.ptr(), kName));
  if (api->version.major_number == dlpack::kMajorVersion && api->tensor_from_object != nullptr) {
    api_ = api;
  }
}

bool TensorBridge::view(PyObject* object, TensorView& view) const {
  return reinterpret_cast<PyObject*>(Py_TYPE(object)) == tensor_type_.ptr() &&
         view_memory(object, view) && !has_hidden_state(object, view.dtype);
}

bool TensorBridge::view_memory(PyObject* object, TensorView& view) const {
  if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) == 0)
    return false;
  if (api_ != nullptr) {
    dlpack::Tensor tensor{};
    if (api_->tensor_from_object(object, &tensor) != 0) return refused();
    if (!read_tensor(tensor, view)) return false;
  } else {
    const auto capsule =
        py::reinterpret_steal<py::object>(PyObject_CallOneArg(to_dlpack_.ptr(), object));
    if (!capsule) return refused();
    const auto* managed =
        static_cast<dlpack::Managed*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
    if (managed == nullptr) return refused();
    if (!read_tensor(managed->tensor, view)) return false;
  }
  return true;
}

bool TensorBridge::has_hidden_state(PyObject* object, DType dtype) const {
  if (dtype < DType::Float16) return false;
  const descrgetfunc get = Py_TYPE(requires_grad_.ptr())->tp_descr_get;
  return is_true(get(requires_grad_.ptr(), object, tensor_type_.ptr())) || is_lazy(object, dtype);
}

bool TensorBridge::is_lazy(PyObject* object, DType dtype) const {
  return (dtype >= DType::Float16 && is_true(PyObject_CallOneArg(is_neg_.ptr(), object))) ||
         (dtype >= DType::Complex64 && is_true(PyObject_CallOneArg(is_conj_.ptr(), object)));
}

py::object TensorBridge::wrap(Array array) const {
  if (api_ == nullptr) {
    const auto* managed = Exported<dlpack::Managed>::make(std::move(array));
    return from_dlpack_(py::capsule(managed, kCapsuleName, release_unused));
  }
  auto* managed = Exported<dlpack::ManagedVersioned>::make(std::move(array));
  managed->version = {dlpack::kMajorVersion, 0};
  void* object = nullptr;
  if (api_->managed_to_object(managed, &object) != 0) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(static_cast<PyObject*>(object));
}

py::list TensorBridge::wrap(std::vector<Array> arrays) const {
  const py::list tensors(arrays.size());
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    PyList_SET_ITEM(tensors.ptr(), i, wrap(std::move(arrays[i])).release().ptr());
  }
  return tensors;
}

}  // namespace isobatch::python

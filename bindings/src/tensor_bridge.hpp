#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "dlpack.hpp"
#include "isobatch/core/array.hpp"
#include "object_prefetch.hpp"
#include "python_support.hpp"

namespace isobatch::python {

/// The memory of a dense CPU tensor. It is valid while the tensor keeps its storage.
struct TensorView {
  static constexpr int kMaxRank = 16;

  const std::byte* data;
  DType dtype;
  int rank;
  std::array<std::int64_t, kMaxRank> shape;
  /// In elements.
  std::array<std::int64_t, kMaxRank> strides;
};

/// Passes tensors to and from PyTorch through DLPack, without copying and without linking it.
class TensorBridge {
 public:
  /// `sample` is any plain tensor. `exchange_api` is the capsule of DLPack's C entry points, which
  /// is faster than the two functions, or None.
  TensorBridge(const py::object& sample, py::object to_dlpack, py::object from_dlpack,
               const py::object& exchange_api);

  /// False for anything whose memory does not tell all: subclasses, sparse tensors, other
  /// devices, unknown dtypes, tensors that record gradients, and lazily negated or conjugated ones.
  [[nodiscard]] bool view(PyObject* object, TensorView& view) const;
  /// As `view`, but it takes subclasses, and does not look at gradients or lazy operations.
  [[nodiscard]] bool view_memory(PyObject* object, TensorView& view) const;
  /// Whether a negation or a conjugation is still to be applied to its memory.
  [[nodiscard]] bool is_lazy(PyObject* object, DType dtype) const;
  [[nodiscard]] py::object wrap(Array array) const;
  [[nodiscard]] py::list wrap(std::vector<Array> arrays) const;
  [[nodiscard]] const TensorPrefetcher& prefetcher() const { return prefetcher_; }

 private:
  [[nodiscard]] bool has_hidden_state(PyObject* object, DType dtype) const;

  TensorPrefetcher prefetcher_;
  py::type tensor_type_;
  py::object to_dlpack_;
  py::object from_dlpack_;
  py::object requires_grad_;
  py::object is_neg_;
  py::object is_conj_;
  const dlpack::ExchangeApi* api_ = nullptr;
};

}  // namespace isobatch::python

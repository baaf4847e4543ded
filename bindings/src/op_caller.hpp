#pragma once

#include <optional>
#include <string>

#include "isobatch/core/parallel.hpp"
#include "isobatch/ops/segments.hpp"
#include "tensor_bridge.hpp"

namespace isobatch::python {

/// Runs native ops on PyTorch's tensors, without the GIL, on as many threads as PyTorch uses.
class OpCaller {
 public:
  /// If the loaded library at `torch_library` uses OpenMP, its threads are borrowed.
  OpCaller(TensorBridge bridge, py::object count_threads, const std::string& torch_library);

  [[nodiscard]] bool borrows_threads() const {
    return openmp_.launch != nullptr && openmp_.thread_number != nullptr;
  }

  /// Raises `BufferError` for a tensor that is not plain CPU memory.
  [[nodiscard]] ArrayView view(py::handle tensor) const;
  [[nodiscard]] std::optional<ArrayView> view_or_none(py::handle tensor) const;
  /// By `index` into `count` segments, or by `ptr` if `index` is None.
  [[nodiscard]] ops::Segments segments(py::handle index, py::handle ptr, std::int64_t count) const;

  [[nodiscard]] py::object tensor(Array array) const { return bridge_.wrap(std::move(array)); }
  [[nodiscard]] py::object tensor(std::optional<Array> array) const {
    return array ? tensor(std::move(*array)) : py::none();
  }

  template <typename Op, typename... Arguments>
  auto operator()(Op op, const Arguments&... arguments) const {
    const int threads = count_threads_().cast<int>();
    const py::gil_scoped_release release;
    if (!borrows_threads()) {
      set_num_threads(threads);
      return op(arguments...);
    }
    const BorrowedThreads team(openmp_, threads);
    return op(arguments...);
  }

 private:
  TensorBridge bridge_;
  py::object count_threads_;
  OpenMp openmp_;
};

}  // namespace isobatch::python

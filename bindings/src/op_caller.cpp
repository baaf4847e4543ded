#include "op_caller.hpp"

#include <dlfcn.h>

namespace isobatch::python {

OpCaller::OpCaller(TensorBridge bridge, py::object count_threads, const std::string& torch_library)
    : bridge_(std::move(bridge)), count_threads_(std::move(count_threads)) {
  if (torch_library.empty()) return;
  // The handle searches the library's own dependencies, and stays open to keep them loaded.
  if (void* library = dlopen(torch_library.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    openmp_.launch = reinterpret_cast<decltype(OpenMp::launch)>(dlsym(library, "GOMP_parallel"));
    openmp_.thread_number = reinterpret_cast<int (*)()>(dlsym(library, "omp_get_thread_num"));
  }
}

ArrayView OpCaller::view(py::handle tensor) const {
  TensorView memory;
  if (!bridge_.view_memory(tensor.ptr(), memory) || bridge_.is_lazy(tensor.ptr(), memory.dtype)) {
    fail<py::buffer_error>(
        "isobatch's kernels take dense CPU tensors of ordinary dtypes, not ",
        std::string(py::str(py::getattr(tensor, "dtype", py::type::of(tensor)))));
  }
  ArrayView result;
  result.data = memory.data;
  result.dtype = memory.dtype;
  result.shape.assign(memory.shape.begin(), memory.shape.begin() + memory.rank);
  result.strides.assign(memory.strides.begin(), memory.strides.begin() + memory.rank);
  return result;
}

std::optional<ArrayView> OpCaller::view_or_none(py::handle tensor) const {
  return tensor.is_none() ? std::nullopt : std::optional(view(tensor));
}

ops::Segments OpCaller::segments(py::handle index, py::handle ptr, std::int64_t count) const {
  if (!index.is_none()) return ops::Segments::by_index(view(index), count);
  if (ptr.is_none()) fail("either index or ptr must be given");
  ops::Segments result = ops::Segments::by_ptr(view(ptr));
  // The operator reports an empty ptr.
  if (result.count >= 0 && result.count != count) {
    fail("ptr has ", result.count, " segments, but dim_size is ", count);
  }
  return result;
}

}  // namespace isobatch::python

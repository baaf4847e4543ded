#include "numpy_bridge.hpp"

#include <memory>
#include <stdexcept>
#include <utility>

namespace isobatch::python {

py::array to_numpy(Array array) {
  const DType dtype = array.dtype == DType::BFloat16 ? DType::UInt16 : array.dtype;
  const char kind = name_of(dtype).front();
  auto buffer = std::make_unique<Buffer>(std::move(array.data));
  const py::capsule owner(buffer.get(), [](void* held) { delete static_cast<Buffer*>(held); });
  const std::byte* data = buffer.release()->get();
  return {py::dtype(kind + std::to_string(item_size(dtype))), array.shape, data, owner};
}

py::list NumpyBridge::wrap(std::vector<Array> arrays) const {
  py::list result;
  for (Array& array : arrays) {
    if (narrow_to_int32 && array.dtype == DType::Int64) {
      if (const auto value = isobatch::narrow_to_int32(array)) {
        fail<std::overflow_error>("'", names.at(result.size()), "' holds ", *value,
                                  ", which overflows int32. List it in exclude_keys, or pass "
                                  "index_dtype=\"int64\"");
      }
    }
    result.append(to_numpy(std::move(array)));
  }
  return result;
}

}  // namespace isobatch::python

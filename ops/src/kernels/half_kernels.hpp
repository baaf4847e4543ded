#pragma once

#include <cstdint>

#include "isobatch/core/dispatch.hpp"
#include "isobatch/core/dtype.hpp"

namespace isobatch::ops {

/// Conversions between float32 and `dtype`, which is float16 or bfloat16.
struct HalfKernels {
  template <Isa>
  static HalfKernels compiled_for();

  void (*widen)(const void* values, DType dtype, std::int64_t count, float* out);
  void (*narrow)(const float* values, DType dtype, std::int64_t count, void* out);
};

}  // namespace isobatch::ops

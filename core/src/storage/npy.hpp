#pragma once

#include <cstddef>
#include <span>

#include "isobatch/core/array.hpp"

namespace isobatch::storage {

/// The values of a `.npy` file of version 1, 2 or 3. Throws `std::invalid_argument` unless they are
/// little-endian, row-major and aligned, have this dtype and shape, and end where the file does.
/// NumPy has no bfloat16, so a file holds that as uint16.
[[nodiscard]] std::span<const std::byte> npy_values(std::span<const std::byte> file, DType dtype,
                                                    const Shape& shape);

}  // namespace isobatch::storage

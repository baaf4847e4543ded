#pragma once

#include <cstring>
#include <vector>

#include "executable.hpp"
#include "isobatch/core/buffer.hpp"

namespace poplar::detail {

inline isobatch::Buffer zeroed_buffer(std::size_t bytes) {
  isobatch::Buffer buffer = isobatch::allocate_buffer(static_cast<std::int64_t>(bytes));
  std::memset(buffer.get(), 0, bytes);
  return buffer;
}

/// The variables' elements. Each variable is one array on the host, whatever tiles it is on: no
/// vertex can tell, because nothing that it reads changes during its step.
class Storage {
 public:
  explicit Storage(const Executable& executable) {
    for (const std::size_t bytes : executable.buffer_sizes)
      buffers_.push_back(zeroed_buffer(bytes));
    for (const std::uint32_t buffer : executable.buffer_of_variable) {
      variables_.push_back(buffers_[buffer].get());
    }
  }

  [[nodiscard]] std::byte* address(const Block& block, std::size_t item_size) const {
    return variables_[block.variable] + (block.offset * item_size);
  }

  void read(BlockSpan blocks, std::size_t item_size, std::byte* out) const {
    for (const Block& block : blocks) {
      const std::size_t bytes = block.length * item_size;
      copy_rows(address(block, item_size), block.stride * item_size, out, bytes, bytes,
                block.count);
      out += bytes * block.count;
    }
  }

  void write(BlockSpan blocks, std::size_t item_size, const std::byte* in) const {
    for (const Block& block : blocks) {
      const std::size_t bytes = block.length * item_size;
      copy_rows(in, bytes, address(block, item_size), block.stride * item_size, bytes, block.count);
      in += bytes * block.count;
    }
  }

  static void copy_rows(const std::byte* from, std::size_t from_step, std::byte* to,
                        std::size_t to_step, std::size_t bytes, std::size_t rows) {
    const auto copy = [=](auto size) {
      for (std::size_t i = 0; i < rows; ++i) {
        std::memcpy(to + (i * to_step), from + (i * from_step), size);
      }
    };
    switch (bytes) {
      case 1: copy(std::integral_constant<std::size_t, 1>()); break;
      case 2: copy(std::integral_constant<std::size_t, 2>()); break;
      case 4: copy(std::integral_constant<std::size_t, 4>()); break;
      case 8: copy(std::integral_constant<std::size_t, 8>()); break;
      default: copy(bytes);
    }
  }

 private:
  std::vector<isobatch::Buffer> buffers_;
  std::vector<std::byte*> variables_;
};

}  // namespace poplar::detail

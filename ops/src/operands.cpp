#include "operands.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/half_kernels.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

constexpr std::int64_t kPoolBytes = std::int64_t{128} << 20;
#ifdef __SANITIZE_ADDRESS__
constexpr std::int64_t kLargestPooled = -1;  // Rounded-up sizes would hide overruns.
#else
constexpr std::int64_t kLargestPooled = kPoolBytes / 4;
#endif

template <std::size_t Bytes>
void copy_line(const std::byte* from, std::int64_t stride, std::int64_t count, std::byte* to) {
  using Item = std::array<std::byte, Bytes>;
  const auto* items = reinterpret_cast<const Item*>(from);
  auto* out = reinterpret_cast<Item*>(to);
  if (stride == 1) {
    std::memcpy(to, from, count * Bytes);
  } else if (stride == 0) {
    const Item item = *items;
    for (std::int64_t i = 0; i < count; ++i) std::memcpy(out + i, &item, Bytes);
  } else {
    for (std::int64_t i = 0; i < count; ++i) out[i] = items[i * stride];
  }
}

// Drops axes of extent 1, and joins those that step as one.
ArrayView simplified(const ArrayView& view) {
  ArrayView result(view.data, view.dtype, {1});
  for (std::size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (view.shape[axis] == 1) continue;
    if (result.shape.back() == 1 ||
        result.strides.back() == view.shape[axis] * view.strides[axis]) {
      result.shape.back() *= view.shape[axis];
      result.strides.back() = view.strides[axis];
    } else {
      result.shape.push_back(view.shape[axis]);
      result.strides.push_back(view.strides[axis]);
    }
  }
  return result;
}

Buffer compacted(const ArrayView& strided) {
  const ArrayView view = simplified(strided);
  const std::int64_t size = item_size(view.dtype);
  const auto copy = std::array{copy_line<1>, copy_line<2>, copy_line<4>, copy_line<8>,
                               copy_line<16>}[std::countr_zero(static_cast<std::uint64_t>(size))];
  const std::int64_t length = view.shape.back();
  Buffer out = allocate(volume(view.shape) * size);
  for_each_range(volume(view.shape), 1, [&](std::int64_t begin, std::int64_t end) {
    std::int64_t column = begin % length;
    for (std::int64_t line = begin / length; begin < end; ++line, column = 0) {
      std::int64_t offset = column * view.strides.back();
      std::int64_t rest = line;
      for (std::size_t axis = view.shape.size() - 1; axis-- > 1; rest /= view.shape[axis]) {
        offset += rest % view.shape[axis] * view.strides[axis];
      }
      offset += rest * view.strides.front();
      const std::int64_t count = std::min(length - column, end - begin);
      copy(static_cast<const std::byte*>(view.data) + (offset * size), view.strides.back(), count,
           out.get() + (begin * size));
      begin += count;
    }
  });
  return out;
}

template <typename From, typename To>
void cast(const void* from, std::int64_t count, void* to) {
  std::copy_n(static_cast<const From*>(from), count, static_cast<To*>(to));
}

// One of the two dtypes is float32, or the second is int64.
void convert_directly(const void* from, DType dtype, std::int64_t count, DType wanted, void* to) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8: cast<std::uint8_t, std::int64_t>(from, count, to); break;
    case DType::Int8: cast<std::int8_t, std::int64_t>(from, count, to); break;
    case DType::Int16: cast<std::int16_t, std::int64_t>(from, count, to); break;
    case DType::Int32: cast<std::int32_t, std::int64_t>(from, count, to); break;
    case DType::Float64: cast<double, float>(from, count, to); break;
    case DType::Float16:
    case DType::BFloat16:
      kernels<HalfKernels>().widen(from, dtype, count, static_cast<float*>(to));
      break;
    case DType::Float32:
      if (wanted == DType::Float64) {
        cast<float, double>(from, count, to);
      } else {
        kernels<HalfKernels>().narrow(static_cast<const float*>(from), wanted, count, to);
      }
      break;
    default: fail("cannot convert ", name_of(dtype), " to ", name_of(wanted));
  }
}

Buffer convert(const void* from, DType dtype, std::int64_t count, DType wanted) {
  Buffer between;
  const auto step = [&](DType next) {
    Buffer out = allocate(count * item_size(next));
    for_each_range(count, 1, [&](std::int64_t begin, std::int64_t end) {
      convert_directly(static_cast<const std::byte*>(from) + (begin * item_size(dtype)), dtype,
                       end - begin, next, out.get() + (begin * item_size(next)));
    });
    from = out.get();
    dtype = next;
    return out;
  };
  if (is_floating(dtype) && dtype != DType::Float32 && wanted != DType::Float32) {
    between = step(DType::Float32);
  }
  return step(wanted);
}

}  // namespace

Buffer allocate(std::int64_t bytes) {
  // Never destroyed, because results may be released at any time during exit.
  static const BufferPool* const pool = [] {
    const auto* created = new BufferPool;
    created->keep_up_to(kPoolBytes);
    return created;
  }();
  return bytes <= kLargestPooled ? pool->allocate(bytes) : allocate_buffer(bytes);
}

Array allocate(DType dtype, Shape shape) {
  Buffer data = allocate(volume(shape) * item_size(dtype));
  return {dtype, std::move(shape), std::move(data)};
}

RawInput::RawInput(const ArrayView& view, DType dtype) : data_(view.data) {
  if (!view.is_row_major()) {
    copy_ = compacted(view);
    data_ = copy_.get();
  }
  // An empty input gets memory too, so that a null pointer can mean an absent one.
  if (view.dtype != dtype || data_ == nullptr) {
    copy_ = convert(data_, view.dtype, volume(view.shape), dtype);
    data_ = copy_.get();
  }
}

Array converted(Array array, DType dtype) {
  if (array.dtype != dtype) {
    array.data = convert(array.data.get(), array.dtype, volume(array.shape), dtype);
    array.dtype = dtype;
  }
  return array;
}

}  // namespace isobatch::ops

#include "index_kernels.hpp"

#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

IndexScan scan(const std::int64_t* values, std::int64_t count, std::int64_t limit) {
  // Only the sign bits matter. Unlike comparisons, this vectorises on every instruction set.
  const auto* bits = reinterpret_cast<const std::uint64_t*>(values);
  const auto last = static_cast<std::uint64_t>(limit) - 1;
  std::uint64_t outside = bits[0] | (last - bits[0]);
  std::uint64_t descends = 0;
  for (std::int64_t i = 1; i < count; ++i) {
    outside |= bits[i] | (last - bits[i]);
    descends |= bits[i] - bits[i - 1];
  }
  return {(outside >> 63) == 0, (descends >> 63) == 0};
}

void find_extent(const std::int64_t* index, std::int64_t count, std::int32_t* least,
                 std::int32_t* greatest) {
  std::int32_t low = INT32_MAX;
  std::int32_t high = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    low = lesser(low, static_cast<std::int32_t>(index[i]));
    high = greater(high, static_cast<std::int32_t>(index[i]));
  }
  *least = low;
  *greatest = high;
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <Isa>
IndexKernels IndexKernels::compiled_for() {
  return {ISOBATCH_ISA::scan, ISOBATCH_ISA::find_extent};
}

template IndexKernels IndexKernels::compiled_for<kIsa>();

}  // namespace isobatch::ops

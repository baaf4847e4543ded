#include "half_kernels.hpp"

#include "eigen.hpp"
#include "simd.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

template <typename From, typename To>
void convert(const void* values, std::int64_t count, void* out) {
  const auto* from = static_cast<const From*>(values);
  auto* to = static_cast<To*>(out);
  for (std::int64_t i = 0; i < count; ++i) to[i] = static_cast<To>(from[i]);
}

void widen(const void* values, DType dtype, std::int64_t count, float* out) {
  if (dtype == DType::BFloat16) {
    convert<Eigen::bfloat16, float>(values, count, out);
    return;
  }
  const auto* halves = static_cast<const std::uint16_t*>(values);
  std::int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8) {
    _mm256_storeu_ps(
        out + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves + i))));
  }
#elif defined(__aarch64__)
  for (; i + 4 <= count; i += 4) {
    vst1q_f32(out + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves + i))));
  }
#endif
  convert<Eigen::half, float>(halves + i, count - i, out + i);
}

void narrow(const float* values, DType dtype, std::int64_t count, void* out) {
  if (dtype == DType::BFloat16) {
    convert<float, Eigen::bfloat16>(values, count, out);
    return;
  }
  auto* halves = static_cast<std::uint16_t*>(out);
  std::int64_t i = 0;
#ifdef __F16C__
  for (; i + 8 <= count; i += 8) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(halves + i),
                     _mm256_cvtps_ph(_mm256_loadu_ps(values + i), _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(__aarch64__)
  for (; i + 4 <= count; i += 4) {
    vst1_u16(halves + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(values + i))));
  }
#endif
  convert<float, Eigen::half>(values + i, count - i, halves + i);
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <Isa>
HalfKernels HalfKernels::compiled_for() {
  return {ISOBATCH_ISA::widen, ISOBATCH_ISA::narrow};
}

template HalfKernels HalfKernels::compiled_for<kIsa>();

}  // namespace isobatch::ops

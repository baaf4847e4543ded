#include "power_kernels.hpp"

#include <cstring>

#include "eigen.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

// Whole blocks only, so that no value's rounding depends on where it lies.
template <typename T>
using Block = Eigen::Array<T, kPowerBlock, 1>;

template <typename T>
Block<T> load_block(const T* values, std::int64_t available, T filler) {
  if (available >= kPowerBlock) return Eigen::Map<const Block<T>>(values);
  Block<T> block = Block<T>::Constant(filler);
  std::memcpy(block.data(), values, available * sizeof(T));
  return block;
}

template <typename T>
void store_block(const Block<T>& block, std::int64_t available, T* out) {
  if (available >= kPowerBlock) {
    Eigen::Map<Block<T>>{out} = block;
  } else {
    std::memcpy(out, block.data(), available * sizeof(T));
  }
}

template <typename T>
Block<T> clamped(const PowerJob<T>& job, const Block<T>& x) {
  Block<T> base;
  for (int i = 0; i < kPowerBlock; ++i) {
    const T raised = x[i] < job.min ? job.min : x[i];
    base[i] = raised > job.max ? job.max : raised;
  }
  return base;
}

// Whether the result is 0, or exp(p * log(base)) is accurate. It has no branch, so it vectorises.
template <typename T>
int is_ordinary(T base, T p, T scaled_log) {
  const auto holds = [](bool condition) { return static_cast<int>(condition); };
  return (holds(base == 0) & holds(p > 0)) | (holds(base > T{1e-30F}) & holds(base < T{1e30F}) &
                                              holds(scaled_log > -64) & holds(scaled_log < 64));
}

// Also sets `log`, if it is not null.
template <typename T>
Block<T> power(const PowerJob<T>& job, const Block<T>& base, const Block<T>& p, Block<T>* log) {
  Block<T> logs;
  const bool is_square = job.period == 1 && p[0] == 2;
  const bool is_root = job.period == 1 && p[0] == T{0.5};
  if (log != nullptr || !(is_square || is_root)) logs = base.log();
  if (log != nullptr) *log = logs;
  if (is_square) return base.square();
  if (is_root) return base.sqrt();
  Block<T> scaled;
  for (int i = 0; i < kPowerBlock; ++i) {
    const T product = p[i] * logs[i];
    scaled[i] = base[i] == 0 ? 0 : product;  // Its exponential would be a slow subnormal.
  }
  Block<T> result = scaled.exp();
  int ordinary = 0;
  for (int i = 0; i < kPowerBlock; ++i) {
    const T exact_at_zero = base[i] == 0 ? 0 : result[i];
    result[i] = p[i] == 1 ? base[i] : exact_at_zero;
    ordinary += is_ordinary(base[i], p[i], scaled[i]);
  }
  for (int i = 0; ordinary < kPowerBlock && i < kPowerBlock; ++i) {
    if (is_ordinary(base[i], p[i], scaled[i]) != 0) continue;
    result[i] = static_cast<T>(__builtin_pow(base[i], p[i]));
  }
  return result;
}

template <typename T>
void forward(const PowerJob<T>& job, T* out) {
  for (std::int64_t at = 0; at < job.count; at += kPowerBlock) {
    const Block<T> p = Eigen::Map<const Block<T>>(job.exponents + (at % job.period));
    const Block<T> base = clamped(job, load_block(job.x + at, job.count - at, T{1}));
    store_block(power<T>(job, base, p, nullptr), job.count - at, out + at);
  }
}

template <typename T>
void backward(const PowerJob<T>& job, const T* grad, T* grad_x, double* grad_exponents) {
  for (std::int64_t at = 0; at < job.count; at += kPowerBlock) {
    const std::int64_t available = job.count - at;
    const std::int64_t phase = at % job.period;
    const Block<T> p = Eigen::Map<const Block<T>>(job.exponents + phase);
    const Block<T> x = load_block(job.x + at, available, T{1});
    const Block<T> base = clamped(job, x);
    const Block<T> given = load_block(grad + at, available, T{0});
    Block<T> log;
    const Block<T> scaled = given * power(job, base, p, &log);
    Block<T> by_x = scaled * p / base;
    Block<T> by_p = scaled * log;
    for (int i = 0; i < kPowerBlock; ++i) {
      const T at_zero = p[i] == 1 ? given[i] : 0;
      const T inside = base[i] == 0 ? at_zero : by_x[i];
      const T unclamped = x[i] <= job.min || x[i] >= job.max ? 0 : inside;
      // A value with no gradient, such as padding, passes none on even if its power is not finite.
      by_x[i] = given[i] == 0 ? 0 : unclamped;
      by_p[i] = base[i] == 0 || given[i] == 0 ? 0 : by_p[i];
    }
    store_block(by_x, available, grad_x + at);
    for (int i = 0; i < kPowerBlock; ++i) grad_exponents[phase + i] += by_p[i];
  }
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
PowerKernels<T> PowerKernels<T>::compiled_for() {
  return {ISOBATCH_ISA::forward<T>, ISOBATCH_ISA::backward<T>};
}

template PowerKernels<float> PowerKernels<float>::compiled_for<kIsa>();
template PowerKernels<double> PowerKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

#include "power_kernels.hpp"

#include <array>

#include "elementary.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

using Int = std::int64_t;

/// One block of a job. Each step goes over all of it, so that no vector waits for the one before.
template <typename T>
class Block {
 public:
  Block(const PowerJob<T>& job, Int at)
      : job_(&job),
        exponents_(job.exponents + (job.period > 1 ? at % job.period : 0)),
        at_(at),
        count_(lesser<Int>(kPowerBlock, job.count - at)) {
    // The lanes beyond the job's end get an ordinary value.
    for (int v = static_cast<int>(count_ / kLanes<T>); v < kVectors; ++v) bases_[v] = splat(T{1});
    for_each_vector([&](auto tile, int v) {
      const Vector<T> x = lane_numbers<T>() < tile.width ? tile.load(job.x + at, 0) : splat(T{1});
      bases_[v] = lesser(splat(job.max), greater(splat(job.min), x));
    });
  }

  void forward(T* out) {
    const T shared = job_->period == 1 ? exponents_[0] : 0;
    if (shared == 2) {
      for (int v = 0; v < kVectors; ++v) powers_[v] = bases_[v] * bases_[v];
    } else if (shared == T{0.5}) {
      for (int v = 0; v < kVectors; ++v) powers_[v] = square_root<T>(bases_[v]);
    } else {
      raise();
    }
    for_each_vector([&](auto tile, int v) { tile.store(out + at_, 0, powers_[v]); });
  }

  void backward(const T* grad, T* grad_x, T* grad_exponents) {
    raise();
    T* const totals = grad_exponents + (exponents_ - job_->exponents);
    for_each_vector([&](auto tile, int v) {
      const Vector<T> zero{};
      const Vector<T> base = bases_[v];
      const Vector<T> given = tile.load(grad + at_, 0);
      const Vector<T> scaled = given * powers_[v];
      const Vector<T> at_zero = p(v) == 1 ? given : zero;
      const Vector<T> inside = base == 0 ? at_zero : scaled * p(v) / base;
      // A value with no gradient, such as padding, passes none on even if its power is not finite.
      const Mask<T> is_cut_off = (base <= job_->min) | (base >= job_->max) | (given == 0);
      tile.store(grad_x + at_, 0, is_cut_off ? zero : inside);
      const Vector<T> by_p = ((base == 0) | (given == 0)) ? zero : scaled * logs_[v];
      store(totals + tile.first, load(totals + tile.first) + by_p);
    });
  }

 private:
  static constexpr int kVectors = kPowerBlock / kLanes<T>;
  using Vectors = std::array<Vector<T>, kVectors>;

  template <typename Body>
  void for_each_vector(const Body& body) const {
    for_each_tile<T, 1>(0, count_,
                        [&](auto tile) { body(tile, static_cast<int>(tile.first / kLanes<T>)); });
  }

  [[nodiscard]] Vector<T> p(int v) const { return load(exponents_ + (v * kLanes<T>)); }

  /// Where `exp(p * log(base))` is accurate.
  [[nodiscard]] Mask<T> is_ordinary(int v) const {
    const Vector<T> scaled = p(v) * logs_[v];
    return (bases_[v] > T{1e-30F}) & (bases_[v] < T{1e30F}) & (scaled * scaled < 64 * 64);
  }

  void raise() {
    for (int v = 0; v < kVectors; ++v) logs_[v] = logarithm<T>(bases_[v]);
    Mask<T> is_done = ~Mask<T>{};
    for (int v = 0; v < kVectors; ++v) {
      const Mask<T> ordinary = is_ordinary(v);
      is_done &= ordinary | ((bases_[v] == 0) & (p(v) > 0));
      powers_[v] = ordinary ? p(v) * logs_[v] : splat(-kInfinity<T>);
    }
    for (int v = 0; v < kVectors; ++v)
      powers_[v] = p(v) == 1 ? bases_[v] : exponential<T>(powers_[v]);
    if (bits_of<T>(~is_done) == 0) return;
    for (int v = 0; v < kVectors; ++v) {
      for (unsigned lanes = bits_of<T>(~is_ordinary(v)); lanes != 0; lanes &= lanes - 1) {
        const int lane = __builtin_ctz(lanes);
        logs_[v][lane] = static_cast<T>(__builtin_log(bases_[v][lane]));
        powers_[v][lane] = static_cast<T>(__builtin_pow(bases_[v][lane], p(v)[lane]));
      }
    }
  }

  const PowerJob<T>* job_;
  const T* exponents_;
  Int at_;
  Int count_;
  Vectors bases_;
  Vectors logs_;
  Vectors powers_;
};

template <typename T>
[[gnu::flatten]] void forward(const PowerJob<T>& job, T* out) {
  for (Int at = 0; at < job.count; at += kPowerBlock) Block<T>(job, at).forward(out);
}

template <typename T>
[[gnu::flatten]] void backward(const PowerJob<T>& job, const T* grad, T* grad_x,
                               T* grad_exponents) {
  for (Int at = 0; at < job.count; at += kPowerBlock) {
    Block<T>(job, at).backward(grad, grad_x, grad_exponents);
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

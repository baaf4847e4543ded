#include "isobatch/ops/power_mean.hpp"

#include <cmath>
#include <vector>

#include "kernels/power_kernels.hpp"
#include "rows.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

constexpr std::int64_t kPowerCost = 4;

Partition checked(const Check& check, const ArrayView& x, const Segments& segments,
                  const ArrayView& p, Clamp clamp) {
  Partition partition = checked_segments(check, x, segments);
  check.values("p", p, {p.shape == Shape{1} ? 1 : x.shape[1]});
  const Input<double> exponents(p);
  for (std::int64_t c = 0; c < p.shape[0]; ++c) {
    if (exponents[c] == 0) check.fail("p must not be 0");
  }
  if (!std::islessequal(clamp.min, clamp.max)) {
    check.fail("clamp_min, ", clamp.min, ", must not exceed clamp_max, ", clamp.max);
  }
  return partition;
}

/// Raises rows to the power p, or 1 / p.
template <typename T>
class Power {
 public:
  Power(const ArrayView& p, bool invert, std::int64_t channels, Clamp clamp)
      : period_(std::max<std::int64_t>(p.shape[0], 1)),
        channels_(channels),
        clamp_(clamp),
        exponents_(period_ + kPowerBlock) {
    const Input<double> given(p);
    for (std::int64_t i = 0; i < std::ssize(exponents_) && channels > 0; ++i) {
      exponents_[i] = static_cast<T>(invert ? 1 / given[i % period_] : given[i % period_]);
    }
  }

  /// `out` may be `x`.
  void forward(const T* x, std::int64_t rows, T* out) const {
    const auto kernel = kernels<PowerKernels<T>>().forward;
    for_each_range(rows, kPowerCost * channels_, [&](std::int64_t begin, std::int64_t end) {
      kernel(job(x, begin, end), out + (begin * channels_));
    });
  }

  /// Returns the gradient of the exponents. `grad_x` may be `grad`.
  std::vector<double> backward(const T* grad, const T* x, std::int64_t rows, T* grad_x) const {
    const auto kernel = kernels<PowerKernels<T>>().backward;
    const std::int64_t step =
        std::max<std::int64_t>(divide_up(kTaskCost, kPowerCost * (channels_ + 1)), 8);
    const std::int64_t width = std::ssize(exponents_);
    std::vector<T> partials(divide_up(rows, step) * width);
    parallel_for(divide_up(rows, step), [&](std::int64_t task) {
      const std::int64_t at = task * step * channels_;
      kernel(job(x, task * step, std::min(rows, (task + 1) * step)), grad + at, grad_x + at,
             &partials[task * width]);
    });
    std::vector<double> total(period_);
    for (std::int64_t i = 0; i < std::ssize(partials); ++i)
      total[i % width % period_] += partials[i];
    return total;
  }

 private:
  [[nodiscard]] PowerJob<T> job(const T* x, std::int64_t begin, std::int64_t end) const {
    return {x + (begin * channels_),    (end - begin) * channels_, exponents_.data(), period_,
            static_cast<T>(clamp_.min), static_cast<T>(clamp_.max)};
  }

  std::int64_t period_;
  std::int64_t channels_;
  Clamp clamp_;
  std::vector<T> exponents_;
};

}  // namespace

Array power_mean(const ArrayView& x, const Segments& segments, const ArrayView& p, Clamp clamp) {
  Partition partition = checked(Check("power_mean"), x, segments, p, clamp);
  const std::int64_t channels = x.shape[1];
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Scratch<T> powers(volume(x.shape));
    Output<T> out({partition.count(), channels});
    Power<T>(p, false, channels, clamp).forward(Input<T>(x).data(), x.shape[0], powers.data());
    reduce_rows<T>({powers.data(), channels}, partition, Reduction::Mean, out.data());
    Power<T>(p, true, channels, clamp).forward(out.data(), partition.count(), out.data());
    return out.finish(x.dtype);
  });
}

PowerMeanGradients power_mean_backward(const ArrayView& grad, const ArrayView& x,
                                       const Segments& segments, const ArrayView& p, Clamp clamp) {
  const Check check("power_mean_backward");
  Partition partition = checked(check, x, segments, p, clamp);
  const std::int64_t channels = x.shape[1];
  check.values("grad", grad, {partition.count(), channels});
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Input<T> values(x);
    const Power<T> power(p, false, channels, clamp);
    const Power<T> root(p, true, channels, clamp);
    // These two hold the forward values first, and then their gradients.
    Output<T> rows(x.shape);
    const Scratch<T> means(partition.count() * channels);
    power.forward(values.data(), x.shape[0], rows.data());
    reduce_rows<T>({rows.data(), channels}, partition, Reduction::Mean, means.data());
    const auto by_inverse =
        root.backward(Input<T>(grad).data(), means.data(), partition.count(), means.data());
    spread_rows(means.data(), channels, partition, true, rows.data());
    const auto by_p = power.backward(rows.data(), values.data(), x.shape[0], rows.data());

    const Input<double> exponents(p);
    Output<double> grad_p(p.shape);
    for (std::int64_t c = 0; c < p.shape[0]; ++c) {
      grad_p.data()[c] = by_p[c] - (by_inverse[c] / (exponents[c] * exponents[c]));
    }
    return PowerMeanGradients{rows.finish(x.dtype), grad_p.finish(p.dtype)};
  });
}

}  // namespace isobatch::ops

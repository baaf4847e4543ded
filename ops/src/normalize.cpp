#include "isobatch/ops/normalize.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "check.hpp"
#include "kernels/normalize_kernels.hpp"
#include "operands.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

// Blocks of this many rows are summed in the working precision, and their sums in float64.
constexpr std::int64_t kBlockRows = 128;

void check_arguments(const Check& check, const ArrayView& x, const Normalization& normalization) {
  check.values("x", x, {kAny, kAny});
  check.flags("mask", normalization.mask, {x.shape[0]});
  if (normalization.weight) check.values("weight", *normalization.weight, {x.shape[1]});
  if (normalization.bias) check.values("bias", *normalization.bias, {x.shape[1]});
  if (!std::isgreaterequal(normalization.eps, 0)) {
    check.fail("eps must be at least 0, not ", normalization.eps);
  }
}

template <typename T>
MaskedRows<T> slice(const MaskedRows<T>& rows, std::int64_t begin, std::int64_t end) {
  const auto from = [&](const T* values) {
    return values != nullptr ? values + (begin * rows.channels) : nullptr;
  };
  return {from(rows.x),      from(rows.grad), from(rows.result),
          rows.mask + begin, end - begin,     rows.channels};
}

/// One channel's part of a `Combination`.
struct Factors {
  double centre;
  double by_x;
  double by_grad;
  double shift;
};

template <typename T, typename FactorsOf>
void combine(const MaskedRows<T>& rows, const FactorsOf& factors_of, bool relu, T* out) {
  const std::int64_t width = rows.channels;
  const Scratch<T> table(4 * width);
  for (std::int64_t c = 0; c < width; ++c) {
    const Factors factors = factors_of(c);
    table[c] = static_cast<T>(factors.centre);
    table[width + c] = static_cast<T>(factors.by_x);
    table[(2 * width) + c] = static_cast<T>(factors.by_grad);
    // It makes up for the rounding of the centre.
    table[(3 * width) + c] =
        static_cast<T>(factors.shift - ((factors.centre - table[c]) * factors.by_x));
  }
  const Combination<T> combination{table.data(), &table[width], &table[2 * width],
                                   &table[3 * width], relu};
  const auto kernel = row_kernels<NormalizeKernels<T>>(width).combine;
  for_each_range(rows.count, 4 * width, [&](std::int64_t begin, std::int64_t end) {
    kernel(slice(rows, begin, end), combination, out + (begin * width));
  });
}

/// One channel's sums over the rows that count.
struct Channel {
  double mean;
  double squares;
  double inverse_deviation;
  double grad_sum;
  /// Of `grad * (x - mean)`.
  double grad_products;
};

template <typename T>
class Columns {
 public:
  /// `grad` and `result` are as in `MaskedRows`.
  Columns(const ArrayView& x, const T* grad, const T* result, const Normalization& normalization)
      : x_(x),
        mask_(normalization.mask, DType::Bool),
        rows_{x_.data(),  grad,      result, static_cast<const std::uint8_t*>(mask_.bytes()),
              x.shape[0], x.shape[1]},
        channels_(rows_.channels) {
    const std::int64_t width = rows_.channels;
    const std::int64_t blocks = divide_up(rows_.count, kBlockRows);
    const Scratch<T> sums(blocks * kRowSums * width);
    std::vector<std::int64_t> real(blocks);
    const auto sum = row_kernels<NormalizeKernels<T>>(width).sum;
    for_each_range(blocks, 2 * kBlockRows * width, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t b = begin; b < end; ++b) {
        const auto block =
            slice(rows_, b * kBlockRows, std::min((b + 1) * kBlockRows, rows_.count));
        real[b] = block.count - std::count(block.mask, block.mask + block.count, 0);
        sum(block, real[b], &sums[b * kRowSums * width]);
      }
    });
    count_ = std::reduce(real.begin(), real.end());
    merge(sums.data(), real);
    for (Channel& channel : channels_) {
      channel.squares = std::max(channel.squares, 0.0);
      channel.inverse_deviation = 1 / std::sqrt((channel.squares / divisor()) + normalization.eps);
    }
  }

  [[nodiscard]] double divisor(std::int64_t less = 0) const {
    return static_cast<double>(std::max<std::int64_t>(count_ - less, 1));
  }
  const Channel& operator[](std::int64_t c) const { return channels_[c]; }

  [[nodiscard]] const MaskedRows<T>& rows() const { return rows_; }

 private:
  /// Moves each block's sums from its own centre to the mean, and adds them up.
  void merge(const T* sums, const std::vector<std::int64_t>& real) {
    const std::int64_t width = rows_.channels;
    const auto for_each_block = [&](const auto& body) {
      for (std::int64_t b = 0; b < std::ssize(real); ++b) {
        for (std::int64_t c = 0; c < width; ++c) {
          body(channels_[c], static_cast<double>(real[b]), [&](RowSum which) -> double {
            return sums[(((b * kRowSums) + which) * width) + c];
          });
        }
      }
    };
    for_each_block([](Channel& channel, double rows, const auto& sum) {
      channel.mean += (rows * sum(kCentre)) + sum(kSumOfD);
    });
    for (Channel& channel : channels_) channel.mean /= divisor();
    for_each_block([&](Channel& channel, double rows, const auto& sum) {
      const double shift = sum(kCentre) - channel.mean;
      channel.squares += sum(kSumOfSquares) + (shift * ((2 * sum(kSumOfD)) + (rows * shift)));
      if (rows_.grad == nullptr) return;
      channel.grad_sum += sum(kSumOfGrad);
      channel.grad_products += sum(kSumOfProducts) + (shift * sum(kSumOfGrad));
    });
  }

  Input<T> x_;
  RawInput mask_;
  MaskedRows<T> rows_;
  std::int64_t count_ = 0;
  std::vector<Channel> channels_;
};

std::vector<double> per_channel(const std::optional<ArrayView>& given, std::int64_t channels,
                                double absent) {
  std::vector<double> values(channels, absent);
  if (given) std::copy_n(Input<double>(*given).data(), channels, values.begin());
  return values;
}

}  // namespace

Normalized normalize(const ArrayView& x, const Normalization& normalization) {
  check_arguments(Check("normalize"), x, normalization);
  const std::int64_t channels = x.shape[1];
  const auto weight = per_channel(normalization.weight, channels, 1);
  const auto bias = per_channel(normalization.bias, channels, 0);
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Columns<T> columns(x, nullptr, nullptr, normalization);
    Output<T> out(x.shape);
    const auto factors = [&](std::int64_t c) {
      return Factors{columns[c].mean, weight[c] * columns[c].inverse_deviation, 0, bias[c]};
    };
    combine(columns.rows(), factors, normalization.relu, out.data());
    Output<T> moments({2, channels});
    for (std::int64_t c = 0; c < channels; ++c) {
      moments.data()[c] = static_cast<T>(columns[c].mean);
      moments.data()[channels + c] = static_cast<T>(columns[c].squares / columns.divisor(1));
    }
    return Normalized{out.finish(x.dtype), moments.finish()};
  });
}

NormalizeGradients normalize_backward(const ArrayView& grad, const ArrayView& x,
                                      const Normalization& normalization) {
  return normalize_relu_backward(grad, std::nullopt, x, normalization);
}

NormalizeGradients normalize_relu_backward(const ArrayView& grad,
                                           const std::optional<ArrayView>& result,
                                           const ArrayView& x, const Normalization& normalization) {
  const Check check("normalize_backward");
  check_arguments(check, x, normalization);
  check.values("grad", grad, x.shape);
  const std::int64_t channels = x.shape[1];
  const auto weight = per_channel(normalization.weight, channels, 1);
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Input<T> given(grad);
    const Input<T> kept = relu_result<T>(check, normalization.relu, result, x.shape);
    const Columns<T> columns(x, given.data(), kept.data(), normalization);
    Output<T> grad_x(x.shape);
    Output<double> grad_weight({channels});
    Output<double> grad_bias({channels});
    const auto factors = [&](std::int64_t c) {
      const Channel& channel = columns[c];
      const double scale = weight[c] * channel.inverse_deviation;
      const double along = channel.grad_products * channel.inverse_deviation;
      grad_weight.data()[c] = along;
      grad_bias.data()[c] = channel.grad_sum;
      return Factors{channel.mean, -scale * along * channel.inverse_deviation / columns.divisor(),
                     scale, -scale * channel.grad_sum / columns.divisor()};
    };
    combine(columns.rows(), factors, false, grad_x.data());
    NormalizeGradients gradients{grad_x.finish(x.dtype), std::nullopt, std::nullopt};
    if (normalization.weight) gradients.weight = grad_weight.finish(normalization.weight->dtype);
    if (normalization.bias) gradients.bias = grad_bias.finish(normalization.bias->dtype);
    return gradients;
  });
}

void track_moments(const ArrayView& moments, const ArrayView& mask, const RunningMoments& running,
                   std::optional<double> momentum) {
  const Check check("track_moments");
  check.values("moments", moments, {2, kAny});
  check.flags("mask", mask, {kAny});
  const auto writable = [&]<typename T>(T, const ArrayView& array, const Shape& shape) {
    check.shape("a running statistic", array, shape);
    if (array.dtype != dtype_of<T>() || !array.is_row_major()) {
      check.fail("a running statistic must be row-major and ", name_of(dtype_of<T>()));
    }
    return static_cast<T*>(const_cast<void*>(array.data));  // NOLINT(*-const-cast)
  };
  with_precision(moments.dtype, [&]<typename T>(T) {
    const std::int64_t channels = moments.shape[1];
    const std::array own{writable(T{}, running.mean, {channels}),
                         writable(T{}, running.variance, {channels})};
    std::int64_t& batches = *writable(std::int64_t{}, running.batches, {});
    const RawInput flags(mask, DType::Bool);
    const auto* const first = static_cast<const std::uint8_t*>(flags.bytes());
    if (mask.shape[0] - std::count(first, first + mask.shape[0], 0) < 2) return;
    const double step = momentum.value_or(1 / static_cast<double>(batches + 1));
    ++batches;
    const Input<T> given(moments);
    for (std::int64_t row = 0; row < 2; ++row) {
      for (std::int64_t c = 0; c < channels; ++c) {
        own[row][c] =
            static_cast<T>(((1 - step) * own[row][c]) + (step * given[(row * channels) + c]));
      }
    }
  });
}

Array standardize(const ArrayView& x, const Standardization& standardization) {
  const Standardization& how = standardization;
  const Check check("standardize");
  check.values("x", x, {kAny, kAny});
  const std::int64_t channels = x.shape[1];
  const std::vector<std::uint8_t> every_row(x.shape[0], 1);
  check_arguments(check, x,
                  {{every_row.data(), DType::Bool, {x.shape[0]}}, how.weight, how.bias, how.eps});
  check.values("mean", how.mean, {channels});
  check.values("variance", how.variance, {channels});
  const auto centres = per_channel(how.mean, channels, 0);
  const auto variances = per_channel(how.variance, channels, 0);
  const auto weights = per_channel(how.weight, channels, 1);
  const auto shifts = per_channel(how.bias, channels, 0);
  const auto factors = [&](std::int64_t c) {
    return Factors{centres[c], weights[c] / std::sqrt(variances[c] + how.eps), 0, shifts[c]};
  };
  return with_precision(x.dtype, [&]<typename T>(T) {
    Output<T> out(x.shape);
    combine<T>({Input<T>(x).data(), nullptr, nullptr, every_row.data(), x.shape[0], channels},
               factors, how.relu, out.data());
    return out.finish(x.dtype);
  });
}

}  // namespace isobatch::ops

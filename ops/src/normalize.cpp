#include "isobatch/ops/normalize.hpp"

#include <algorithm>
#include <array>
#include <cmath>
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
  const DType dtype = normalization.mask.dtype;
  if (dtype != DType::Bool) check.fail("mask must be bool, not ", name_of(dtype));
  check.shape("mask", normalization.mask, {x.shape[0]});
  if (normalization.weight) check.values("weight", *normalization.weight, {x.shape[1]});
  if (normalization.bias) check.values("bias", *normalization.bias, {x.shape[1]});
  if (!std::isgreaterequal(normalization.eps, 0)) {
    check.fail("eps must be at least 0, not ", normalization.eps);
  }
}

/// One channel's sums over the rows that count.
struct Channel {
  /// The mean is `offset` beyond the centre, which is its value in the working precision.
  double offset;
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
  /// `grad` may be null.
  Columns(const ArrayView& x, const T* grad, const Normalization& normalization)
      : x_(x),
        mask_(normalization.mask, DType::Bool),
        centre_(x.shape[1]),
        rows_{x_.data(),  nullptr,    static_cast<const std::uint8_t*>(mask_.bytes()),
              x.shape[0], x.shape[1], centre_.data()},
        count_(rows_.count - std::count(rows_.mask, rows_.mask + rows_.count, 0)),
        channels_(rows_.channels) {
    const std::int64_t width = rows_.channels;
    const auto first = sums();
    for (std::int64_t c = 0; c < width; ++c) centre_[c] = static_cast<T>(first[c] / divisor());
    rows_.y = grad;
    const auto second = sums();
    for (std::int64_t c = 0; c < width; ++c) {
      const double offset = second[c] / divisor();
      const double squares = std::max(second[width + c] - (offset * second[c]), 0.0);
      const double grad_sum = second[(2 * width) + c];
      channels_[c] = {offset,   centre_[c] + offset,
                      squares,  1 / std::sqrt((squares / divisor()) + normalization.eps),
                      grad_sum, second[(3 * width) + c] - (offset * grad_sum)};
    }
  }

  [[nodiscard]] double divisor(std::int64_t less = 0) const {
    return static_cast<double>(std::max<std::int64_t>(count_ - less, 1));
  }
  const Channel& operator[](std::int64_t c) const { return channels_[c]; }

  /// `factors(c)` gives the factors of `x - mean` and of the gradient, and a constant.
  template <typename Factors>
  void combine(const Factors& factors, T* out) const {
    const std::int64_t width = rows_.channels;
    const Scratch<T> table(3 * width);
    for (std::int64_t c = 0; c < width; ++c) {
      const auto [by_x, by_grad, constant] = factors(c);
      table[c] = static_cast<T>(by_x);
      table[width + c] = static_cast<T>(by_grad);
      table[(2 * width) + c] = static_cast<T>(constant - (channels_[c].offset * by_x));
    }
    for_each_range(rows_.count, width, [&](std::int64_t begin, std::int64_t end) {
      table_.combine(slice(begin, end), table.data(), table.data() + width,
                     table.data() + (2 * width), out + (begin * width));
    });
  }

 private:
  [[nodiscard]] MaskedRows<T> slice(std::int64_t begin, std::int64_t end) const {
    const std::int64_t at = begin * rows_.channels;
    return {rows_.x + at,       rows_.y != nullptr ? rows_.y + at : nullptr,
            rows_.mask + begin, end - begin,
            rows_.channels,     rows_.centre};
  }

  [[nodiscard]] std::vector<double> sums() const {
    const std::int64_t width = (rows_.y != nullptr ? 4 : 2) * rows_.channels;
    const std::int64_t blocks = divide_up(rows_.count, kBlockRows);
    const Scratch<T> partials(blocks * width);
    for_each_range(blocks, kBlockRows * rows_.channels, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t b = begin; b < end; ++b) {
        table_.sum(slice(b * kBlockRows, std::min((b + 1) * kBlockRows, rows_.count)),
                   partials.data() + (b * width));
      }
    });
    std::vector<double> totals(4 * rows_.channels);
    for (std::int64_t b = 0; b < blocks; ++b) {
      for (std::int64_t i = 0; i < width; ++i) totals[i] += partials[(b * width) + i];
    }
    return totals;
  }

  NormalizeKernels<T> table_ = kernels<NormalizeKernels<T>>();
  Input<T> x_;
  RawInput mask_;
  std::vector<T> centre_;
  MaskedRows<T> rows_;
  std::int64_t count_;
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
    const Columns<T> columns(x, nullptr, normalization);
    Output<T> out(x.shape);
    columns.combine(
        [&](std::int64_t c) {
          return std::array{weight[c] * columns[c].inverse_deviation, 0.0, bias[c]};
        },
        out.data());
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
  const Check check("normalize_backward");
  check_arguments(check, x, normalization);
  check.values("grad", grad, x.shape);
  const std::int64_t channels = x.shape[1];
  const auto weight = per_channel(normalization.weight, channels, 1);
  return with_precision(x.dtype, [&]<typename T>(T) {
    const Input<T> given(grad);
    const Columns<T> columns(x, given.data(), normalization);
    Output<T> grad_x(x.shape);
    Output<double> grad_weight({channels});
    Output<double> grad_bias({channels});
    const auto factors = [&](std::int64_t c) {
      const Channel& channel = columns[c];
      const double scale = weight[c] * channel.inverse_deviation;
      const double along = channel.grad_products * channel.inverse_deviation;
      grad_weight.data()[c] = along;
      grad_bias.data()[c] = channel.grad_sum;
      return std::array{-scale * along * channel.inverse_deviation / columns.divisor(), scale,
                        -scale * channel.grad_sum / columns.divisor()};
    };
    columns.combine(factors, grad_x.data());
    NormalizeGradients gradients{grad_x.finish(x.dtype), std::nullopt, std::nullopt};
    if (normalization.weight) gradients.weight = grad_weight.finish(normalization.weight->dtype);
    if (normalization.bias) gradients.bias = grad_bias.finish(normalization.bias->dtype);
    return gradients;
  });
}

}  // namespace isobatch::ops

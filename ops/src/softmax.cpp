#include "isobatch/ops/softmax.hpp"

#include <algorithm>

#include "kernels/softmax_kernels.hpp"
#include "rows.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

template <typename T>
class Softmax {
 public:
  Softmax(Partition& segments, std::int64_t channels)
      : table_(row_kernels<SoftmaxKernels<T>>(channels)),
        segments_(&segments),
        channels_(channels),
        first_(segments.is_ptr() ? segments.offsets()[0] : 0),
        end_(segments.is_ptr() ? segments.offsets()[segments.count()] : segments.rows()),
        of_segment_(segments.count() * channels) {}

  /// Writes the gradient, or the softmax if `grad` is null. Both ways give the same bits.
  void run(const T* x, const T* grad, T* out) {
    std::fill_n(out, first_ * channels_, 0);
    std::fill(out + (end_ * channels_), out + (segments_->rows() * channels_), 0);
    if (channels_ >= kLeastRunChannels && has_short_runs()) {
      const Runs runs = segments_->runs();
      for_each_segment_range(runs.offsets, runs.count, 2 * channels_, [&](auto begin, auto end) {
        table_.by_runs(x, channels_, slice(runs, begin, end), grad, out);
      });
      return;
    }
    forward(x, out);
    if (grad != nullptr) backward(grad, out);
  }

 private:
  // With fewer, the vectors are better filled with several rows.
  static constexpr std::int64_t kLeastRunChannels = 8;

  [[nodiscard]] bool has_short_runs() const {
    const std::int64_t* const offsets = segments_->offsets();
    const std::int64_t* const end = offsets + segments_->count() + 1;
    return std::adjacent_find(offsets, end, [](auto a, auto b) { return b - a > kPieceRows; }) ==
           end;
  }

  void forward(const T* x, T* out) {
    with_reduced(x, Reduction::Max, [&](const SegmentRows<T>& rows, std::int64_t at) {
      table_.exponentiate(rows, x + at, out + at);
    });
    with_reduced(out, Reduction::Sum, [&](const SegmentRows<T>& rows, std::int64_t at) {
      table_.divide(rows, out + at);
    });
  }

  // `values` holds the forward result first, and then the gradient.
  void backward(const T* grad, T* values) {
    const std::int64_t count = segments_->rows() * channels_;
    const Scratch<T> products(count);
    for_each_range(count, 1, [=, out = products.data()](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) out[i] = grad[i] * values[i];
    });
    with_reduced(products.data(), Reduction::Sum, [&](const SegmentRows<T>& rows, std::int64_t at) {
      table_.scale_by_excess(rows, grad + at, values + at);
    });
  }

  // Calls `body(rows, offset of their first value)` on all rows that are in a segment.
  template <typename Body>
  void with_reduced(const T* values, Reduction reduction, const Body& body) {
    reduce_rows<T>({values, channels_}, *segments_, reduction, of_segment_.data());
    const std::int64_t* const index = segments_->index() + first_;
    for_each_range(end_ - first_, 2 * (channels_ + 1), [&](std::int64_t begin, std::int64_t end) {
      body({end - begin, channels_, index + begin, of_segment_.data()},
           (first_ + begin) * channels_);
    });
  }

  SoftmaxKernels<T> table_;
  Partition* segments_;
  std::int64_t channels_;
  std::int64_t first_;
  std::int64_t end_;
  Scratch<T> of_segment_;
};

}  // namespace

Array segment_softmax(const ArrayView& x, const Segments& segments) {
  Partition partition = checked_segments(Check("softmax"), x, segments);
  return with_precision(x.dtype, [&]<typename T>(T) {
    Output<T> out(x.shape);
    Softmax<T>(partition, x.shape[1]).run(Input<T>(x).data(), nullptr, out.data());
    return out.finish(x.dtype);
  });
}

Array segment_softmax_backward(const ArrayView& grad, const ArrayView& x,
                               const Segments& segments) {
  const Check check("softmax_backward");
  Partition partition = checked_segments(check, x, segments);
  check.values("grad", grad, x.shape);
  return with_precision(x.dtype, [&]<typename T>(T) {
    Output<T> out(x.shape);
    Softmax<T>(partition, x.shape[1]).run(Input<T>(x).data(), Input<T>(grad).data(), out.data());
    return out.finish(x.dtype);
  });
}

}  // namespace isobatch::ops

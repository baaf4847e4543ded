// The rules that all ops share.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

#include "isobatch/ops/dense.hpp"
#include "isobatch/ops/neighbors.hpp"
#include "isobatch/ops/power_mean.hpp"
#include "isobatch/ops/quantile.hpp"
#include "isobatch/ops/spline.hpp"
#include "op_support.hpp"

namespace isobatch::testing {
namespace {

using namespace ops;

enum class Layout : std::uint8_t { RowMajor, ColumnMajor, Gapped, Reversed, Broadcast };

struct Form {
  DType values = DType::Float32;
  DType indices = DType::Int64;
  Layout layout = Layout::RowMajor;
  /// Values do not change along this axis, as `Layout::Broadcast` needs.
  std::size_t constant_axis = 3;
};

/// Makes the same arguments in any form, and owns their memory.
class Arguments {
 public:
  explicit Arguments(Form form) : form_(form) {}

  /// Multiples of 1/64 in [0.25, 2], which every dtype holds.
  ArrayView values(const Shape& shape) {
    Tensor tensor = uniform(random_, shape, 0.25, 2);
    for (double& value : tensor.values) value = std::round(value * 64) / 64;
    if (const std::size_t axis = form_.constant_axis; axis < shape.size()) {
      const std::int64_t step = volume(std::span(shape).subspan(axis + 1));
      for (std::int64_t i = 0; i < volume(shape); ++i) {
        if (i / step % shape[axis] > 0) tensor.values[i] = tensor.values[i - step];
      }
    }
    return laid_out(tensor.as(form_.values));
  }

  ArrayView indices(const Integers& given, const Shape& shape) {
    return laid_out(Tensor(shape, {given.begin(), given.end()}).as(form_.indices));
  }
  ArrayView indices(const Integers& given) { return indices(given, {std::ssize(given)}); }
  ArrayView indices_below(std::int64_t limit, const Shape& shape) {
    return indices(random_indices(random_, volume(shape), limit), shape);
  }
  ArrayView mask(std::int64_t count) {
    const Integers bits = random_indices(random_, count, 2);
    return laid_out(Tensor({count}, {bits.begin(), bits.end()}).as(DType::Bool));
  }

 private:
  [[nodiscard]] Shape strides_of(const Array& array) const {
    const std::size_t axes = array.shape.size();
    Shape strides(axes);
    std::int64_t step = form_.layout == Layout::Gapped ? 2 : 1;
    for (std::size_t i = 0; i < axes; ++i) {
      const std::size_t axis = form_.layout == Layout::ColumnMajor ? i : axes - 1 - i;
      if (form_.layout == Layout::Broadcast && is_floating(array.dtype) &&
          axis == form_.constant_axis) {
        continue;
      }
      strides[axis] = form_.layout == Layout::Reversed ? -step : step;
      step *= array.shape[axis] + (form_.layout == Layout::Gapped ? 1 : 0);
    }
    return strides;
  }

  ArrayView laid_out(const Array& array) {
    ArrayView view = array;
    view.strides = strides_of(array);
    const std::int64_t size = item_size(array.dtype);
    const auto offset_of = [&](std::int64_t i) {
      std::int64_t offset = 0;
      for (std::size_t axis = view.shape.size(); axis-- > 0; i /= view.shape[axis]) {
        offset += i % view.shape[axis] * view.strides[axis] * size;
      }
      return offset;
    };
    const std::int64_t count = volume(view.shape);
    const std::int64_t last = offset_of(count - 1);
    std::byte* const first =
        memory_.emplace_back(std::abs(last) + size).data() + std::max<std::int64_t>(-last, 0);
    for (std::int64_t i = 0; i < count; ++i) {
      std::memcpy(first + offset_of(i), array.data.get() + (i * size), size);
    }
    view.data = first;
    return view;
  }

  Form form_;
  std::mt19937_64 random_{0};
  std::deque<std::vector<std::byte>> memory_;
};

void append(Results& all, Results more) { std::ranges::move(more, std::back_inserter(all)); }

/// Every segment op's result and the gradient of `x`. `grad` is [segments, 2, channels].
Results run_segment_ops(const ArrayView& grad, const ArrayView& x, const Segments& segments,
                        const ArrayView& p) {
  ArrayView flat = grad;
  flat.shape.erase(flat.shape.begin() + 1);
  flat.strides.erase(flat.strides.begin() + 1);
  const Quantiles quantiles{{0.3, 0.5}, Interpolation::Linear};
  Results all =
      results(quantile(x, segments, quantiles), quantile_backward(grad, x, segments, quantiles),
              power_mean(x, segments, p), power_mean_backward(flat, x, segments, p).x,
              sort_pool(x, segments, 2), sort_pool_backward(grad, x, segments, 2),
              dense_batch(x, segments, 2, 1.5).values, dense_batch_backward(grad, x, segments, 2));
  for (const Reduction reduction : {Reduction::Sum, Reduction::Mean, Reduction::Max}) {
    all.push_back(segment_reduce(x, segments, reduction));
    all.push_back(segment_reduce_backward(flat, x, segments, reduction));
  }
  return all;
}

Results run_every_op(Form form) {
  // More values than one task copies or converts, and a task ends within a row.
  constexpr std::int64_t kRows = 3701;
  constexpr std::int64_t kEdgeCount = 90;
  Arguments in(form);
  const ArrayView x = in.values({kRows, 9});
  const ArrayView p = in.values({9});
  const ArrayView grad = in.values({30, 9});
  const auto segments = Segments::by_index(in.indices_below(30, {kRows}), 30);
  Results all = run_segment_ops(in.values({30, 2, 9}), x, segments, p);
  all.push_back(power_mean_backward(grad, x, segments, p).p);
  all.push_back(segment_reduce(x, Segments::by_ptr(in.indices({2, 2, 50, 60})), Reduction::Min));

  const Edges edges{in.indices_below(40, {kEdgeCount}), in.indices_below(30, {kEdgeCount}), 30};
  const ArrayView nodes = in.values({40, 9});
  const ArrayView weight = in.values({kEdgeCount});
  auto gathered = gather_reduce_backward(grad, nodes, edges, weight, Reduction::Mean);
  append(all, results(gather_reduce(nodes, edges, weight, Reduction::Mean), std::move(gathered.x),
                      std::move(gathered.weight)));

  const Spline spline{in.indices({3, 4}), in.mask(2), 1};
  const ArrayView pseudo = in.values({kEdgeCount, 2});
  const SplineFilter filter{in.values({12, 9, 9}), in.values({kEdgeCount, 4}),
                            in.indices_below(12, {kEdgeCount, 4})};
  auto basis = spline_basis(pseudo, spline);
  auto convolved = spline_conv_backward(grad, nodes, edges, filter, Reduction::Mean);
  append(all, results(std::move(basis.basis), std::move(basis.weight_index),
                      spline_basis_backward(filter.basis, pseudo, spline),
                      spline_weighting(in.values({kEdgeCount, 9}), filter),
                      spline_conv(nodes, edges, filter, Reduction::Mean), std::move(convolved.x),
                      std::move(convolved.weight), std::move(convolved.basis)));

  Integers batch(40);
  std::fill(batch.begin() + 25, batch.end(), 1);
  const Points points{nodes, in.indices(batch), in.mask(40)};
  all.push_back(neighbors(points, points, {3}));
  all.push_back(neighbors(points, {grad}, {.k = 3, .cosine = true}));
  return all;
}

void expect_same(const Results& found, const Results& expected) {
  for (std::size_t i = 0; i < found.size(); ++i) {
    EXPECT_TRUE(same_bits(found[i], expected[i])) << "result " << i;
  }
}

TEST(EveryOp, TakesAnyStrides) {
  for (const DType dtype : {DType::Float16, DType::Float32, DType::Float64}) {
    const Results expected = run_every_op({dtype});
    for (const Layout layout : {Layout::ColumnMajor, Layout::Gapped, Layout::Reversed}) {
      SCOPED_TRACE(message(name_of(dtype), ", layout ", static_cast<int>(layout)));
      expect_same(run_every_op({.values = dtype, .layout = layout}), expected);
    }
  }
}

TEST(EveryOp, TakesBroadcastValues) {
  for (const std::size_t axis : {0, 1, 2}) {
    SCOPED_TRACE(axis);
    expect_same(run_every_op({.layout = Layout::Broadcast, .constant_axis = axis}),
                run_every_op({.constant_axis = axis}));
  }
}

TEST(EveryOp, TakesInt32Indices) {
  for (const Layout layout : {Layout::RowMajor, Layout::Reversed}) {
    expect_same(run_every_op({.indices = DType::Int32, .layout = layout}), run_every_op({}));
  }
}

TEST(EveryOp, Computes16BitValuesInFloat32AndRoundsOnce) {
  on_every_isa([] {
    for (const DType dtype : {DType::Float16, DType::BFloat16}) {
      SCOPED_TRACE(name_of(dtype));
      Results expected = run_every_op({});
      for (Array& array : expected) {
        if (is_floating(array.dtype)) array = Tensor(array).as(dtype);
      }
      expect_same(run_every_op({dtype}), expected);
    }
  });
}

void check_after_other_rows(std::mt19937_64& random, const Grouping& own, const Grouping& other,
                            std::int64_t channels) {
  SCOPED_TRACE(message(own.name, ", ", channels, " wide, after ", other.rows(), " rows"));
  Grouping both = other;
  for (const std::int64_t segment : own.index) both.index.push_back(other.count + segment);
  for (std::size_t s = 1; s < own.ptr.size(); ++s) both.ptr.push_back(other.rows() + own.ptr[s]);
  both.count += own.count;
  const Tensor x = uniform(random, {own.rows(), channels}, 0, 2);
  const Tensor grad = uniform(random, {own.count, 2, channels});
  const Tensor all_x = stacked(uniform(random, {other.rows(), channels}, -1e6, 1e6), x);
  const Tensor all_grad = stacked(uniform(random, {other.count, 2, channels}), grad);
  const Tensor p = uniform(random, {channels}, 1, 3);
  on_every_isa([&] {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      const Results alone =
          run_segment_ops(grad.as(dtype), x.as(dtype), own.segments(), p.as(dtype));
      const Results found =
          run_segment_ops(all_grad.as(dtype), all_x.as(dtype), both.segments(), p.as(dtype));
      for (std::size_t i = 0; i < alone.size(); ++i) {
        EXPECT_TRUE(ends_with(found[i], alone[i])) << "result " << i << ", " << name_of(dtype);
      }
    }
  });
}

TEST(SegmentOps, GiveASegmentTheSameBitsAfterOtherRows) {
  std::mt19937_64 random(1);
  const auto own = groupings(random, {2, 0, 7, 70, 1100, 1});
  const auto few = groupings(random, {3});
  const auto many = groupings(random, random_indices(random, 500, 9));
  for (const std::int64_t channels : {1, 4, 9}) {
    for (const int form : {0, 1, 2, 3}) {
      check_after_other_rows(random, own[form], few[form], channels);
      // The rows before also change the order of the whole, and with it the algorithm.
      check_after_other_rows(random, own[form], many[form < 3 ? 2 - form : form], channels);
    }
  }
}

}  // namespace
}  // namespace isobatch::testing

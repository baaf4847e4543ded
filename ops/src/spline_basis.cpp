#include <vector>

#include "operands.hpp"
#include "spline_support.hpp"
#include "tasks.hpp"

namespace isobatch::ops {
namespace {

Input<std::int64_t> integers(const Check& check, std::string_view name, const ArrayView& array,
                             std::int64_t count) {
  if (array.dtype > DType::UInt8) {
    check.fail(name, " must hold bool, uint8 or signed integers, not ", name_of(array.dtype));
  }
  check.shape(name, array, {count});
  return Input<std::int64_t>(array);
}

SplineGrid checked(const Check& check, const ArrayView& pseudo, const Spline& spline) {
  check.values("pseudo", pseudo, {kAny, kAny});
  SplineGrid grid = spline_grid(check, spline, pseudo.shape[1]);
  check.fits({pseudo.shape[0], grid.basis_size}, DType::Int64);
  return grid;
}

// Sums `grad` against one factor for each axis, the last axis first. `work` holds a basis.
template <typename T, int Degree>
T derivative_along(std::int64_t wanted, const std::vector<Support<T, Degree>>& supports,
                   const T* grad, std::int64_t size, T* work) {
  for (std::int64_t d = std::ssize(supports) - 1; d >= 0; --d, grad = work) {
    const auto factors = d == wanted ? supports[d].slopes() : supports[d].values();
    size /= Degree + 1;
    for (std::int64_t s = 0; s < size; ++s) {
      T total = 0;
      for (int i = 0; i <= Degree; ++i) total += grad[(i * size) + s] * factors[i];
      work[s] = total;
    }
  }
  return work[0] * supports[wanted].scale;
}

template <typename Body>
auto with_precision_and_degree(DType dtype, std::int64_t degree, const Body& body) {
  return with_precision(dtype, [&]<typename T>(T) {
    if (degree == 1) return body.template operator()<T, 1>();
    return degree == 2 ? body.template operator()<T, 2>() : body.template operator()<T, 3>();
  });
}

}  // namespace

SplineGrid spline_grid(const Check& check, const Spline& spline, std::int64_t coordinates) {
  const std::int64_t degree = spline.degree;
  if (degree < 1 || degree > 3) check.fail("degree must be 1, 2 or 3, not ", degree);
  const auto sizes = integers(check, "kernel_size", spline.kernel_size, coordinates);
  const auto open = integers(check, "is_open_spline", spline.is_open, coordinates);
  SplineGrid grid;
  std::int64_t stride = 1;
  for (std::int64_t d = 0; d < coordinates; ++d) {
    const bool is_open = open[d] != 0;
    check.at_least("kernel_size", sizes[d], 1);
    if (is_open && sizes[d] <= degree) {
      check.fail("an open spline of degree ", degree, " needs a kernel_size above that, not ",
                 sizes[d]);
    }
    grid.axes.push_back({sizes[d], stride, is_open ? sizes[d] - degree : sizes[d], is_open});
    if (__builtin_mul_overflow(stride, sizes[d], &stride) || stride > (std::int64_t{1} << 40)) {
      check.fail("kernel_size gives more than 2^40 control points");
    }
    grid.basis_size *= degree + 1;
    if (grid.basis_size > kMaxBasisSize) {
      check.fail(coordinates, " coordinates of degree ", degree,
                 " give an edge more than 2^20 basis functions");
    }
  }
  return grid;
}

SplineBasis spline_basis(const ArrayView& pseudo, const Spline& spline) {
  const SplineGrid grid = checked(Check("spline_basis"), pseudo, spline);
  const std::int64_t size = grid.basis_size;
  return with_precision_and_degree(pseudo.dtype, spline.degree, [&]<typename T, int Degree> {
    const Input<T> input(pseudo);
    Output<T> basis({pseudo.shape[0], size});
    Output<std::int64_t> index({pseudo.shape[0], size});
    for_each_range(pseudo.shape[0], kRowCost * size, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t e = begin; e < end; ++e) {
        basis_of_edge<T, Degree>(input.data() + (e * pseudo.shape[1]), grid.axes,
                                 basis.data() + (e * size), index.data() + (e * size));
      }
    });
    return SplineBasis{basis.finish(pseudo.dtype), index.finish()};
  });
}

Array spline_basis_backward(const ArrayView& grad, const ArrayView& pseudo, const Spline& spline) {
  const Check check("spline_basis_backward");
  const SplineGrid grid = checked(check, pseudo, spline);
  const std::int64_t size = grid.basis_size;
  const std::int64_t dimensions = pseudo.shape[1];
  check.values("grad", grad, {pseudo.shape[0], size});
  return with_precision_and_degree(pseudo.dtype, spline.degree, [&]<typename T, int Degree> {
    const Input<T> input(pseudo);
    const Input<T> given(grad);
    Output<T> out(pseudo.shape);
    for_each_range(pseudo.shape[0], kRowCost * size, [&](std::int64_t begin, std::int64_t end) {
      std::vector<Support<T, Degree>> supports;
      const Scratch<T> work(size);
      for (std::int64_t e = begin; e < end; ++e) {
        supports.clear();
        for (std::int64_t d = 0; d < dimensions; ++d) {
          supports.emplace_back(input[(e * dimensions) + d], grid.axes[d]);
        }
        for (std::int64_t d = 0; d < dimensions; ++d) {
          out.data()[(e * dimensions) + d] =
              derivative_along(d, supports, &given[e * size], size, work.data());
        }
      }
    });
    return out.finish(pseudo.dtype);
  });
}

}  // namespace isobatch::ops

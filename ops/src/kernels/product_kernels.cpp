#include "product_kernels.hpp"

#include "eigen.hpp"

namespace isobatch::ops {
namespace ISOBATCH_ISA {
namespace {

template <typename T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
template <typename T>
using Operand = Eigen::Map<const Matrix<T>>;

template <typename T>
void multiply(const T* a, const T* b, bool transposed, std::int64_t rows, std::int64_t depth,
              std::int64_t columns, T* out) {
  Eigen::Map<Matrix<T>> result(out, rows, columns);
  if (transposed) {
    result.noalias() = Operand<T>(a, rows, depth) * Operand<T>(b, columns, depth).transpose();
  } else {
    result.noalias() = Operand<T>(a, rows, depth) * Operand<T>(b, depth, columns);
  }
}

template <typename T>
void add_transposed_product(const T* a, const T* b, std::int64_t rows, std::int64_t depth,
                            std::int64_t columns, T* out) {
  Eigen::Map<Matrix<T>>(out, rows, columns).noalias() +=
      Operand<T>(a, depth, rows).transpose() * Operand<T>(b, depth, columns);
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <typename T>
template <Isa>
ProductKernels<T> ProductKernels<T>::compiled_for() {
  return {ISOBATCH_ISA::multiply<T>, ISOBATCH_ISA::add_transposed_product<T>};
}

template ProductKernels<float> ProductKernels<float>::compiled_for<kIsa>();
template ProductKernels<double> ProductKernels<double>::compiled_for<kIsa>();

}  // namespace isobatch::ops

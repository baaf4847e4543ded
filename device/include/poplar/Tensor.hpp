#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "poplar/ArrayRef.hpp"
#include "poplar/Interval.hpp"
#include "poplar/Type.hpp"

namespace poplar {
namespace detail {
struct View;
}  // namespace detail

/// A view of elements of a graph's variables. No member copies or changes an element, and a view's
/// cost does not grow with its size. Ends are exclusive. A bad argument throws `index_error`.
class Tensor {
 public:
  /// No tensor: only `valid` may be called.
  Tensor() = default;
  explicit Tensor(std::shared_ptr<const detail::View> of) : view_(std::move(of)) {}

  bool valid() const { return view_ != nullptr; }
  Type elementType() const;
  std::vector<std::size_t> shape() const;
  /// For example "[2, 3]".
  std::string shapeToString() const;
  std::size_t dim(unsigned i) const;
  unsigned rank() const;
  std::size_t numElements() const;

  /// Whether the elements are consecutive ones of one variable.
  bool isContiguous() const;
  bool containsAliases() const;
  bool containsConstant() const;
  /// Whether it has neither aliases nor constants.
  bool isParallelWriteable() const;
  bool intersectsWith(const Tensor& other) const;

  Tensor operator[](std::size_t i) const;
  Tensor slice(std::size_t begin, std::size_t end, unsigned dimension = 0) const;
  Tensor slice(const Interval& region, unsigned dimension = 0) const;
  /// One begin and end for each of the leading dimensions.
  Tensor slice(ArrayRef<std::size_t> begin, ArrayRef<std::size_t> end) const;
  Tensor flatten() const;
  Tensor reshape(ArrayRef<std::size_t> shape) const;
  /// Of a matrix.
  Tensor transpose() const;
  /// Dimension i of the result is dimension `permutation[i]`.
  Tensor dimShuffle(ArrayRef<unsigned> permutation) const;
  /// Moves one dimension, and keeps the order of the others.
  Tensor dimRoll(unsigned dimension, unsigned position = 0) const;
  /// Inserts a dimension of size 1 before each of these dimensions; `rank()` means at the end.
  Tensor expand(ArrayRef<std::size_t> indices) const;
  Tensor squeeze(ArrayRef<std::size_t> indices) const;
  /// The tensor `n` times over, joined along `dimension`.
  Tensor broadcast(unsigned n, unsigned dimension) const;
  /// Element (i, j, ...) is element `offset + i * strides[0] + j * strides[1] + ...` of the
  /// flattened tensor. An extension to Poplar.
  Tensor strided(ArrayRef<std::size_t> shape, ArrayRef<std::size_t> strides,
                 std::size_t offset = 0) const;
  /// The same bits as another type of the same size, other than `BOOL`.
  Tensor reinterpret(const Type& type) const;

  const detail::View& view() const;

 private:
  std::shared_ptr<const detail::View> view_;
};

Tensor concat(ArrayRef<Tensor> tensors, unsigned dimension = 0);
Tensor concat(const Tensor& first, const Tensor& second, unsigned dimension = 0);

}  // namespace poplar

#include "poplar/Tensor.hpp"

#include <algorithm>
#include <numeric>

#include "values.hpp"
#include "view.hpp"

namespace poplar {
namespace {

using detail::Axis;
using detail::fail;
using detail::View;

Tensor tensor_of(View view) { return Tensor(std::make_shared<const View>(std::move(view))); }

void check_dimension(const Tensor& tensor, std::string_view call, std::size_t dimension) {
  if (dimension >= tensor.rank()) {
    fail<index_error>(call, ": a tensor of shape ", tensor.shapeToString(), " has no dimension ",
                      dimension);
  }
}

void narrow(View& view, std::size_t begin, std::size_t end, std::size_t dimension) {
  Axis& axis = view.axes[dimension];
  if (begin > end || end > axis.size) {
    fail<index_error>("slice: [", begin, ", ", end, ") is not within dimension ", dimension,
                      " of the shape ", detail::shape_text(view.shape()));
  }
  view.offset += begin * axis.stride;
  axis.size = end - begin;
}

std::vector<std::size_t> descending(ArrayRef<std::size_t> indices) {
  std::vector<std::size_t> sorted(indices.begin(), indices.end());
  std::ranges::sort(sorted, std::greater{});
  return sorted;
}

}  // namespace

const View& Tensor::view() const {
  if (!view_)
    fail<poplar_error>("a default-constructed Tensor is used: it has no elements or type");
  return *view_;
}

Type Tensor::elementType() const { return view().type; }
std::vector<std::size_t> Tensor::shape() const { return view().shape(); }
std::string Tensor::shapeToString() const { return detail::shape_text(shape()); }
unsigned Tensor::rank() const { return view().axes.size(); }
std::size_t Tensor::numElements() const { return view().size(); }

std::size_t Tensor::dim(unsigned i) const {
  check_dimension(*this, "dim", i);
  return view_->axes[i].size;
}

bool Tensor::isContiguous() const { return is_contiguous(blocks_of(view())); }
bool Tensor::containsAliases() const { return has_aliases(blocks_of(view())); }

bool Tensor::containsConstant() const {
  detail::Blocks blocks;
  return append_blocks(view(), blocks);
}

bool Tensor::isParallelWriteable() const {
  detail::Blocks blocks;
  return !append_blocks(view(), blocks) && !has_aliases(blocks);
}

bool Tensor::intersectsWith(const Tensor& other) const {
  if (view().graph != other.view().graph) return false;
  detail::ElementSet own;
  for (const detail::Block& block : blocks_of(view())) own.insert(block);
  return std::ranges::any_of(blocks_of(other.view()),
                             [&](const detail::Block& block) { return own.intersects(block); });
}

Tensor Tensor::operator[](std::size_t i) const {
  if (rank() == 0 || i >= dim(0)) {
    fail<index_error>("the index ", i, " is not within the shape ", shapeToString());
  }
  View result = view();
  result.offset += i * result.axes.front().stride;
  result.axes.erase(result.axes.begin());
  return tensor_of(std::move(result));
}

Tensor Tensor::slice(std::size_t begin, std::size_t end, unsigned dimension) const {
  check_dimension(*this, "slice", dimension);
  View result = view();
  narrow(result, begin, end, dimension);
  return tensor_of(std::move(result));
}

Tensor Tensor::slice(const Interval& region, unsigned dimension) const {
  return slice(region.begin(), region.end(), dimension);
}

Tensor Tensor::slice(ArrayRef<std::size_t> begin, ArrayRef<std::size_t> end) const {
  if (begin.size() != end.size() || begin.size() > rank()) {
    fail<index_error>("slice: ", begin.size(), " begins and ", end.size(),
                      " ends do not suit the shape ", shapeToString());
  }
  View result = view();
  for (std::size_t d = 0; d < begin.size(); ++d) narrow(result, begin[d], end[d], d);
  return tensor_of(std::move(result));
}

Tensor Tensor::flatten() const { return rank() == 1 ? *this : reshape({numElements()}); }

Tensor Tensor::reshape(ArrayRef<std::size_t> shape) const {
  if (detail::checked_volume(shape) != numElements()) {
    fail<index_error>("reshape: the shapes ", shapeToString(), " and ", detail::shape_text(shape),
                      " have different numbers of elements");
  }
  return tensor_of(reshaped(view(), shape));
}

Tensor Tensor::transpose() const {
  if (rank() != 2)
    fail<index_error>("transpose: the shape ", shapeToString(), " is not a matrix's");
  return dimShuffle({1, 0});
}

Tensor Tensor::dimShuffle(ArrayRef<unsigned> permutation) const {
  std::vector<unsigned> dimensions(rank());
  std::iota(dimensions.begin(), dimensions.end(), 0);
  if (!std::ranges::is_permutation(permutation, dimensions)) {
    const std::vector<std::size_t> given(permutation.begin(), permutation.end());
    fail<index_error>("dimShuffle: ", detail::shape_text(given), " is not a permutation of ",
                      rank(), " dimensions");
  }
  View result = view();
  for (unsigned d = 0; d < rank(); ++d) result.axes[d] = view_->axes[permutation[d]];
  return tensor_of(std::move(result));
}

Tensor Tensor::dimRoll(unsigned dimension, unsigned position) const {
  check_dimension(*this, "dimRoll", std::max(dimension, position));
  View result = view();
  result.axes.erase(result.axes.begin() + dimension);
  result.axes.insert(result.axes.begin() + position, view_->axes[dimension]);
  return tensor_of(std::move(result));
}

Tensor Tensor::expand(ArrayRef<std::size_t> indices) const {
  View result = view();
  for (const std::size_t index : descending(indices)) {
    if (index != rank()) check_dimension(*this, "expand", index);
    result.axes.insert(result.axes.begin() + index, {1, 0});
  }
  return tensor_of(std::move(result));
}

Tensor Tensor::squeeze(ArrayRef<std::size_t> indices) const {
  View result = view();
  std::size_t last = rank();
  for (const std::size_t index : descending(indices)) {
    check_dimension(*this, "squeeze", index);
    if (dim(index) != 1 || index == last) {
      fail<index_error>("squeeze: dimension ", index, " of the shape ", shapeToString(),
                        index == last ? " is given twice" : " does not have the size 1");
    }
    result.axes.erase(result.axes.begin() + index);
    last = index;
  }
  return tensor_of(std::move(result));
}

Tensor Tensor::broadcast(unsigned n, unsigned dimension) const {
  check_dimension(*this, "broadcast", dimension);
  std::vector<std::size_t> extents = shape();
  extents[dimension] *= n;
  static_cast<void>(detail::checked_volume(extents));
  View repeated = view();
  repeated.axes.insert(repeated.axes.begin() + dimension, {n, 0});
  return tensor_of(reshaped(repeated, extents));
}

Tensor Tensor::strided(ArrayRef<std::size_t> shape, ArrayRef<std::size_t> strides,
                       std::size_t offset) const {
  if (shape.size() != strides.size()) {
    fail<index_error>("strided: ", shape.size(), " dimensions are given ", strides.size(),
                      " strides");
  }
  const std::vector<std::size_t> extents(shape.begin(), shape.end());
  const bool is_empty = detail::checked_volume(extents) == 0;
  const std::size_t size = numElements();
  View result = flatten().view();
  const std::size_t step = result.axes[0].stride;
  result.axes.clear();
  std::size_t last = offset;
  for (std::size_t d = 0; d < extents.size(); ++d) {
    // Both factors have 32 bits, so nothing overflows.
    const std::size_t stride = is_empty || extents[d] == 1 ? 0 : std::min(strides[d], size);
    last = std::min(last, size) + (stride * (extents[d] - 1));
    result.axes.push_back({extents[d], stride * step});
  }
  if (is_empty) return tensor_of(std::move(result));
  if (last >= size) {
    fail<index_error>("strided: the view of shape ", detail::shape_text(extents),
                      " reaches beyond the tensor's ", size, " elements");
  }
  result.offset += offset * step;
  return tensor_of(std::move(result));
}

Tensor Tensor::reinterpret(const Type& type) const {
  if (type == elementType()) return *this;
  if (detail::size_of(type) != detail::size_of(elementType()) || type == BOOL) {
    fail<type_error>("reinterpret: ", elementType(), " cannot be read as ", type);
  }
  View result = view();
  result.type = type;
  return tensor_of(std::move(result));
}

Tensor concat(ArrayRef<Tensor> tensors, unsigned dimension) {
  if (tensors.empty()) fail<index_error>("concat: there are no tensors");
  const Tensor& first = tensors[0];
  check_dimension(first, "concat", dimension);
  std::vector<const View*> parts;
  for (const Tensor& tensor : tensors) {
    const View& part = tensor.view();
    if (part.graph != first.view().graph) {
      fail<graph_connection_error>("concat: the tensors belong to different graphs");
    }
    if (part.type != first.elementType()) {
      fail<type_error>("concat: the types ", first.elementType(), " and ", part.type, " differ");
    }
    bool agrees = tensor.rank() == first.rank();
    for (unsigned d = 0; agrees && d < first.rank(); ++d) {
      agrees = d == dimension || tensor.dim(d) == first.dim(d);
    }
    if (!agrees) {
      fail<index_error>("concat: the shapes ", first.shapeToString(), " and ",
                        tensor.shapeToString(), " differ outside dimension ", dimension);
    }
    parts.push_back(&part);
  }
  return tensor_of(detail::joined(parts, dimension));
}

Tensor concat(const Tensor& first, const Tensor& second, unsigned dimension) {
  return concat({first, second}, dimension);
}

}  // namespace poplar

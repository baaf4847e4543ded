#include "library.hpp"

#include <cstring>

#include "cycles.hpp"
#include "popops/Cast.hpp"

namespace isobatch::tiles {

// `benchmarks/calibrate.py` fitted these to Graphcore's measurements on a Bow IPU, from
// graphcore/Gradient-Pytorch-Geometric (MIT licence).
const Work kGatherRates{783.9, 3077, 16.6, 0.826, 2.001, 1.692};
const Work kScatterRates{921.9, 0, 0.593, 4.26, 0, 17.64};

void Check::type(std::string_view name, Type type, poplar::ArrayRef<Type> allowed) const {
  if (std::ranges::find(allowed, type) != allowed.end()) return;
  std::string names;
  for (const Type& each : allowed) names += (names.empty() ? "" : " or ") + each.toString();
  fail(name, " must be ", names, ", not ", type);
}

void Check::number_type(std::string_view name, Type type) const {
  std::vector<Type> allowed;
  for_each_number_type([&]<typename T>(T) { allowed.push_back(kTypeOf<T>); });
  this->type(name, type, allowed);
}

void Check::shape(std::string_view name, const Tensor& tensor,
                  poplar::ArrayRef<std::size_t> expected) const {
  if (!tensor.valid()) fail(name, " is missing");
  const auto matches = [](std::size_t got, std::size_t want) {
    return want == kAny || got == want;
  };
  if (std::ranges::equal(tensor.shape(), expected, matches)) return;
  std::string text;
  for (const std::size_t extent : expected) {
    text += (text.empty() ? "" : ", ") + (extent == kAny ? "*" : std::to_string(extent));
  }
  fail(name, " must have the shape [", text, "], not ", tensor.shapeToString());
}

void Check::values(std::string_view name, const Tensor& tensor,
                   poplar::ArrayRef<std::size_t> expected) const {
  shape(name, tensor, expected);
  type(name, tensor.elementType(), {poplar::FLOAT, poplar::HALF});
}

void Check::writable(std::string_view name, const Tensor& tensor) const {
  if (!tensor.isParallelWriteable())
    fail(name, " is written, so it cannot have constants or aliases");
}

Tensor as_bits(const Tensor& tensor) {
  switch (poplar::detail::size_of(tensor.elementType())) {
    case 1: return tensor.reinterpret(poplar::UNSIGNED_CHAR);
    case 2: return tensor.reinterpret(poplar::UNSIGNED_SHORT);
    case 4: return tensor.reinterpret(poplar::UNSIGNED_INT);
    default: return tensor.reinterpret(poplar::UNSIGNED_LONGLONG);
  }
}

std::uint64_t bits_of(poplar::detail::HostValues value, Type type) {
  static_assert(std::endian::native == std::endian::little);
  const poplar::detail::Bytes bytes = convert(value, type.code(), "the tensor to fill");
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes.data(), bytes.size());
  return bits;
}

Tensor converted(Graph& graph, const Tensor& tensor, Type type, Sequence& prog,
                 const DebugContext& name) {
  return tensor.elementType() == type ? tensor : popops::cast(graph, tensor, type, prog, name);
}

}  // namespace isobatch::tiles

void popops::addCodelets(poplar::Graph& graph) {
  using namespace isobatch::tiles;
  for (const auto add :
       {describe_elementwise, describe_reduce, describe_gather, describe_scatter}) {
    graph.addCodelets(add);
  }
}

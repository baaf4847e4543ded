#include "../api/options.hpp"
#include "indexing.hpp"
#include "popops/Cast.hpp"
#include "popops/DynamicSlice.hpp"

namespace popops {
namespace {

using namespace isobatch::tiles;
using poplar::OptionFlags;
using Sizes = std::vector<std::size_t>;

/// One set of options is commonly given to all of these functions.
poplar::detail::Options read_options(const OptionFlags& options) {
  return {options,
          "popops' slicing",
          {"availableMemoryProportion", "paddingIndexUsed", "remapOutOfBoundIndices",
           "usedForSlice", "usedForUpdate", "validateIndices"}};
}

unsigned sliced_dimension(const Check& check, const Sizes& shape, const Sizes& dims,
                          const Sizes& sizes) {
  if (dims.size() != 1 || sizes != Sizes{1}) {
    check.fail("only slices of size 1 along one dimension are supported, not dims ",
               poplar::detail::shape_text(dims), " with sizes ", poplar::detail::shape_text(sizes));
  }
  if (dims[0] >= shape.size()) {
    check.fail<poplar::graph_connection_error>("the shape ", poplar::detail::shape_text(shape),
                                               " has no dimension ", dims[0]);
  }
  return dims[0];
}

/// A slicing function's arguments, as the rows of a matrix.
struct Slicing {
  Slicing(std::string_view function, const Tensor& t, const Tensor& offsets, const Sizes& dims,
          const Sizes& sizes, const SlicePlan& plan, const OptionFlags& options)
      : check(function), slices_shape(t.shape()) {
    const unsigned d = sliced_dimension(check, slices_shape, dims, sizes);
    check.shape("offsets", offsets, {Check::kAny, 1});
    check.type("offsets", offsets.elementType(), {poplar::UNSIGNED_INT});
    slices_shape[d] = 1;
    std::size_t columns = 1;
    for (const std::size_t extent : slices_shape) columns *= extent;
    slices_shape.insert(slices_shape.begin(), offsets.dim(0));
    table = t.dimRoll(d).reshape({t.dim(d), columns});
    indices = offsets.flatten();
    const poplar::detail::Options given = read_options(options);
    rules = {given.flag("paddingIndexUsed"), static_cast<unsigned>(t.dim(d)),
             given.flag("validateIndices"), given.flag("remapOutOfBoundIndices")};
    proportion = given.proportion("availableMemoryProportion", plan.availableMemoryProportion());
  }

  void update(Graph& graph, const Tensor& slices, Combine combine, const Tensor& scale,
              Sequence& prog, const DebugContext& name) const {
    check.type("t", table.elementType(),
               {poplar::FLOAT, poplar::HALF, poplar::INT, poplar::UNSIGNED_INT});
    check.type("slices, like t,", slices.elementType(), {table.elementType()});
    check.shape("slices", slices, slices_shape);
    check.writable("t", table);
    scatter_rows(graph, table, slices.reshape({indices.dim(0), table.dim(1)}), indices,
                 {combine, true, scale, rules, proportion}, prog, name);
  }

  Check check;
  Sizes slices_shape;
  Tensor table;
  Tensor indices;
  IndexRules rules;
  double proportion;
};

}  // namespace

SlicePlan embedding::plan(const Graph&, const Type&, std::size_t, std::size_t, const Sizes&,
                          const OptionFlags& options) {
  return SlicePlan(
      read_options(options).proportion("availableMemoryProportion", kMemoryProportion));
}

Tensor createSliceableTensor(Graph& graph, const Type& type, const Sizes& shape, const Sizes& dims,
                             const Sizes& sizes, const SlicePlan&, const OptionFlags& options,
                             const DebugContext& debugContext) {
  static_cast<void>(read_options(options));
  const unsigned d = sliced_dimension(Check("popops::createSliceableTensor"), shape, dims, sizes);
  // Each slice's elements lie together.
  Sizes stored = shape;
  std::rotate(stored.begin(), stored.begin() + d, stored.begin() + d + 1);
  return spread(graph, type, stored, debugContext).dimRoll(0, d);
}

Tensor createIndicesTensor(Graph& graph, const Sizes& dims, std::size_t numIndices,
                           const SlicePlan&, const OptionFlags& options,
                           const DebugContext& debugContext) {
  static_cast<void>(read_options(options));
  return spread(graph, poplar::UNSIGNED_INT, {numIndices, dims.size()}, debugContext);
}

Tensor multiSlice(Graph& graph, const Tensor& t, const Tensor& offsets, const Sizes& dims,
                  const Sizes& sizes, Sequence& prog, const SlicePlan& plan,
                  const OptionFlags& options, const DebugContext& debugContext) {
  const Slicing slicing("popops::multiSlice", t, offsets, dims, sizes, plan, options);
  return gather_rows(graph, slicing.table, slicing.indices, slicing.rules, 0, slicing.proportion,
                     prog, {debugContext, "multiSlice"})
      .reshape(slicing.slices_shape);
}

void multiUpdate(Graph& graph, const Tensor& t, const Tensor& slices, const Tensor& offsets,
                 const Sizes& dims, const Sizes& sizes, Sequence& prog, const SlicePlan& plan,
                 const OptionFlags& options, const DebugContext& debugContext) {
  Slicing("popops::multiUpdate", t, offsets, dims, sizes, plan, options)
      .update(graph, slices, Combine::Assign, {}, prog, {debugContext, "multiUpdate"});
}

void multiUpdateAdd(Graph& graph, const Tensor& t, const Tensor& slices, const Tensor& offsets,
                    const Tensor& scale, const Sizes& dims, const Sizes& sizes, Sequence& prog,
                    const SlicePlan& plan, const OptionFlags& options,
                    const DebugContext& debugContext) {
  const Slicing slicing("popops::multiUpdateAdd", t, offsets, dims, sizes, plan, options);
  const DebugContext name(debugContext, "multiUpdateAdd");
  const Type total = wide(t.elementType());
  slicing.check.shape("scale", scale, {});
  if (scale.elementType() != total)
    slicing.check.type("scale", scale.elementType(), {t.elementType()});
  // The scale is read in the step that writes the table, so it must not lie in there.
  const bool is_ready = scale.elementType() == total && !scale.intersectsWith(t);
  slicing.update(graph, slices, Combine::Add,
                 is_ready ? scale : cast(graph, scale, total, prog, name), prog, name);
}

void multiUpdateMax(Graph& graph, const Tensor& t, const Tensor& slices, const Tensor& offsets,
                    const Sizes& dims, const Sizes& sizes, Sequence& prog, const SlicePlan& plan,
                    const OptionFlags& options, const DebugContext& debugContext) {
  Slicing("popops::multiUpdateMax", t, offsets, dims, sizes, plan, options)
      .update(graph, slices, Combine::Max, {}, prog, {debugContext, "multiUpdateMax"});
}

}  // namespace popops

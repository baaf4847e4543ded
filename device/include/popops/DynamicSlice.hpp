#pragma once

#include <vector>

#include "popops/codelets.hpp"

// Slices are one element thick along one dimension: `dims` is {d} and `sizes` {1}. For n lookups,
// `offsets` is `UNSIGNED_INT` [n, 1], and `slices` is [n] and then the shape of `t` with 1 at d.
//
// An offset that is out of range is skipped, and its slice is undefined. The options, all "false"
// by default, change that: `remapOutOfBoundIndices` uses offset 0 instead; `paddingIndexUsed` makes
// the offset just past the end read zeros; `validateIndices` makes any other one fail the run.
namespace popops {

/// How much of a tile an op may take. Each op splits its own shapes within that.
class SlicePlan {
 public:
  SlicePlan() = default;
  explicit SlicePlan(double proportion) : proportion_(proportion) {}

  double availableMemoryProportion() const { return proportion_; }

 private:
  double proportion_ = 0.4;
};

namespace embedding {

/// The options are `availableMemoryProportion`, and `usedForSlice` and `usedForUpdate`, which have
/// no effect.
SlicePlan plan(const poplar::Graph& graph, const poplar::Type& type, std::size_t numEntries,
               std::size_t outputSize, const std::vector<std::size_t>& numLookups,
               const poplar::OptionFlags& options);

}  // namespace embedding

poplar::Tensor createSliceableTensor(poplar::Graph& graph, const poplar::Type& type,
                                     const std::vector<std::size_t>& shape,
                                     const std::vector<std::size_t>& dims,
                                     const std::vector<std::size_t>& sizes, const SlicePlan& plan,
                                     const poplar::OptionFlags& options,
                                     const poplar::DebugContext& debugContext = {});
poplar::Tensor createIndicesTensor(poplar::Graph& graph, const std::vector<std::size_t>& dims,
                                   std::size_t numIndices, const SlicePlan& plan,
                                   const poplar::OptionFlags& options,
                                   const poplar::DebugContext& debugContext = {});

/// `t` may have any type.
poplar::Tensor multiSlice(poplar::Graph& graph, const poplar::Tensor& t,
                          const poplar::Tensor& offsets, const std::vector<std::size_t>& dims,
                          const std::vector<std::size_t>& sizes, poplar::program::Sequence& prog,
                          const SlicePlan& plan, const poplar::OptionFlags& options,
                          const poplar::DebugContext& debugContext = {});

/// Updates take `FLOAT`, `HALF`, `INT` and `UNSIGNED_INT`. Of equal offsets, the last wins.
void multiUpdate(poplar::Graph& graph, const poplar::Tensor& t, const poplar::Tensor& slices,
                 const poplar::Tensor& offsets, const std::vector<std::size_t>& dims,
                 const std::vector<std::size_t>& sizes, poplar::program::Sequence& prog,
                 const SlicePlan& plan, const poplar::OptionFlags& options,
                 const poplar::DebugContext& debugContext = {});
/// Adds `scale` times the slices. `scale` is a scalar of their type, or `FLOAT` for halves.
void multiUpdateAdd(poplar::Graph& graph, const poplar::Tensor& t, const poplar::Tensor& slices,
                    const poplar::Tensor& offsets, const poplar::Tensor& scale,
                    const std::vector<std::size_t>& dims, const std::vector<std::size_t>& sizes,
                    poplar::program::Sequence& prog, const SlicePlan& plan,
                    const poplar::OptionFlags& options,
                    const poplar::DebugContext& debugContext = {});
void multiUpdateMax(poplar::Graph& graph, const poplar::Tensor& t, const poplar::Tensor& slices,
                    const poplar::Tensor& offsets, const std::vector<std::size_t>& dims,
                    const std::vector<std::size_t>& sizes, poplar::program::Sequence& prog,
                    const SlicePlan& plan, const poplar::OptionFlags& options,
                    const poplar::DebugContext& debugContext = {});

}  // namespace popops

#include "isobatch/loaders/batch.hpp"

namespace isobatch {

std::vector<Output> default_outputs(const Schema& schema) {
  std::vector<Output> outputs;
  outputs.reserve(schema.num_fields());
  for (int f = 0; f < schema.num_fields(); ++f) {
    outputs.push_back({Output::Kind::Field, f, schema.fields()[f].name});
  }
  for (int d = 0; d < schema.num_dimensions(); ++d) {
    const Dimension& dimension = schema.dimensions()[d];
    if (dimension.kind == DimensionKind::Nodes) {
      outputs.push_back({Output::Kind::Batch, d, dimension.name + "_batch"});
      outputs.push_back({Output::Kind::Ptr, d, dimension.name + "_ptr"});
    }
    if (dimension.has_budget())
      outputs.push_back({Output::Kind::Mask, d, dimension.name + "_mask"});
  }
  outputs.push_back({Output::Kind::GraphMask, 0, "graphs_mask"});
  return outputs;
}

const Array& Batch::operator[](std::string_view name) const {
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if ((*outputs)[i].name == name) return arrays[i];
  }
  fail<std::out_of_range>("the batch has no array named '", name, "'");
}

}  // namespace isobatch

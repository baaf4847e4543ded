#include "isobatch/loaders/batch.hpp"

#include <algorithm>

#include "outputs.hpp"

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

const Schema& checked(const std::shared_ptr<const Schema>& schema) {
  if (!schema) fail("a batch needs a schema");
  return *schema;
}

void check_outputs(const Schema& schema, std::span<const Output> outputs) {
  for (const Output& output : outputs) {
    if (output.kind == Output::Kind::GraphMask) continue;
    const bool of_field = output.kind <= Output::Kind::Increments;
    const int count = of_field ? schema.num_fields() : schema.num_dimensions();
    if (output.index < 0 || output.index >= count) {
      fail("an output refers to ", of_field ? "field " : "dimension ", output.index,
           ", but the schema has ", count);
    }
  }
}

std::int64_t allocate_arrays(Batch& batch, const BufferPool& pool) {
  // Idle buffers cover a prefetcher's queue, which is deeper for smaller batches.
  constexpr std::int64_t kIdleBytes = 8 << 20;
  constexpr std::int64_t kIdleBatches = 3;
  constexpr std::int64_t kLargestOfDeepQueue = 32 << 20;
  std::int64_t bytes = 0;
  for (Array& array : batch.arrays) {
    const std::int64_t array_bytes = volume(array.shape) * item_size(array.dtype);
    array.data = pool.allocate(array_bytes);
    bytes += array_bytes;
  }
  pool.keep_up_to(
      std::max(kIdleBytes, kIdleBatches * (bytes + std::min(bytes, kLargestOfDeepQueue))));
  return bytes;
}

const Array& Batch::operator[](std::string_view name) const {
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if ((*outputs)[i].name == name) return arrays[i];
  }
  fail<std::out_of_range>("the batch has no array named '", name, "'");
}

}  // namespace isobatch

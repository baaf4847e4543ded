#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "isobatch/core/array.hpp"
#include "isobatch/core/schema.hpp"

namespace isobatch {

/// One array of a batch. S is the number of graph slots, padding graphs included.
struct Output {
  enum class Kind : std::uint8_t {
    Field,       ///< The values of field `index`.
    Increments,  ///< int64 [S], or S single rows: what each graph's field `index` was offset by.
    Ptr,         ///< int64 [S + 1]: where each graph begins in dimension `index`.
    Batch,       ///< int64: the graph of each row of dimension `index`.
    Mask,        ///< bool: whether each row of dimension `index` is real.
    GraphMask,   ///< bool [S]: whether each graph is real.
  };

  Kind kind = Kind::Field;
  int index = 0;
  std::string name{};
};

/// Every field under its own name; "<name>_batch" and "<name>_ptr" for each node dimension;
/// "<name>_mask" for each dimension with a budget; and "graphs_mask".
[[nodiscard]] std::vector<Output> default_outputs(const Schema& schema);

/// What trimming took from a batch.
struct Trimmed {
  std::int64_t graphs = 0;
  /// By dimension; empty if nothing was trimmed.
  std::vector<std::int64_t> rows{};
};

/// What only the batch of a sample has.
struct SampleSizes {
  /// By dimension.
  std::vector<std::int64_t> real_rows;
  std::vector<std::vector<std::int64_t>> hop_sizes;
  /// The positions in the batch of the clusters that were left out.
  std::vector<std::int64_t> skipped;
  /// The rows after the seeds that repeat them. They lie among the real rows of their type.
  std::int64_t num_repeats = 0;
};

/// Owns its arrays, and stays valid after the table and the collator are gone.
struct Batch {
  std::shared_ptr<const std::vector<Output>> outputs;
  /// One for each of `outputs`.
  std::vector<Array> arrays;
  std::int64_t num_real_graphs = 0;
  Trimmed trimmed;
  /// The most padding edges of one type that meet at one padding node.
  std::int64_t padding_degree = 0;
  SampleSizes sample{};

  [[nodiscard]] const Array& operator[](std::string_view name) const;
};

}  // namespace isobatch

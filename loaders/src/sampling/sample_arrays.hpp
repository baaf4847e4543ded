#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "isobatch/loaders/sampling/sample_writer.hpp"

namespace isobatch {

/// The rows that `dimension` of the schema stands for.
const SampledRows& rows_of(const Sample& sample, int dimension);

/// Writes the arrays of one sample, which has been checked and fits. All but `gather` write once.
class SampleArrays {
 public:
  /// `batch` says which of the sample's rows and graphs are real. `budget` is null for no padding.
  SampleArrays(const Sample& sample, const Batch& batch, const GraphColumns& columns,
               const Schema& schema, const Budget* budget)
      : sample_(sample), batch_(batch), columns_(columns), schema_(schema), budget_(budget) {}

  /// Without its memory.
  [[nodiscard]] Array describe(const Output& output) const;
  [[nodiscard]] bool is_gathered(const Output& output) const {
    return output.kind == Output::Kind::Field && columns_[output.index].has_value();
  }
  /// One of `parts` equal shares of the real rows of a field.
  void gather(int field, std::int64_t part, std::int64_t parts, std::byte* out) const;
  /// Whatever `gather` does not write.
  void write_rest(const Output& output, std::byte* out) const;
  [[nodiscard]] std::int64_t padding_degree() const;

 private:
  [[nodiscard]] std::int64_t taken(int dimension) const {
    return rows_of(sample_, dimension).size();
  }
  [[nodiscard]] std::int64_t slots(int dimension) const {
    return budget_ != nullptr ? budget_->slots(dimension) : taken(dimension);
  }
  [[nodiscard]] std::int64_t spare(int dimension) const {
    return slots(dimension) - taken(dimension);
  }
  [[nodiscard]] std::int64_t graph_slots() const {
    return budget_ != nullptr ? budget_->num_graphs() : sample_.num_graphs;
  }
  /// The rows up to the last real one.
  [[nodiscard]] std::int64_t real_extent(int dimension) const;
  [[nodiscard]] std::int64_t repeats_in(int dimension) const;

  void finish_field(int field, std::byte* out) const;
  void write_ends(int dimension, std::int64_t* out) const;
  void write_row_mask(int dimension, std::byte* out) const;
  void write_graphs(int dimension, std::int64_t* out) const;
  void write_bounds(int dimension, std::int64_t* out) const;
  void pad(int field, std::byte* out) const;
  void blank(int field, std::int64_t plane, std::span<std::byte> out) const;

  const Sample& sample_;
  const Batch& batch_;
  const GraphColumns& columns_;
  const Schema& schema_;
  const Budget* budget_;
};

}  // namespace isobatch

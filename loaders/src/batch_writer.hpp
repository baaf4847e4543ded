#pragma once

#include <cstdint>
#include <span>

#include "batch_layout.hpp"
#include "collate_kernels.hpp"
#include "isobatch/loaders/batch.hpp"

namespace isobatch {

/// Fills the arrays of one batch. Calls for different arrays or graphs may run in parallel.
class BatchWriter {
 public:
  /// `budget` is null for a batch without padding.
  BatchWriter(const GraphTable& table, std::span<const std::int64_t> graphs,
              const BatchLayout& layout, const Budget* budget);

  /// The dtype and shape of an output, without memory.
  [[nodiscard]] Array describe(const Output& output) const;
  /// Writes the rows of the real graphs [begin, end). False if an index was invalid.
  [[nodiscard]] bool write_graphs(const Output& output, std::int64_t begin, std::int64_t end,
                                  std::byte* out) const;
  /// Writes all that `write_graphs` does not.
  void write_rest(const Output& output, std::byte* out) const;
  /// Throws for the first invalid index of the batch.
  [[noreturn]] void fail_on_invalid_index() const;

 private:
  [[nodiscard]] Piece piece(int field, std::int64_t slot) const;
  [[nodiscard]] bool has_kernel(const Field& field) const;
  [[nodiscard]] bool run_kernels(int field, std::int64_t begin, std::int64_t end,
                                 std::byte* out) const;
  template <typename T>
  [[nodiscard]] bool offset_slowly(int field, std::int64_t slot, T* out) const;
  template <typename T>
  void check_indices(int field, std::int64_t slot) const;
  template <typename T>
  void pad_indices(const Field& field, T* out) const;
  void pad_field(int field, std::byte* out) const;
  void write_increments(const Field& field, std::int64_t* out) const;

  const GraphTable& table_;
  const Schema& schema_;
  std::span<const std::int64_t> graphs_;
  const BatchLayout& layout_;
  const Budget* budget_;
  CollateKernels kernels_;
};

}  // namespace isobatch

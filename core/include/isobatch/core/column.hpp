#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "isobatch/core/array.hpp"
#include "isobatch/core/offsets.hpp"

namespace isobatch {

/// Where one graph's value lies. Strides are in bytes, and each row is contiguous.
struct Piece {
  const std::byte* data = nullptr;
  std::int64_t plane_stride = 0;
  std::int64_t row_stride = 0;

  [[nodiscard]] const std::byte* row(std::int64_t plane, std::int64_t index) const {
    return data + (plane * plane_stride) + (index * row_stride);
  }
};

/// One field of many graphs, read in place: from a single array that holds the graphs end to end,
/// or from a piece for each. Cheap to copy.
class Column {
 public:
  /// `whole` has `rows` rows, which `offsets` divides among the graphs.
  static Column flat(ValueType type, Offsets offsets, Piece whole, std::int64_t rows, Owner owner);
  static Column scattered(ValueType type, Offsets offsets, std::vector<Piece> pieces, Owner owner);
  /// `bytes` is a row-major array of shape `type.shape(offsets.total())`.
  static Column contiguous(ValueType type, Offsets offsets, std::span<const std::byte> bytes,
                           Owner owner);
  /// Takes over `values`, a row-major array of shape `type.shape(offsets.total())`.
  template <typename T>
  static Column from_vector(ValueType type, Offsets offsets, std::vector<T> values) {
    const auto owned = std::make_shared<std::vector<T>>(std::move(values));
    return contiguous(std::move(type), std::move(offsets), std::as_bytes(std::span(*owned)), owned);
  }
  /// Joins columns of one type, without copying their values.
  static Column concat(std::span<const Column> parts);

  [[nodiscard]] const ValueType& type() const { return type_; }
  [[nodiscard]] const Offsets& offsets() const { return offsets_; }
  [[nodiscard]] std::int64_t num_bytes() const;

  /// Borrowed offsets can change under the column, so this checks that the graph has `rows` rows.
  [[nodiscard]] Piece piece(std::int64_t graph, std::int64_t rows) const {
    if (pieces_) {
      if (rows != offsets_.size(graph)) fail_changed(graph);
      return (*pieces_)[graph];
    }
    const std::int64_t begin = offsets_.begin(graph);
    if (begin < 0 || rows < 0 || begin > rows_ - rows) fail_changed(graph);
    return {whole_.row(0, begin), whole_.plane_stride, whole_.row_stride};
  }

  /// Each graph's largest value plus one, or zero: the size that its indices imply.
  [[nodiscard]] Offsets implied_sizes() const;

  /// The chosen graphs, without copying their values.
  [[nodiscard]] Column take(std::span<const std::int64_t> graphs) const;
  /// The graphs [first, last). Of a flat column, that takes no memory.
  [[nodiscard]] Column slice(std::int64_t first, std::int64_t last) const;
  /// The graphs end to end, in a new array.
  [[nodiscard]] Array to_array() const;
  /// A copy that borrows nothing.
  [[nodiscard]] Column compact() const;

 private:
  Column(ValueType type, Offsets offsets, Owner owner);
  [[noreturn]] static void fail_changed(std::int64_t graph);

  ValueType type_;
  Offsets offsets_;
  Owner owner_;
  Piece whole_;
  std::int64_t rows_ = 0;
  std::shared_ptr<const std::vector<Piece>> pieces_;
};

/// Writes `rows` rows of one plane of `piece` to `out`, end to end.
void copy_rows(const Piece& piece, std::int64_t plane, std::int64_t rows, std::int64_t row_bytes,
               std::byte* out);

}  // namespace isobatch

#pragma once

#include <cstdint>
#include <cstring>

#include "isobatch/core/column.hpp"
#include "isobatch/core/schema.hpp"

namespace isobatch {

/// One value of an offset field.
template <typename T>
struct IndexValue {
  T value;
  std::int64_t plane;
  std::int64_t row;
  std::int64_t element;
  /// The dimension that it indexes.
  int target;
};

/// Calls `visitor` with each `IndexValue<T>` of one graph. The slow, general way to read them.
template <typename T, typename Visitor>
void for_each_index(const Field& field, const Piece& piece, std::int64_t rows,
                    const Visitor& visitor) {
  const std::int64_t planes = field.type.planes();
  const std::int64_t row_size = field.type.row_size();
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t element = 0; element < row_size; ++element) {
        T value;
        std::memcpy(&value, piece.row(plane, row) + (element * sizeof value), sizeof value);
        visitor(
            IndexValue<T>{value, plane, row, element, field.target((plane * row_size) + element)});
      }
    }
  }
}

}  // namespace isobatch

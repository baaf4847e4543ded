#include "isobatch/core/column.hpp"

#include <algorithm>
#include <cstring>

namespace isobatch {

Column::Column(ValueType type, Offsets offsets, Owner owner)
    : type_(std::move(type)), offsets_(std::move(offsets)), owner_(std::move(owner)) {}

Column Column::flat(ValueType type, Offsets offsets, Piece whole, std::int64_t rows, Owner owner) {
  if (offsets.total() > rows) {
    fail<InvalidGraphError>("the offsets end at row ", offsets.total(), " of an array of ", rows,
                            " rows");
  }
  Column column(std::move(type), std::move(offsets), std::move(owner));
  column.whole_ = whole;
  column.rows_ = rows;
  return column;
}

Column Column::scattered(ValueType type, Offsets offsets, std::vector<Piece> pieces, Owner owner) {
  if (std::ssize(pieces) != offsets.num_graphs()) {
    fail(pieces.size(), " pieces cannot make a column of ", offsets.num_graphs(), " graphs");
  }
  Column column(std::move(type), std::move(offsets), std::move(owner));
  column.pieces_ = std::make_shared<std::vector<Piece>>(std::move(pieces));
  return column;
}

Column Column::contiguous(ValueType type, Offsets offsets, std::span<const std::byte> bytes,
                          Owner owner) {
  const std::int64_t rows = offsets.total();
  const std::int64_t needed = volume(type.shape(rows)) * item_size(type.dtype);
  if (needed != std::ssize(bytes)) {
    fail<InvalidGraphError>(rows, " rows of ", to_string(type), " take ", needed, " bytes, not ",
                            bytes.size());
  }
  const Piece whole{bytes.data(), rows * type.row_bytes(), type.row_bytes()};
  return flat(std::move(type), std::move(offsets), whole, rows, std::move(owner));
}

Column Column::concat(std::span<const Column> parts) {
  if (parts.empty()) fail("cannot join no columns");
  std::vector<Offsets> offsets;
  std::vector<Piece> pieces;
  auto owners = std::make_shared<std::vector<Owner>>();
  for (const Column& part : parts) {
    if (part.type_ != parts[0].type_) {
      fail<InvalidGraphError>("cannot join columns of ", to_string(parts[0].type_), " and ",
                              to_string(part.type_));
    }
    for (std::int64_t graph = 0; graph < part.offsets_.num_graphs(); ++graph) {
      pieces.push_back(part.piece(graph, part.offsets_.size(graph)));
    }
    offsets.push_back(part.offsets_);
    owners->push_back(part.owner_);
  }
  return scattered(parts[0].type_, Offsets::concat(offsets), std::move(pieces), std::move(owners));
}

std::int64_t Column::num_bytes() const {
  return volume(type_.shape(offsets_.total())) * item_size(type_.dtype);
}

Offsets Column::implied_sizes() const {
  if (!is_integer(type_.dtype)) fail(name_of(type_.dtype), " values are not indices");
  std::vector<std::int64_t> sizes(offsets_.num_graphs());
  const std::int64_t planes = type_.planes();
  visit_offset_type(type_.dtype, [&]<typename T>(T) {
    std::vector<T> values;
    for (std::int64_t graph = 0; graph < offsets_.num_graphs(); ++graph) {
      const std::int64_t rows = offsets_.size(graph);
      const Piece source = piece(graph, rows);
      values.resize(rows * type_.row_size());
      for (std::int64_t plane = 0; plane < planes && !values.empty(); ++plane) {
        copy_rows(source, plane, rows, type_.row_bytes(),
                  reinterpret_cast<std::byte*>(values.data()));
        const auto largest = static_cast<std::int64_t>(+std::ranges::max(values));
        sizes[graph] = std::max(sizes[graph], std::min(largest, kMaxRows) + 1);
      }
    }
  });
  return Offsets::from_sizes(sizes);
}

Column Column::take(std::span<const std::int64_t> graphs) const {
  Offsets offsets = offsets_.take(graphs);
  std::vector<Piece> pieces(graphs.size());
  for (std::int64_t i = 0; i < std::ssize(graphs); ++i) {
    pieces[i] = piece(graphs[i], offsets.size(i));
  }
  return scattered(type_, std::move(offsets), std::move(pieces), owner_);
}

Column Column::slice(std::int64_t first, std::int64_t last) const {
  Offsets offsets = offsets_.slice(first, last);
  if (pieces_) {
    return scattered(type_, std::move(offsets), {pieces_->begin() + first, pieces_->begin() + last},
                     owner_);
  }
  const std::int64_t skipped = offsets_.begin(first);
  return flat(type_, std::move(offsets), piece(first, 0), rows_ - skipped, owner_);
}

Array Column::to_array() const {
  const std::int64_t total = offsets_.total();
  const std::int64_t planes = type_.planes();
  const std::int64_t row_bytes = type_.row_bytes();
  Array array{type_.dtype, type_.shape(total), allocate_buffer(num_bytes())};
  std::int64_t begin = 0;
  for (std::int64_t graph = 0; graph < offsets_.num_graphs(); ++graph) {
    const std::int64_t rows = offsets_.size(graph);
    const Piece source = piece(graph, rows);
    if (rows > total - begin) fail_changed(graph);
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      copy_rows(source, plane, rows, row_bytes,
                array.data.get() + (((plane * total) + begin) * row_bytes));
    }
    begin += rows;
  }
  return array;
}

Column Column::compact() const {
  const auto array = std::make_shared<Array>(to_array());
  const std::span bytes(array->data.get(), num_bytes());
  return contiguous(type_, Offsets::concat({&offsets_, 1}), bytes, array);
}

void Column::fail_changed(std::int64_t graph) {
  fail<InvalidGraphError>("the offsets of graph ", graph, " changed while it was being read");
}

void copy_rows(const Piece& piece, std::int64_t plane, std::int64_t rows, std::int64_t row_bytes,
               std::byte* out) {
  if (rows == 0 || row_bytes == 0) return;
  if (piece.row_stride == row_bytes) {
    std::memcpy(out, piece.row(plane, 0), rows * row_bytes);
    return;
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    std::memcpy(out + (row * row_bytes), piece.row(plane, row), row_bytes);
  }
}

}  // namespace isobatch

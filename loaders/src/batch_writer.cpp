#include "batch_writer.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>
#include <utility>

#include "index_values.hpp"
#include "padding.hpp"

namespace isobatch {
namespace {

using Kind = Output::Kind;

template <typename T>
bool overflows(T value, std::int64_t base) {
  if constexpr (std::is_integral_v<T>) {
    T sum;
    return __builtin_add_overflow(value, base, &sum);
  }
  return false;
}

template <typename T>
bool is_ignored(const Field& field, T value) {
  return field.ignore_index && value == static_cast<T>(*field.ignore_index);
}

template <typename T>
bool out_of_range(const Field& field, T value, std::int64_t size) {
  if constexpr (std::is_integral_v<T>) {
    return field.check_range && (std::cmp_less(value, 0) || std::cmp_greater_equal(value, size));
  }
  return false;
}

bool joins_nodes(const Schema& schema, const Field& field) {
  const auto& dimensions = schema.dimensions();
  const DimensionKind kind = dimensions[field.level].kind;
  return (kind == DimensionKind::Edges || kind == DimensionKind::Own) && field.is_offset() &&
         dimensions[field.offset_by[0]].kind == DimensionKind::Nodes;
}

/// The two ends of an edge may be two fields, such as senders and receivers.
std::int64_t ends_before(const Schema& schema, const Field& field) {
  std::int64_t ends = 0;
  for (const Field* other = schema.fields().data(); other != &field; ++other) {
    if (other->level == field.level && joins_nodes(schema, *other)) {
      ends += other->type.planes() * other->type.row_size();
    }
  }
  return ends;
}

}  // namespace

BatchWriter::BatchWriter(const GraphTable& table, std::span<const std::int64_t> graphs,
                         const BatchLayout& layout, const Budget* budget)
    : table_(table),
      schema_(*table.schema()),
      graphs_(graphs),
      layout_(layout),
      budget_(budget),
      kernels_(kernels<CollateKernels>()) {}

Array BatchWriter::describe(const Output& output) const {
  const std::int64_t slots = layout_.num_slots();
  switch (output.kind) {
    case Kind::Field: {
      const Field& field = schema_.fields()[output.index];
      return {field.type.dtype, field.type.shape(layout_.rows(field.level)), {}};
    }
    case Kind::Increments: {
      const Field& field = schema_.fields()[output.index];
      Shape shape = field.offset_by.size() > 1 ? field.type.shape(1) : Shape{};
      shape.insert(shape.begin(), slots);
      return {DType::Int64, std::move(shape), {}};
    }
    case Kind::Ptr: return {DType::Int64, {slots + 1}, {}};
    case Kind::Batch: return {DType::Int64, {layout_.rows(output.index)}, {}};
    case Kind::Mask: return {DType::Bool, {layout_.rows(output.index)}, {}};
    case Kind::GraphMask: break;
  }
  return {DType::Bool, {slots}, {}};
}

bool BatchWriter::write_graphs(const Output& output, std::int64_t begin, std::int64_t end,
                               std::byte* out) const {
  if (output.kind == Kind::Batch) {
    kernels_.number_rows(layout_.starts(output.index), begin, end,
                         reinterpret_cast<std::int64_t*>(out));
  }
  if (output.kind != Kind::Field) return true;
  const Field& field = schema_.fields()[output.index];
  if (has_kernel(field)) return run_kernels(output.index, begin, end, out);
  return visit_offset_type(field.type.dtype, [&]<typename T>(T) {
    for (std::int64_t slot = begin; slot < end; ++slot) {
      if (!offset_slowly(output.index, slot, reinterpret_cast<T*>(out))) return false;
    }
    return true;
  });
}

void BatchWriter::write_rest(const Output& output, std::byte* out) const {
  const int index = output.index;
  auto* integers = reinterpret_cast<std::int64_t*>(out);
  switch (output.kind) {
    case Kind::Field: pad_field(index, out); break;
    case Kind::Increments: write_increments(schema_.fields()[index], integers); break;
    case Kind::Ptr: std::copy_n(layout_.starts(index), layout_.num_slots() + 1, integers); break;
    case Kind::Batch:
      kernels_.number_rows(layout_.starts(index), layout_.num_real(), layout_.num_slots(),
                           integers);
      break;
    case Kind::Mask: write_mask(out, layout_.real_rows(index), layout_.rows(index)); break;
    case Kind::GraphMask: write_mask(out, layout_.num_real(), layout_.num_slots()); break;
  }
}

Piece BatchWriter::piece(int field, std::int64_t slot) const {
  const std::int64_t* starts = layout_.starts(schema_.fields()[field].level);
  return table_.column(field).piece(graphs_[slot], starts[slot + 1] - starts[slot]);
}

bool BatchWriter::has_kernel(const Field& field) const {
  if (!field.is_offset()) return true;
  if (field.ignore_index) return false;
  if (!field.check_range || (field.offset_by.size() > 1 && field.type.row_size() > 1)) return false;
  if (field.type.dtype != DType::Int32) return field.type.dtype == DType::Int64;
  return std::ranges::all_of(field.offset_by, [&](int target) {
    return layout_.real_rows(target) <= std::numeric_limits<std::int32_t>::max();
  });
}

bool BatchWriter::run_kernels(int field, std::int64_t begin, std::int64_t end,
                              std::byte* out) const {
  const Field& spec = schema_.fields()[field];
  const Column& column = table_.column(field);
  const std::int64_t* starts = layout_.starts(spec.level);
  const std::int64_t planes = spec.type.planes();
  const std::int64_t row_bytes = spec.type.row_bytes();
  const std::int64_t plane_bytes = layout_.rows(spec.level) * row_bytes;
  if (plane_bytes == 0) return true;
  const auto offset =
      spec.type.dtype == DType::Int32 ? kernels_.offset_int32 : kernels_.offset_int64;

  constexpr std::int64_t kRunLength = 64;
  std::array<Piece, kRunLength> pieces;
  for (std::int64_t first = begin; first < end; first += kRunLength) {
    const std::int64_t count = std::min(kRunLength, end - first);
    for (std::int64_t slot = first; slot < first + count; ++slot) {
      pieces[slot - first] = column.piece(graphs_[slot], starts[slot + 1] - starts[slot]);
    }
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      const PlaneRun run{pieces.data(), starts + first, count,
                         plane,         row_bytes,      out + (plane * plane_bytes)};
      if (!spec.is_offset()) {
        kernels_.copy(run);
      } else if (!offset(run, layout_.starts(spec.target(plane)) + first)) {
        return false;
      }
    }
  }
  return true;
}

template <typename T>
bool BatchWriter::offset_slowly(int field, std::int64_t slot, T* out) const {
  const Field& spec = schema_.fields()[field];
  const std::int64_t* starts = layout_.starts(spec.level);
  const std::int64_t total = layout_.rows(spec.level);
  const std::int64_t row_size = spec.type.row_size();
  bool valid = true;
  for_each_index<T>(spec, piece(field, slot), starts[slot + 1] - starts[slot], [&](auto index) {
    const std::int64_t* bases = layout_.starts(index.target) + slot;
    const std::int64_t row = (index.plane * total) + starts[slot] + index.row;
    T& result = out[(row * row_size) + index.element];
    if (is_ignored(spec, index.value)) {
      result = index.value;
    } else if (out_of_range(spec, index.value, bases[1] - bases[0]) ||
               overflows(index.value, bases[0])) {
      valid = false;
    } else {
      using Sum = std::conditional_t<std::is_integral_v<T>, std::int64_t, T>;
      result = static_cast<T>(static_cast<Sum>(index.value) + static_cast<Sum>(bases[0]));
    }
  });
  return valid;
}

template <typename T>
void BatchWriter::check_indices(int field, std::int64_t slot) const {
  const Field& spec = schema_.fields()[field];
  const std::int64_t* starts = layout_.starts(spec.level);
  const std::int64_t id = table_.id(graphs_[slot]);
  for_each_index<T>(spec, piece(field, slot), starts[slot + 1] - starts[slot], [&](auto index) {
    const std::int64_t* bases = layout_.starts(index.target) + slot;
    const std::int64_t size = bases[1] - bases[0];
    if (is_ignored(spec, index.value)) return;
    if (out_of_range(spec, index.value, size)) {
      fail<InvalidGraphError>(
          "graph ", id, ": '", spec.name, "' holds ", +index.value, " at position ", index.row,
          ", but the graph has ", size, " ", schema_.dimensions()[index.target].name,
          ". An index must be at least 0 and below ", size,
          "; for values that are not indices, use Field(offset=False)",
          index.value < T{1} && index.value != T{}
              ? message(", and if this one stands for none, Field(ignore_index=", +index.value, ")")
              : "");
    }
    if (overflows(index.value, bases[0])) {
      fail<InvalidGraphError>("graph ", id, ": '", spec.name, "' holds ", +index.value,
                              ", which overflows ", name_of(spec.type.dtype), " when offset by ",
                              bases[0], ". Use a wider dtype or smaller batches");
    }
  });
}

void BatchWriter::fail_on_invalid_index() const {
  for (std::int64_t slot = 0; slot < layout_.num_real(); ++slot) {
    for (int field = 0; field < schema_.num_fields(); ++field) {
      const Field& spec = schema_.fields()[field];
      if (!spec.is_offset()) continue;
      visit_offset_type(spec.type.dtype, [&]<typename T>(T) { check_indices<T>(field, slot); });
    }
  }
  fail<InvalidGraphError>("an index changed while it was being read");
}

template <typename T>
void BatchWriter::pad_indices(const Field& field, T* out) const {
  const std::int64_t row_size = field.type.row_size();
  const std::int64_t lanes = field.type.planes() * row_size;
  for (std::int64_t lane = 0; lane < lanes; ++lane) {
    // A counter has no spare rows, so its padding is the first id that no graph uses.
    const int target = field.target(lane);
    const std::int64_t first = layout_.real_rows(target);
    if (overflows(T{}, first)) {
      fail<InvalidGraphError>("'", field.name, "' needs the padding id ", first,
                              ", which overflows ", name_of(field.type.dtype),
                              ". Use a wider dtype");
    }
    const std::int64_t row =
        ((lane / row_size) * layout_.rows(field.level)) + layout_.real_rows(field.level);
    T* const values = out + (row * row_size) + (lane % row_size);
    const std::int64_t count = layout_.spare_rows(field.level);
    const std::int64_t group =
        joins_nodes(schema_, field) ? layout_.group(schema_.dimensions()[target]) : 1;
    const std::int64_t end = group > 1 ? (ends_before(schema_, field) + lane) % group : 0;
    spread(values, row_size, count, first + end, layout_.spare_rows(target) / group, group);
  }
}

void BatchWriter::pad_field(int field, std::byte* out) const {
  const Field& spec = schema_.fields()[field];
  const std::int64_t spare = layout_.spare_rows(spec.level);
  if (spare == 0) return;
  if (spec.is_offset() && !spec.ignore_index) {
    visit_offset_type(spec.type.dtype,
                      [&]<typename T>(T) { pad_indices(spec, reinterpret_cast<T*>(out)); });
    return;
  }
  const std::int64_t row_bytes = spec.type.row_bytes();
  const std::int64_t planes = spec.type.planes();
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    const std::int64_t row = (plane * layout_.rows(spec.level)) + layout_.real_rows(spec.level);
    budget_->pad(field, plane, std::span(out + (row * row_bytes), spare * row_bytes));
  }
}

void BatchWriter::write_increments(const Field& field, std::int64_t* out) const {
  if (!field.is_offset()) std::fill_n(out, layout_.num_slots(), 0);
  const std::int64_t lanes = std::ssize(field.offset_by);
  for (std::int64_t lane = 0; lane < lanes; ++lane) {
    const std::int64_t* bases = layout_.starts(field.offset_by[lane]);
    for (std::int64_t slot = 0; slot < layout_.num_slots(); ++slot) {
      out[(slot * lanes) + lane] = bases[slot];
    }
  }
}

}  // namespace isobatch

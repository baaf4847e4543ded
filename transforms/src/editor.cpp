#include "editor.hpp"

#include <cstring>
#include <limits>
#include <memory>
#include <numeric>

namespace isobatch::transforms {
namespace {

/// A float that no integer can hold becomes the smallest int64, as it does in PyTorch on x86.
template <typename To, typename From>
To cast(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    const bool fits = std::abs(value) < From{0x1p63};
    return static_cast<To>(fits ? static_cast<std::int64_t>(value)
                                : std::numeric_limits<std::int64_t>::min());
  } else {
    return static_cast<To>(+value);
  }
}

template <typename To, typename From>
void convert_rows(const View<From>& in, std::int64_t planes, const Out<To>& out) {
  for (std::int64_t plane = 0; plane < planes; ++plane) {
    To* next = out.plane(plane);
    for (std::int64_t row = 0; row < in.rows; ++row) {
      next = std::transform(in.at(plane, row), in.at(plane, row) + out.row_stride, next,
                            cast<To, From>);
    }
  }
}

/// Rows are short, so a call of `memcpy` for each would cost more than the copy.
void copy_short(const std::byte* from, std::int64_t bytes, std::byte* to) {
  constexpr std::int64_t kWide = 16;
  constexpr std::int64_t kNarrow = 4;
  if (bytes >= kWide) {
    for (std::int64_t i = 0; i < bytes - kWide; i += kWide) std::memcpy(to + i, from + i, kWide);
    std::memcpy(to + bytes - kWide, from + bytes - kWide, kWide);
  } else if (bytes >= kNarrow) {
    for (const std::int64_t i : {std::int64_t{0}, kNarrow, 2 * kNarrow, bytes}) {
      const std::int64_t at = std::min(i, bytes - kNarrow);
      std::memcpy(to + at, from + at, kNarrow);
    }
  } else {
    std::copy_n(from, bytes, to);
  }
}

}  // namespace

void Editor::unsupported(std::string_view key) const {
  fail<UnsupportedError>(name_, " has no native form for graphs with such a '", key, "'");
}

Attribute* Editor::find(std::string_view key) const {
  const auto found = std::ranges::find(graphs.attributes, key, &Attribute::key);
  if (found == graphs.attributes.end()) return nullptr;
  if (found->level == Level::Opaque) unsupported(key);
  return &*found;
}

Column Editor::need(std::string_view key) const {
  const Attribute* found = find(key);
  if (found == nullptr) invalid(0, "needs '", key, "', which the graph does not have");
  return found->column;
}

Column Editor::floats(std::string_view key) const {
  Column column = need(key);
  const ValueType& type = column.type();
  const bool is_matrix = type.before.empty() && type.after.size() == 1;
  if (!is_matrix || (type.dtype != DType::Float32 && type.dtype != DType::Float64)) {
    unsupported(key);
  }
  return column;
}

Column Editor::indices(std::string_view key) const {
  const Column column = need(key);
  const ValueType& type = column.type();
  const bool has_planes = type.before.size() == 1 && (key == "face" || type.planes() == 2);
  if (!is_integer(type.dtype) || !has_planes || !type.after.empty()) unsupported(key);
  return convert(key, column, DType::Int64);
}

void Editor::require_dimensions(std::int64_t wanted) const {
  if (dimensions() != wanted)
    invalid(0, "needs 'pos' with ", wanted, " columns, not ", dimensions());
}

void Editor::require_up_to_date(bool edges_matter) const {
  for (const auto& [key, column, level] : graphs.attributes) {
    const bool of_edges = key.find("edge") != std::string::npos;
    if (level == Level::Outdated && (edges_matter || !of_edges)) unsupported(key);
  }
}

void Editor::check_rows(std::string_view key, const Offsets& rows, std::string_view noun) const {
  const Offsets found = need(key).offsets();
  if (const auto graph = sizes_only ? std::nullopt : found.first_difference(rows)) {
    invalid(*graph, "found ", found.size(*graph), " rows in '", key, "', but ", rows.size(*graph),
            " ", noun);
  }
}

void Editor::set(std::string_view key, Column column, Level level) {
  Attribute attribute{std::string(key), std::move(column), level};
  if (Attribute* known = find(key)) {
    *known = std::move(attribute);
  } else {
    graphs.attributes.push_back(std::move(attribute));
  }
}

void Editor::remove(std::string_view key) {
  if (find(key) == nullptr) return;
  std::erase_if(graphs.attributes, [&](const Attribute& other) { return other.key == key; });
}

void Editor::outdate(Level level) {
  for (Attribute& attribute : graphs.attributes) {
    if (attribute.level == level) attribute.level = Level::Outdated;
  }
}

void Editor::append(std::string_view key, const Column& columns, bool cat) {
  const Level level = key == "x" ? Level::Node : Level::Edge;
  if (!cat || find(key) == nullptr) {
    set(key, columns, level);
    return;
  }
  const Column left = need(key);
  if (!left.type().before.empty() || left.type().after.size() > 1) unsupported(key);
  check_rows(key, columns.offsets(), level == Level::Node ? "nodes" : "edges");
  const Column right = convert(key, columns, left.type().dtype);
  const std::int64_t split = left.type().row_bytes();
  const ValueType type{left.type().dtype, {}, {left.type().row_size() + right.type().row_size()}};
  const auto write = [&](std::int64_t graph, const Out<std::byte> out) {
    const View<std::byte> first(left, graph);
    const View<std::byte> second(right, graph);
    for (std::int64_t row = 0; row < out.rows; ++row) {
      copy_short(first[row], split, out[row]);
      copy_short(second[row], out.row_stride - split, out[row] + split);
    }
  };
  set(key, make<std::byte>(type, columns.offsets(), write), level);
}

Offsets Editor::sizes(const std::function<std::int64_t(std::int64_t)>& rows_of) const {
  std::vector<std::int64_t> rows(graphs.size());
  for (std::int64_t graph = 0; graph < graphs.size(); ++graph) rows[graph] = rows_of(graph);
  return Offsets::from_sizes(rows);
}

Column Editor::without_values(const ValueType& type, const Offsets& rows) {
  return Column::flat(type, rows, {}, rows.total(), {});
}

std::pair<Column, std::byte*> Editor::allocate(const ValueType& type, const Offsets& rows) const {
  if (sizes_only) return {without_values(type, rows), nullptr};
  const std::int64_t bytes = volume(Shape{rows.total(), type.planes(), type.row_bytes()});
  const auto buffer = std::make_shared<Buffer>(pool_.allocate(bytes));
  const std::span values(buffer->get(), bytes);
  return {Column::contiguous(type, rows, values, buffer), values.data()};
}

Column Editor::convert(std::string_view key, const Column& column, DType dtype) const {
  const ValueType& from = column.type();
  if (from.dtype == dtype) return column;
  if (!can_offset(from.dtype) || !can_offset(dtype)) unsupported(key);
  const ValueType type{dtype, from.before, from.after};
  const std::int64_t planes = type.planes();
  return make<std::byte>(type, column.offsets(), [&](std::int64_t graph, Out<std::byte> out) {
    visit_offset_type(dtype, [&]<typename To>(To) {
      const std::int64_t size = sizeof(To);
      const Out<To> typed{reinterpret_cast<To*>(out.data), out.rows, out.row_stride / size,
                          out.plane_stride / size};
      visit_offset_type(from.dtype, [&]<typename From>(From) {
        convert_rows(View<From>(column, graph), planes, typed);
      });
    });
  });
}

Column Editor::filled(std::string_view key, const ValueType& type, const Offsets& rows,
                      std::span<const double> row) const {
  if (row.size() != 1 && (row.empty() || std::ssize(row) != type.row_size())) unsupported(key);
  std::vector<std::byte> pattern;
  for (const double value : row) {
    const auto element =
        encode(is_integer(type.dtype) ? Scalar(cast<std::int64_t>(value)) : value, type.dtype);
    if (!element) unsupported(key);
    pattern.insert(pattern.end(), element->begin(), element->begin() + item_size(type.dtype));
  }
  const auto [column, bytes] = allocate(type, rows);
  if (!sizes_only) fill_with(std::span(bytes, column.num_bytes()), pattern);
  return column;
}

Column Editor::stacked(const Column& head, const Column& tail) const {
  const Offsets rows = sizes(
      [&](std::int64_t graph) { return head.offsets().size(graph) + tail.offsets().size(graph); });
  const std::int64_t planes = head.type().planes();
  return make<std::byte>(head.type(), rows, [&](std::int64_t graph, Out<std::byte> out) {
    const View<std::byte> first(head, graph);
    const View<std::byte> second(tail, graph);
    for (std::int64_t plane = 0; plane < planes; ++plane) {
      copy_rows(first.piece, plane, first.rows, out.row_stride, out.plane(plane));
      copy_rows(second.piece, plane, second.rows, out.row_stride,
                out.plane(plane) + (first.rows * out.row_stride));
    }
  });
}

void Indices::fail_on(std::int64_t node) const {
  editor_->invalid(graph_, "found the index ", node, ", but there are ", targets_, " nodes");
}

void SortedEdges::sort(const Indices& edges, std::int64_t num_nodes, bool both_ways) {
  ends_.resize(edges.size());
  // Counts go two places on, so that filling the entries leaves each start in its place.
  starts_.assign(num_nodes + 2, 0);
  for (std::int64_t edge = 0; edge < edges.size(); ++edge) {
    const auto [source, target] = ends_[edge] = {edges(0, edge), edges(1, edge)};
    ++starts_[source + 2];
    if (both_ways) ++starts_[target + 2];
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  entries_.resize(starts_.back());
  for (std::int64_t edge = 0; edge < edges.size(); ++edge) {
    const auto [source, target] = ends_[edge];
    entries_[starts_[source + 1]++] = {target, edge};
    if (both_ways) entries_[starts_[target + 1]++] = {source, edge};
  }
  for (std::int64_t node = 0; node < num_nodes; ++node) {
    std::sort(entries_.begin() + starts_[node], entries_.begin() + starts_[node + 1]);
  }
}

}  // namespace isobatch::transforms

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "isobatch/transforms/chain.hpp"
#include "random.hpp"

namespace isobatch::transforms {

/// One graph's value of an attribute whose elements are of type `T`.
template <typename T>
struct View {
  View(const Column& column, std::int64_t graph)
      : rows(column.offsets().size(graph)), piece(column.piece(graph, rows)) {}

  const T* operator[](std::int64_t row) const { return at(0, row); }
  [[nodiscard]] const T* at(std::int64_t plane, std::int64_t row) const {
    return reinterpret_cast<const T*>(piece.row(plane, row));
  }

  std::int64_t rows;
  Piece piece;
};

/// Where one graph's rows of a new column go. The strides are in elements.
template <typename T>
struct Out {
  T* data;
  std::int64_t rows;
  std::int64_t row_stride;
  std::int64_t plane_stride;

  T* operator[](std::int64_t row) const { return data + (row * row_stride); }
  [[nodiscard]] T* plane(std::int64_t index) const { return data + (index * plane_stride); }
  /// Of a column with one plane.
  [[nodiscard]] std::span<T> values() const {
    return {data, static_cast<std::size_t>(rows * row_stride)};
  }
};

/// What a transform sees of some graphs, and the operations that all transforms are made of.
///
/// A transform says how large a new column is apart from what it holds. So the same code measures:
/// with `sizes_only`, the functions that would write values are never called.
class Editor {
 public:
  Editor(Graphs& edited, std::string_view name, std::uint64_t seed, bool only_sizes,
         const BufferPool& pool)
      : graphs(edited), sizes_only(only_sizes), name_(name), seed_(seed), pool_(pool) {}

  Graphs& graphs;
  bool sizes_only;

  template <typename... Parts>
  [[noreturn]] void invalid(std::int64_t graph, const Parts&... parts) const {
    fail<InvalidGraphError>("graph ", graphs.id(graph), ": ", name_, " ", parts...);
  }
  [[noreturn]] void unsupported(std::string_view key) const;

  /// The draws of this step for one graph.
  [[nodiscard]] Random random(std::int64_t graph) const {
    return Random(Random(seed_ ^ Random(graphs.id(graph)).bits()).bits());
  }

  /// Null if there is no such attribute. It is valid until the next change.
  [[nodiscard]] Attribute* find(std::string_view key) const;
  [[nodiscard]] Column need(std::string_view key) const;
  /// An attribute that is a float32 or float64 matrix.
  [[nodiscard]] Column floats(std::string_view key) const;
  /// "edge_index" or "face", as int64.
  [[nodiscard]] Column indices(std::string_view key) const;
  /// The columns of "pos".
  [[nodiscard]] std::int64_t dimensions() const { return floats("pos").type().row_size(); }
  void require_dimensions(std::int64_t wanted) const;
  /// Refuses outdated attributes, for a transform that could not tell what their rows are.
  void require_up_to_date(bool edges_matter) const;
  /// Throws for the first graph that has not `rows` of them. Bounds are not compared.
  void check_rows(std::string_view key, const Offsets& rows, std::string_view noun) const;

  void set(std::string_view key, Column column, Level level);
  void remove(std::string_view key);
  /// Call it when the nodes or the edges change, before setting what follows them.
  void outdate(Level level);
  /// Adds columns to "x" or "edge_attr", or without `cat` replaces it.
  void append(std::string_view key, const Column& columns, bool cat);

  /// The sizes `rows_of(graph)`.
  [[nodiscard]] Offsets sizes(const std::function<std::int64_t(std::int64_t)>& rows_of) const;

  /// A new column, of which `write(graph, Out<T>)` fills each graph's part. `T` is that of the
  /// type's dtype, or `std::byte`.
  template <typename T, typename Write>
  [[nodiscard]] Column make(const ValueType& type, const Offsets& rows, const Write& write) const {
    const auto [column, bytes] = allocate(type, rows);
    const std::int64_t stride = type.row_bytes() / std::int64_t{sizeof(T)};
    for (std::int64_t graph = 0; !sizes_only && graph < graphs.size(); ++graph) {
      write(graph, Out<T>{reinterpret_cast<T*>(bytes) + (rows.begin(graph) * stride),
                          rows.size(graph), stride, rows.total() * stride});
    }
    return column;
  }
  template <typename T, typename Write>
  [[nodiscard]] Column matrix(const Offsets& rows, std::int64_t width, const Write& write) const {
    return make<T>({dtype_of<T>(), {}, {width}}, rows, write);
  }
  [[nodiscard]] static Column without_values(const ValueType& type, const Offsets& rows);

  /// Floats become integers by truncation. `key` names the column in errors.
  [[nodiscard]] Column convert(std::string_view key, const Column& column, DType dtype) const;
  /// Every row holds `row`, which is one number or a whole row.
  [[nodiscard]] Column filled(std::string_view key, const ValueType& type, const Offsets& rows,
                              std::span<const double> row) const;
  /// Each graph's rows of `head`, and then those of `tail`, which has the same type.
  [[nodiscard]] Column stacked(const Column& head, const Column& tail) const;

 private:
  [[nodiscard]] std::pair<Column, std::byte*> allocate(const ValueType& type,
                                                       const Offsets& rows) const;

  std::string_view name_;
  std::uint64_t seed_;
  const BufferPool& pool_;
};

/// One graph's edges or faces. Each index is checked as it is read, since the memory is borrowed.
class Indices {
 public:
  /// They index `targets` rows.
  Indices(const Editor& editor, const Column& column, std::int64_t graph, std::int64_t targets)
      : editor_(&editor), view_(column, graph), graph_(graph), targets_(targets) {}

  [[nodiscard]] std::int64_t size() const { return view_.rows; }
  std::int64_t operator()(std::int64_t end, std::int64_t row) const {
    const std::int64_t node = *view_.at(end, row);
    if (node < 0 || node >= targets_) fail_on(node);
    return node;
  }

 private:
  [[noreturn]] void fail_on(std::int64_t node) const;

  const Editor* editor_;
  View<std::int64_t> view_;
  std::int64_t graph_;
  std::int64_t targets_;
};

/// One graph's edges, sorted by source, then by target, then by number.
class SortedEdges {
 public:
  struct Entry {
    std::int64_t target;
    std::int64_t edge;
    auto operator<=>(const Entry&) const = default;
  };

  /// With `both_ways`, each edge also appears reversed, under the same number.
  void sort(const Indices& edges, std::int64_t num_nodes, bool both_ways);
  [[nodiscard]] std::span<const Entry> from(std::int64_t source) const {
    return {entries_.data() + starts_[source], entries_.data() + starts_[source + 1]};
  }

 private:
  std::vector<std::pair<std::int64_t, std::int64_t>> ends_;
  std::vector<std::int64_t> starts_;
  std::vector<Entry> entries_;
};

/// Calls `visitor(T{})` with the C++ type of a column of `Editor::floats`.
template <typename Visitor>
auto visit_floats(const Column& column, const Visitor& visitor) {
  return column.type().dtype == DType::Float64 ? visitor(double{}) : visitor(float{});
}

/// The larger one, or NaN if either is, as in PyTorch.
template <typename T>
T larger(T a, T b) {
  return std::isnan(b) ? b : std::max(a, b);
}

inline void require_at_least(std::string_view transform, std::string_view argument,
                             std::int64_t value, std::int64_t least) {
  if (value < least || value >= kMaxRows) {
    fail(transform, ": ", argument, " must be from ", least, " to ", kMaxRows - 1, ", not ", value);
  }
}

}  // namespace isobatch::transforms

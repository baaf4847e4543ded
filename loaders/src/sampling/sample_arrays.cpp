#include "sample_arrays.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <type_traits>
#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "../padding.hpp"

namespace isobatch {
namespace {

using Kind = Output::Kind;

const SampledEdges& edges_of(const Sample& sample, int dimension) {
  const std::size_t index = dimension - sample.nodes.size();
  return index < sample.edges.size() ? sample.edges[index]
                                     : sample.lists[index - sample.edges.size()];
}

/// One plane of a column.
struct Rows {
  const std::byte* first;
  std::int64_t stride;
  std::int64_t count;
};

constexpr std::int64_t kLine = 64;

/// Writes whole cache lines without reading them first, and without pushing the graph's features
/// out of the cache.
class StreamingCopy {
 public:
  /// A smaller array is likely to be in the cache when the model reads it.
  static bool suits(std::int64_t row_bytes, std::int64_t rows) {
    constexpr std::int64_t kLargeArray = 4 << 20;
    return row_bytes % kLine == 0 && row_bytes * rows >= kLargeArray;
  }

  explicit StreamingCopy(std::int64_t bytes) : bytes_(bytes) {}
  StreamingCopy(const StreamingCopy&) = delete;
  StreamingCopy& operator=(const StreamingCopy&) = delete;

#ifdef __SSE2__
  ~StreamingCopy() { _mm_sfence(); }
  void operator()(std::byte* out, const std::byte* in) const {
    for (std::int64_t done = 0; done < bytes_; done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + done)));
    }
  }
#else
  ~StreamingCopy() = default;
  void operator()(std::byte* out, const std::byte* in) const { std::memcpy(out, in, bytes_); }
#endif

 private:
  std::int64_t bytes_;
};

/// Calls `body` with the best function for copying a row of an array.
template <typename Body>
void with_copy(std::int64_t row_bytes, std::int64_t rows, const Body& body) {
  const auto plain = [](auto bytes) {
    return [bytes](std::byte* out, const std::byte* in) { std::memcpy(out, in, bytes); };
  };
  if (row_bytes == 1) {
    body(plain(std::integral_constant<int, 1>{}));
  } else if (row_bytes == 4) {
    body(plain(std::integral_constant<int, 4>{}));
  } else if (row_bytes == 8) {
    body(plain(std::integral_constant<int, 8>{}));
  } else if (StreamingCopy::suits(row_bytes, rows)) {
    body(StreamingCopy(row_bytes));
  } else {
    body(plain(row_bytes));
  }
}

/// Copies the rows with the given ids, and calls `missing(i)` instead for an id out of range.
template <typename Copy, typename Missing>
void copy_chosen(Rows rows, std::span<const std::int64_t> ids, std::int64_t row_bytes,
                 std::byte* out, const Copy& copy, const Missing& missing) {
  constexpr std::int64_t kLinesAhead = 64;
  // The hardware follows a long row by itself.
  const std::int64_t lines = std::min<std::int64_t>((row_bytes + kLine - 1) / kLine, 8);
  const std::int64_t ahead = kLinesAhead / lines;
  const std::int64_t count = std::ssize(ids);
  const auto exists = [&](std::int64_t id) { return id >= 0 && id < rows.count; };
  for (std::int64_t i = 0; i < count; ++i) {
    if (i + ahead < count && exists(ids[i + ahead])) {
      const std::byte* later = rows.first + (ids[i + ahead] * rows.stride);
      for (std::int64_t line = 0; line < lines; ++line) __builtin_prefetch(later + (line * kLine));
    }
    if (exists(ids[i])) {
      copy(out + (i * row_bytes), rows.first + (ids[i] * rows.stride));
    } else {
      missing(i);
    }
  }
}

}  // namespace

const SampledRows& rows_of(const Sample& sample, int dimension) {
  if (dimension < std::ssize(sample.nodes)) return sample.nodes[dimension];
  return edges_of(sample, dimension);
}

Array SampleArrays::describe(const Output& output) const {
  switch (output.kind) {
    case Kind::Field: {
      const Field& field = schema_.fields()[output.index];
      return {field.type.dtype, field.type.shape(slots(field.level)), {}};
    }
    case Kind::Ptr: return {DType::Int64, {graph_slots() + 1}, {}};
    case Kind::Batch: return {DType::Int64, {slots(output.index)}, {}};
    case Kind::Mask: return {DType::Bool, {slots(output.index)}, {}};
    default: return {DType::Bool, {graph_slots()}, {}};
  }
}

void SampleArrays::blank(int field, std::int64_t plane, std::span<std::byte> out) const {
  if (budget_ != nullptr) {
    budget_->pad(field, plane, out);
    return;
  }
  const Field& spec = schema_.fields()[field];
  const auto fill = encode(spec.fill.value_or(std::int64_t{0}), spec.type.dtype);
  fill_with(out.data(), std::ssize(out), fill.value_or(ElementBytes{}), item_size(spec.type.dtype));
}

std::int64_t SampleArrays::repeats_in(int dimension) const {
  const bool has_repeats = batch_.sample.num_repeats > 0 && batch_.num_real_graphs > 0;
  return has_repeats && dimension < std::ssize(sample_.nodes) &&
                 sample_.nodes[dimension].num_seeds > 0
             ? batch_.sample.num_repeats
             : 0;
}

std::int64_t SampleArrays::real_extent(int dimension) const {
  return batch_.sample.real_rows[dimension] + repeats_in(dimension);
}

void SampleArrays::write_row_mask(int dimension, std::byte* out) const {
  write_mask(out, real_extent(dimension), slots(dimension));
  if (const std::int64_t repeats = repeats_in(dimension)) {
    std::memset(out + sample_.nodes[dimension].num_seeds, 0, repeats);
  }
}

void SampleArrays::gather(int field, std::int64_t part, std::int64_t parts, std::byte* out) const {
  const Field& spec = schema_.fields()[field];
  const std::optional<Column>& column = columns_[field];
  const std::int64_t row_bytes = spec.type.row_bytes();
  if (!column || row_bytes == 0) return;
  const std::int64_t count = column->offsets().total();
  const Piece piece = column->piece(0, count);
  const std::int64_t begin = taken(spec.level) * part / parts;
  const std::int64_t end = taken(spec.level) * (part + 1) / parts;
  const auto ids = std::span(rows_of(sample_, spec.level).ids).subspan(begin, end - begin);
  for (std::int64_t plane = 0; plane < spec.type.planes(); ++plane) {
    std::byte* const first = out + (((plane * slots(spec.level)) + begin) * row_bytes);
    const auto missing = [&](std::int64_t i) {
      if (ids[i] != -1) {
        fail<InvalidGraphError>("'", spec.name, "' has ", count, " rows, but the sample needs row ",
                                ids[i]);
      }
      blank(field, plane, std::span(first + (i * row_bytes), row_bytes));
    };
    with_copy(row_bytes, taken(spec.level), [&](const auto& copy) {
      copy_chosen({piece.row(plane, 0), piece.row_stride, count}, ids, row_bytes, first, copy,
                  missing);
    });
  }
}

void SampleArrays::write_rest(const Output& output, std::byte* out) const {
  const int index = output.index;
  auto* integers = reinterpret_cast<std::int64_t*>(out);
  switch (output.kind) {
    case Kind::Field: finish_field(index, out); break;
    case Kind::Ptr: write_bounds(index, integers); break;
    case Kind::Batch: write_graphs(index, integers); break;
    case Kind::Mask: write_row_mask(index, out); break;
    default: write_mask(out, batch_.num_real_graphs, graph_slots());
  }
}

void SampleArrays::finish_field(int field, std::byte* out) const {
  const Field& spec = schema_.fields()[field];
  auto* integers = reinterpret_cast<std::int64_t*>(out);
  if (spec.is_offset()) {
    write_ends(spec.level, integers);
    return;
  }
  if (!columns_[field]) std::ranges::copy(rows_of(sample_, spec.level).ids, integers);
  pad(field, out);
}

void SampleArrays::write_ends(int dimension, std::int64_t* out) const {
  const SampledEdges& edges = edges_of(sample_, dimension);
  for (const auto& [ends, type] : {std::pair(&edges.sources, edges.source_type),
                                   std::pair(&edges.targets, edges.target_type)}) {
    out = std::ranges::copy(*ends, out).out;
    if (spare(dimension) > 0) spread(out, 1, spare(dimension), taken(type), spare(type));
    out += spare(dimension);
  }
}

void SampleArrays::write_graphs(int dimension, std::int64_t* out) const {
  const SampledNodes& nodes = sample_.nodes[dimension];
  out = nodes.graphs.empty() ? std::fill_n(out, nodes.size(), 0)
                             : std::ranges::copy(nodes.graphs, out).out;
  const std::int64_t first = sample_.num_graphs;
  for (std::int64_t graph = first; graph < graph_slots(); ++graph) {
    out = std::fill_n(out, spare_share(spare(dimension), graph - first, graph_slots() - first),
                      graph);
  }
}

void SampleArrays::write_bounds(int dimension, std::int64_t* out) const {
  const std::int64_t first = sample_.num_graphs;
  if (first > 1) fail("the nodes of a sample of several graphs are not in the order of its graphs");
  out[0] = 0;
  out[first] = real_extent(dimension);
  const std::int64_t rest = slots(dimension) - out[first];
  for (std::int64_t graph = first; graph < graph_slots(); ++graph) {
    out[graph + 1] = out[graph] + spare_share(rest, graph - first, graph_slots() - first);
  }
}

void SampleArrays::pad(int field, std::byte* out) const {
  const Field& spec = schema_.fields()[field];
  const std::int64_t row_bytes = spec.type.row_bytes();
  for (std::int64_t plane = 0; plane < spec.type.planes(); ++plane) {
    const std::int64_t first = (plane * slots(spec.level)) + taken(spec.level);
    blank(field, plane, std::span(out + (first * row_bytes), spare(spec.level) * row_bytes));
  }
}

std::int64_t SampleArrays::padding_degree() const {
  std::int64_t degree = 0;
  int dimension = static_cast<int>(sample_.nodes.size());
  for (const SampledEdges& edges : sample_.edges) {
    const std::int64_t nodes = std::min(spare(edges.source_type), spare(edges.target_type));
    if (nodes > 0) degree = std::max(degree, (spare(dimension) + nodes - 1) / nodes);
    ++dimension;
  }
  return degree;
}

}  // namespace isobatch

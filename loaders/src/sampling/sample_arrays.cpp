#include "sample_arrays.hpp"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

#include "../padding.hpp"
#include "gather_rows.hpp"
#include "isobatch/core/rounding.hpp"

namespace isobatch {
namespace {

using Kind = Output::Kind;

const SampledEdges& edges_of(const Sample& sample, int dimension) {
  const std::size_t index = dimension - sample.nodes.size();
  return index < sample.edges.size() ? sample.edges[index]
                                     : sample.lists[index - sample.edges.size()];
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
    if (nodes > 0) degree = std::max(degree, divide_up(spare(dimension), nodes));
    ++dimension;
  }
  return degree;
}

}  // namespace isobatch

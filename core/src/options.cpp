#include "isobatch/core/options.hpp"

#include <algorithm>
#include <cmath>

#include "isobatch/core/machine.hpp"

namespace isobatch {
namespace {

void check_num_graphs(std::int64_t num_graphs) {
  if (num_graphs < 2 || num_graphs > kMaxSlots) {
    fail("num_graphs counts the padding graph, so it must be from 2 to ", kMaxSlots, ", not ",
         num_graphs);
  }
}

const char* remedy_for(const Dimension& dimension) {
  return dimension.kind == DimensionKind::Edges
             ? "; set num_edges to what a batch needs (left out, it is num_nodes * (num_nodes - 1))"
             : "; lower the budget";
}

std::int64_t slots_of(const Dimension& dimension, const FixedSizeOptions& options, int spare) {
  if (dimension.kind == DimensionKind::Counter) return 0;
  if (dimension.kind == DimensionKind::Graphs) {
    return volume(std::array{options.num_graphs, dimension.rows_per_graph});
  }
  const auto entry = options.slots.find(dimension.name);
  if (entry == options.slots.end()) fail("the options give no budget for ", dimension.name);
  const std::int64_t slots = entry->second;
  if (slots < spare) {
    fail("the budget for ", dimension.name, " is ", slots, ", but it must be at least ",
         std::array{"0", "1, a slot for padding", "2, a pair for padding"}[spare]);
  }
  if (slots > kMaxSlots) {
    fail("a budget of ", slots, " ", dimension.name, " is too large to allocate: the limit is ",
         kMaxSlots, remedy_for(dimension));
  }
  return slots;
}

Scalar pad_value_of(DimensionKind kind, const FixedSizeOptions& options) {
  switch (kind) {
    case DimensionKind::Nodes: return options.node_pad_value;
    case DimensionKind::Edges: return options.edge_pad_value;
    case DimensionKind::Graphs: return options.graph_pad_value;
    default: return std::int64_t{0};
  }
}

ElementBytes encoded(const Field& field, const Scalar& value) {
  const auto bytes = encode(value, field.type.dtype);
  if (!bytes) {
    fail("'", field.name, "' is ", name_of(field.type.dtype), ", which cannot hold the pad value ",
         to_string(value), "; give that field a value of its own, such as Field(fill=0)");
  }
  return *bytes;
}

ElementBytes fill_of(const Field& field, DimensionKind kind, const FixedSizeOptions& options) {
  if (field.ignore_index) return encoded(field, *field.ignore_index);
  if (field.is_offset() || !field.fill_values.empty()) return {};
  return encoded(field, field.fill.value_or(pad_value_of(kind, options)));
}

std::vector<std::vector<std::byte>> patterns_of(const Field& field, const ElementBytes& fill) {
  const std::int64_t size = item_size(field.type.dtype);
  if (field.fill_values.empty()) return {{fill.begin(), fill.begin() + size}};
  std::vector<std::vector<std::byte>> planes(field.type.planes());
  const std::size_t per_plane = field.fill_values.size() / planes.size();
  for (std::size_t i = 0; i < field.fill_values.size(); ++i) {
    const ElementBytes element = encoded(field, field.fill_values[i]);
    std::vector<std::byte>& plane = planes[i / per_plane];
    plane.insert(plane.end(), element.begin(), element.begin() + size);
  }
  return planes;
}

}  // namespace

FixedSizeOptions FixedSizeOptions::from_table(const GraphTable& table, std::int64_t batch_size) {
  check_num_graphs(batch_size);
  FixedSizeOptions options;
  options.num_graphs = batch_size;
  for (int d = 0; d < table.schema()->num_dimensions(); ++d) {
    const Dimension& dimension = table.schema()->dimensions()[d];
    if (!dimension.has_budget()) continue;
    options.slots[dimension.name] =
        volume(std::array{table.sizes(d).largest(), batch_size - 1}) + 1;
  }
  return options;
}

Budget::Budget(const Schema& schema, const FixedSizeOptions& options)
    : num_graphs_(options.num_graphs), pairs_spare_nodes_(options.pairs_spare_nodes) {
  check_num_graphs(num_graphs_);
  for (int d = 0; d < schema.num_dimensions(); ++d) {
    const Dimension& dimension = schema.dimensions()[d];
    int spare = dimension.has_budget() && schema.needs_spare(d) ? 1 : 0;
    if (pairs_spare_nodes_ && dimension.kind == DimensionKind::Nodes) spare = 2;
    slots_.push_back(slots_of(dimension, options, spare));
    capacity_.push_back(slots_.back() - spare);
  }
  check_memory(schema);
  for (const Field& field : schema.fields()) {
    check_index_range(schema, field);
    fills_.push_back(fill_of(field, schema.dimensions()[field.level].kind, options));
    patterns_.push_back(patterns_of(field, fills_.back()));
  }
}

void Budget::pad(int field, std::int64_t plane, std::span<std::byte> out) const {
  const std::vector<std::byte>& pattern = patterns_[field][patterns_[field].size() > 1 ? plane : 0];
  fill_with(out, pattern);
}

void Budget::check_memory(const Schema& schema) const {
  // Besides its fields, a slot may have an entry in a batch vector and in a mask.
  constexpr double kIndexBytes = sizeof(std::int64_t);
  std::vector<double> bytes(slots_.size(), kIndexBytes + 1);
  for (const Field& field : schema.fields()) {
    bytes[field.level] += static_cast<double>(field.type.planes() * field.type.row_bytes());
  }
  double total = 0;
  for (std::size_t d = 0; d < slots_.size(); ++d) {
    bytes[d] *= static_cast<double>(slots_[d]);
    total += bytes[d] + (2 * kIndexBytes * static_cast<double>(num_graphs_));
  }
  const auto memory = static_cast<double>(memory_bytes());
  if (total <= memory / 2) return;
  const auto largest = std::ranges::max_element(bytes) - bytes.begin();
  const auto gigabytes = [](double count) { return std::round(count / 1e8) / 10; };
  fail("a budget of ", slots_[largest], " ", schema.dimensions()[largest].name,
       " is too large to allocate: one batch would take ", gigabytes(total),
       " GB, over half of the ", gigabytes(memory), " GB of memory",
       remedy_for(schema.dimensions()[largest]));
}

void Budget::check_index_range(const Schema& schema, const Field& field) const {
  if (!is_integer(field.type.dtype)) return;
  for (const int target : field.offset_by) {
    if (slots_[target] > 0 && !encode(slots_[target] - 1, field.type.dtype)) {
      fail("'", field.name, "' is ", name_of(field.type.dtype), ", which overflows on a budget of ",
           slots_[target], " ", schema.dimensions()[target].name, "; store it as int64");
    }
  }
}

}  // namespace isobatch

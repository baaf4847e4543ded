#include "isobatch/core/schema.hpp"

#include <algorithm>
#include <utility>

namespace isobatch {

int Schema::add(Dimension dimension) {
  if (dimension.rows_per_graph < 0) {
    fail("the dimension ", dimension.name, " cannot have ", dimension.rows_per_graph, " rows");
  }
  if (!names_.insert(dimension.name).second) {
    fail("the schema already has a dimension named ", dimension.name);
  }
  dimensions_.push_back(std::move(dimension));
  return num_dimensions() - 1;
}

int Schema::add(Field field) {
  const auto check_dimension = [&](int dimension) {
    if (dimension < 0 || dimension >= num_dimensions()) {
      fail("'", field.name, "' refers to dimension ", dimension, ", but the schema has ",
           num_dimensions());
    }
  };
  check_dimension(field.level);
  std::ranges::for_each(field.offset_by, check_dimension);
  if (dimensions_[field.level].kind == DimensionKind::Counter) {
    fail("'", field.name, "' cannot have its rows in the counter ", dimensions_[field.level].name);
  }
  const std::int64_t lanes = volume(field.type.shape(1));
  if (field.offset_by.size() > 1 && std::ssize(field.offset_by) != lanes) {
    fail("'", field.name, "' of ", to_string(field.type), " must be offset by 1 or ", lanes,
         " dimensions, not ", field.offset_by.size());
  }
  if (field.is_offset() && !can_offset(field.type.dtype)) {
    fail("'", field.name, "' is ", name_of(field.type.dtype), ", which cannot take offsets");
  }
  if (field.is_offset() && (field.fill || !field.fill_values.empty())) {
    fail("'", field.name,
         "' holds indices, so its padding points at padding. Drop its fill value, ",
         "or pass offset=False if it holds none");
  }
  const Dimension& level = dimensions_[field.level];
  const Shape filled =
      field.type.shape(level.kind == DimensionKind::Graphs ? level.rows_per_graph : 1);
  const bool is_pair =
      level.kind == DimensionKind::Nodes && std::ssize(field.fill_values) == 2 * volume(filled);
  if (!field.fill_values.empty() && std::ssize(field.fill_values) != volume(filled) && !is_pair) {
    fail("'", field.name, "' needs fill values of the shape ", to_string(filled), ", not ",
         field.fill_values.size(), " of them");
  }
  if (field.ignore_index && (!field.is_offset() || *field.ignore_index >= 0 ||
                             !encode(*field.ignore_index, field.type.dtype))) {
    fail("'", field.name, "' cannot ignore the index ", *field.ignore_index,
         ": that takes a field of indices, and a negative value that ", name_of(field.type.dtype),
         " can hold");
  }
  indexed_.insert(field.offset_by.begin(), field.offset_by.end());
  if (field.is_offset()) anchors_.try_emplace(field.level, field.offset_by[0]);
  fields_.push_back(std::move(field));
  return num_fields() - 1;
}

bool Schema::needs_spare(int dimension) const {
  return dimensions_[dimension].kind == DimensionKind::Nodes || indexed_.contains(dimension);
}

std::optional<int> Schema::anchor(int dimension) const {
  const auto found = anchors_.find(dimension);
  return found == anchors_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace isobatch

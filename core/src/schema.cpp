#include "isobatch/core/schema.hpp"

#include <algorithm>
#include <utility>

namespace isobatch {

int Schema::add(Dimension dimension) {
  if (std::ranges::count(dimensions_, dimension.name, &Dimension::name) > 0) {
    fail("the schema already has a dimension named ", dimension.name);
  }
  if (dimension.rows_per_graph < 0) {
    fail("the dimension ", dimension.name, " cannot have ", dimension.rows_per_graph, " rows");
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
  if (field.is_offset() && field.fill) {
    fail("'", field.name, "' holds indices, so its padding points at padding; drop its fill value ",
         "or turn its offset off");
  }
  fields_.push_back(std::move(field));
  return num_fields() - 1;
}

bool Schema::needs_spare(int dimension) const {
  return dimensions_[dimension].kind == DimensionKind::Nodes ||
         std::ranges::any_of(fields_, [&](const Field& field) {
           return std::ranges::count(field.offset_by, dimension) > 0;
         });
}

std::optional<int> Schema::anchor(int dimension) const {
  for (const Field& field : fields_) {
    if (field.level == dimension && field.is_offset()) return field.offset_by[0];
  }
  return std::nullopt;
}

}  // namespace isobatch

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "isobatch/core/schema.hpp"

namespace isobatch::storage {

struct ObjectFiles {
  std::string name;
  std::string offsets;
  std::string values;
};

/// What `manifest.json` says about the columns. Every file has a plain name and a checksum.
struct Manifest {
  std::int64_t num_graphs = 0;
  Schema schema;
  /// By dimension; empty for one of the kind `Graphs`.
  std::vector<std::string> offset_files;
  /// By field.
  std::vector<std::string> value_files;
  std::vector<ObjectFiles> objects;
};

/// Throws `std::invalid_argument`, naming the entry at fault.
[[nodiscard]] Manifest parse_manifest(std::string_view text);

}  // namespace isobatch::storage

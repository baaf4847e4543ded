#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "isobatch/core/table.hpp"

namespace isobatch {

/// A field that is no array, such as a name: one JSON text for each graph, as uint8 rows.
struct ObjectField {
  std::string name;
  Column texts;
};

/// A table on disk, mapped into memory. Its parts keep their mappings alive on their own.
struct StoredTable {
  GraphTable table;
  std::vector<ObjectField> objects;
  /// The text of `manifest.json` that the rest was read by.
  std::string manifest;
};

/// Maps the table in `folder`, which docs/table-format.md describes. It reads the offsets and no
/// values, so it does not compare checksums. The files must not be changed in place while they are
/// mapped; replacing the table is safe, even during this call.
///
/// Throws `InvalidTableError` with the name of the file at fault, or
/// `std::filesystem::filesystem_error` if the system refuses.
[[nodiscard]] StoredTable open_table(const std::filesystem::path& folder);

}  // namespace isobatch

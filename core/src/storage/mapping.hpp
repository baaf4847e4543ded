#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "isobatch/core/offsets.hpp"

namespace isobatch::storage {

struct Mapping {
  std::span<const std::byte> bytes;
  Owner owner;
};

/// Maps a file for reading, and keeps no descriptor. The name must be that of a regular file
/// directly in the folder: a path, a link or a pipe throws `std::invalid_argument`.
[[nodiscard]] Mapping map_file(const std::filesystem::path& folder, const std::string& name);

/// Whether `name` can only mean a file in the folder itself, on any system.
[[nodiscard]] bool is_plain_name(const std::string& name);

}  // namespace isobatch::storage

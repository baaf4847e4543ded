#include "isobatch/core/stored_table.hpp"

#include <memory>
#include <system_error>
#include <utility>

#include "manifest.hpp"
#include "mapping.hpp"
#include "npy.hpp"

namespace isobatch {
namespace {

namespace fs = std::filesystem;

constexpr const char* kManifest = "manifest.json";
constexpr int kMostAttempts = 20;

/// Puts the file's name to whatever `read` finds wrong.
template <typename Read>
auto blaming(const fs::path& file, const Read& read) {
  try {
    return read();
  } catch (const std::invalid_argument& error) {
    fail<InvalidTableError>(file.string(), ": ", error.what());
  }
}

std::string_view text_of(const storage::Mapping& mapping) {
  return {reinterpret_cast<const char*>(mapping.bytes.data()), mapping.bytes.size()};
}

storage::Mapping map_manifest(const fs::path& folder) {
  return blaming(folder / kManifest, [&] { return storage::map_file(folder, kManifest); });
}

class TableReader {
 public:
  TableReader(const fs::path& folder, std::string_view text)
      : folder_(folder),
        text_(text),
        manifest_(blaming(folder / kManifest, [&] { return storage::parse_manifest(text); })) {}

  StoredTable read() {
    const auto schema = std::make_shared<const Schema>(std::move(manifest_.schema));
    std::vector<Offsets> sizes(schema->num_dimensions());
    for (int d = 0; d < schema->num_dimensions(); ++d) {
      sizes[d] = read_sizes(schema->dimensions()[d], manifest_.offset_files[d]);
    }
    std::vector<Column> columns;
    for (const Field& field : schema->fields()) {
      const std::string& name = manifest_.value_files[columns.size()];
      columns.push_back(read_column(name, field.type, sizes[field.level]));
    }
    std::vector<ObjectField> objects;
    objects.reserve(manifest_.objects.size());
    for (const auto& [name, offsets, values] : manifest_.objects) {
      objects.push_back({name, read_column(values, {DType::UInt8}, read_offsets(offsets))});
    }
    // A count that no file vouches for could keep any loop over the graphs busy for days.
    if (manifest_.num_graphs > mapped_bytes_) {
      fail<InvalidTableError>((folder_ / kManifest).string(), ": num_graphs is ",
                              manifest_.num_graphs, ", but the files hold nothing for so many");
    }
    return {{schema, manifest_.num_graphs, std::move(sizes), std::move(columns)},
            std::move(objects),
            std::string(text_)};
  }

 private:
  storage::Mapping map_values(const std::string& name, DType dtype, const Shape& shape) {
    storage::Mapping file = storage::map_file(folder_, name);
    mapped_bytes_ += std::ssize(file.bytes);
    return {storage::npy_values(file.bytes, dtype, shape), std::move(file.owner)};
  }

  Offsets read_sizes(const Dimension& dimension, const std::string& name) {
    if (dimension.kind != DimensionKind::Graphs) return read_offsets(name);
    return blaming(folder_ / kManifest, [&] {
      return Offsets::uniform(manifest_.num_graphs, dimension.rows_per_graph);
    });
  }

  Offsets read_offsets(const std::string& name) {
    return blaming(folder_ / name, [&] {
      auto [bytes, owner] = map_values(name, DType::Int64, {manifest_.num_graphs + 1});
      const auto* bounds = reinterpret_cast<const std::int64_t*>(bytes.data());
      return Offsets::view({bounds, bytes.size() / sizeof *bounds}, std::move(owner));
    });
  }

  Column read_column(const std::string& name, const ValueType& type, const Offsets& offsets) {
    return blaming(folder_ / name, [&] {
      auto [bytes, owner] = map_values(name, type.dtype, type.shape(offsets.total()));
      return Column::contiguous(type, offsets, bytes, std::move(owner));
    });
  }

  fs::path folder_;
  std::string_view text_;
  storage::Manifest manifest_;
  std::int64_t mapped_bytes_ = 0;
};

void require_table(const fs::path& folder) {
  std::error_code code;
  const bool is_folder = fs::is_directory(fs::status(folder, code));
  if (code) throw fs::filesystem_error("cannot open the table", folder, code);
  if (!is_folder || !fs::exists(fs::symlink_status(folder / kManifest))) {
    fail<InvalidTableError>(folder.string(), ": this is not a table, which is a folder with a ",
                            kManifest);
  }
}

}  // namespace

StoredTable open_table(const fs::path& folder) {
  require_table(folder);
  for (int attempt = 1;; ++attempt) {
    const storage::Mapping manifest = map_manifest(folder);
    const fs::file_time_type written = fs::last_write_time(folder / kManifest);
    try {
      return TableReader(folder, text_of(manifest)).read();
    } catch (const InvalidTableError&) {
      // A writer replaces the manifest first, and then removes the files that the old one names.
      const bool replaced = text_of(map_manifest(folder)) != text_of(manifest) ||
                            fs::last_write_time(folder / kManifest) != written;
      if (!replaced || attempt == kMostAttempts) throw;
    }
  }
}

}  // namespace isobatch

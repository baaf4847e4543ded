#include "manifest.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "mapping.hpp"

namespace isobatch::storage {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kFormat = "isobatch.table";
constexpr std::int64_t kVersion = 1;
constexpr std::size_t kMaxBytes = 16 << 20;
constexpr std::int64_t kMaxEntries = 1 << 14;
constexpr std::int64_t kMaxRank = 17;
// An array without rows is a few bytes whatever its other extents, yet loops run over its planes.
constexpr std::int64_t kMaxPlanes = 1 << 20;
constexpr std::int64_t kMaxRowSize = std::int64_t{1} << 36;
constexpr auto kKindNames =
    std::to_array<std::string_view>({"nodes", "edges", "own", "graphs", "counter"});

/// A JSON value that knows where it is, for messages.
class Entry {
 public:
  Entry(const Json& value, std::string place) : value_(&value), place_(std::move(place)) {}

  template <typename... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail(place_, " ", parts...);
  }

  [[nodiscard]] bool has(const std::string& key) const { return value_->contains(key); }
  [[nodiscard]] bool is_null() const { return value_->is_null(); }

  [[nodiscard]] Entry operator[](const std::string& key) const {
    std::string place = place_.empty() ? key : message(place_, ".", key);
    if (!has(key)) fail(place, " is missing");
    return {(*value_)[key], std::move(place)};
  }

  [[nodiscard]] std::vector<Entry> items(std::int64_t most) const {
    if (!value_->is_array() || std::ssize(*value_) > most) {
      refuse("must be a list of at most ", most, " entries");
    }
    std::vector<Entry> entries;
    for (const Json& item : *value_) {
      entries.emplace_back(item, message(place_, "[", entries.size(), "]"));
    }
    return entries;
  }

  [[nodiscard]] std::int64_t count(std::int64_t most) const {
    if (!value_->is_number_unsigned() || std::cmp_greater(value_->get<std::uint64_t>(), most)) {
      refuse("must be an integer from 0 to ", most);
    }
    return value_->get<std::int64_t>();
  }

  [[nodiscard]] const std::string& text() const {
    if (!value_->is_string()) refuse("must be a string");
    return value_->get_ref<const std::string&>();
  }

  [[nodiscard]] bool flag() const {
    if (!value_->is_boolean()) refuse("must be true or false");
    return value_->get<bool>();
  }

 private:
  const Json* value_;
  std::string place_;
};

void check_version(const Entry& root) {
  if (!root.has("format") || root["format"].text() != kFormat) {
    fail("it is not the manifest of a table: its format is not \"", kFormat, '"');
  }
  const std::int64_t version = root["version"].count(kMaxRows);
  if (version != kVersion) {
    fail("the table has version ", version, ", but this isobatch reads version ", kVersion,
         version > kVersion ? "; upgrade isobatch" : "");
  }
}

ValueType read_type(const Entry& field) {
  ValueType type{dtype_named(field["dtype"].text())};
  const Entry shape = field["shape"];
  int nulls = 0;
  for (const Entry& extent : shape.items(kMaxRank)) {
    if (extent.is_null()) {
      ++nulls;
    } else {
      (nulls == 0 ? type.before : type.after).push_back(extent.count(kMaxRowSize));
    }
  }
  if (nulls != 1) shape.refuse("must hold null once, for the axis along which graphs are joined");
  // An extent of zero must not hide the others.
  Shape nonzero = type.shape(1);
  std::ranges::replace(nonzero, 0, 1);
  if (volume(nonzero) > kMaxRowSize || type.planes() > kMaxPlanes) {
    shape.refuse("is too large: the limit is 2^36 elements, of which 2^20 before the null");
  }
  return type;
}

class ManifestReader {
 public:
  explicit ManifestReader(const Json& document) : root_(document, "") {}

  Manifest read() {
    check_version(root_);
    result_.num_graphs = root_["num_graphs"].count(kMaxRows);
    for (const Entry& entry : root_["dimensions"].items(kMaxEntries)) add_dimension(entry);
    for (const Entry& entry : root_["fields"].items(kMaxEntries)) add_field(entry);
    for (const Entry& entry : root_["objects"].items(kMaxEntries)) {
      result_.objects.push_back(
          {entry["name"].text(), file(entry["offsets"]), file(entry["values"])});
    }
    return std::move(result_);
  }

 private:
  [[nodiscard]] std::string file(const Entry& entry) const {
    const std::string& name = entry.text();
    if (!is_plain_name(name)) {
      entry.refuse("must name a file in the table's own folder, with a-z, 0-9, '_', '-' and '.'");
    }
    static_cast<void>(root_["files"][name].text());
    return name;
  }

  [[nodiscard]] int dimension(const Entry& entry) const {
    if (result_.schema.num_dimensions() == 0)
      entry.refuse("refers to a dimension, but none exists");
    return static_cast<int>(entry.count(result_.schema.num_dimensions() - 1));
  }

  void add_dimension(const Entry& entry) {
    const std::string_view name = entry["kind"].text();
    const auto kind = std::ranges::find(kKindNames, name) - kKindNames.begin();
    if (kind == std::ssize(kKindNames)) {
      entry["kind"].refuse("must be nodes, edges, own, graphs or counter");
    }
    Dimension dimension{entry["name"].text(), static_cast<DimensionKind>(kind)};
    const bool uniform = dimension.kind == DimensionKind::Graphs;
    if (uniform) dimension.rows_per_graph = entry["rows_per_graph"].count(kMaxRows);
    result_.offset_files.push_back(uniform ? "" : file(entry["offsets"]));
    result_.schema.add(std::move(dimension));
  }

  void add_field(const Entry& entry) {
    Field field{entry["name"].text(), read_type(entry), dimension(entry["dimension"])};
    for (const Entry& target : entry["offset_by"].items(kMaxPlanes)) {
      field.offset_by.push_back(dimension(target));
    }
    field.check_range = entry["check_range"].flag();
    result_.value_files.push_back(file(entry["values"]));
    result_.schema.add(std::move(field));
  }

  Entry root_;
  Manifest result_;
};

}  // namespace

Manifest parse_manifest(std::string_view text) {
  if (text.size() > kMaxBytes) fail("a manifest may have 16 MiB at most, not ", text.size(), " B");
  Json document;
  try {
    document = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail("it is not valid JSON: ", reason.substr(reason.find(' ') + 1, 200));
  }
  return ManifestReader(document).read();
}

}  // namespace isobatch::storage

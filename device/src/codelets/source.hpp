#pragma once

#include <string>
#include <string_view>

namespace poplar::detail {

/// A file given to `addCodelets`, after the preprocessor: later edits to it or to its headers do
/// not reach the graph, and do change the cache's key.
struct CodeletSource {
  std::string path;
  std::string text;
};

[[nodiscard]] CodeletSource read_codelet_source(const std::string& path);

/// Only names that pass these are ever written into generated source.
[[nodiscard]] bool is_identifier(std::string_view name);
/// A name with namespaces and template arguments: types, integers and enumerators.
[[nodiscard]] bool is_class_name(std::string_view name);

}  // namespace poplar::detail

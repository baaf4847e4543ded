#pragma once

#include <memory>
#include <string>
#include <vector>

#include "poplar/detail/Field.hpp"

namespace poplar::detail {

struct GraphState;

struct CodeletField {
  /// Empty if no vertex of the graph names it.
  std::string name;
  std::size_t offset;
  FieldType type;
};

struct Codelet {
  std::string name;
  CodeletType type{};
  std::vector<CodeletField> fields;
  /// Keeps compiled source loaded.
  std::shared_ptr<void> library;
};

/// One for each of the graph's class names. Compiles whatever is neither built in nor cached.
[[nodiscard]] std::vector<Codelet> find_codelets(const GraphState& graph);

}  // namespace poplar::detail

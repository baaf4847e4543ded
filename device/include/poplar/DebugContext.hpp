#pragma once

#include <string>
#include <utility>

namespace poplar {

/// The name of a tensor or step in errors and profiles. Any text will do.
class DebugContext {
 public:
  DebugContext() = default;
  DebugContext(const char* name) : path_(name != nullptr ? name : "") {}
  DebugContext(std::string name) : path_(std::move(name)) {}
  /// "parent/name".
  DebugContext(const DebugContext& parent, const std::string& name)
      : path_(parent.path_.empty() ? name : parent.path_ + "/" + name) {}

  const std::string& getPathName() const { return path_; }

 private:
  std::string path_;
};

}  // namespace poplar

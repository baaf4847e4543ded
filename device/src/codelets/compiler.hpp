#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace poplar::detail {

struct EmbeddedHeader {
  std::string_view path;
  std::string_view text;
};

/// The headers that codelets include, as they were when the library was built.
[[nodiscard]] std::span<const EmbeddedHeader> embedded_headers();

/// The host's C++ compiler, with a cache that only this user can write to. Processes may share it.
class Compiler {
 public:
  Compiler();

  [[nodiscard]] std::string preprocess(const std::filesystem::path& source) const;
  /// The diagnostics, if the preprocessed text does not compile.
  [[nodiscard]] std::optional<std::string> errors_in(const std::string& text) const;
  /// A loaded shared library; or null, with `errors` set.
  [[nodiscard]] std::shared_ptr<void> load(const std::string& text, std::string& errors) const;

 private:
  [[nodiscard]] std::filesystem::path header_folder() const;

  std::string program_;
  std::filesystem::path cache_;
};

}  // namespace poplar::detail

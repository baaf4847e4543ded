#include "catalog.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "../api/graph_state.hpp"
#include "compiler.hpp"
#include "isobatch/core/buffer.hpp"

namespace poplar::detail {
namespace {

using CompileError = graph_program_compilation_error;
using FieldNames = std::map<std::string, std::set<std::string>>;

constexpr const char* kEntryPoint = "isobatch_describe_codelets";
constexpr std::size_t kLongestName = 1024;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_';
}

std::string without_spaces(std::string name) {
  std::erase(name, ' ');
  return name;
}

/// Fills in the codelets that it hears of, unless they are known already.
class Collector final : public CodeletSink {
 public:
  explicit Collector(std::vector<Codelet>& codelets) {
    for (Codelet& wanted : codelets) wanted_.emplace(without_spaces(wanted.name), &wanted);
  }

  void collect(void (*describe)(CodeletSink&), std::shared_ptr<void> library = nullptr) {
    library_ = std::move(library);
    describe(*this);
    // One class may be spelt with spaces in several ways.
    for (auto entry = wanted_.begin(); entry != wanted_.end(); ++entry) {
      const Codelet& first = *wanted_.lower_bound(entry->first)->second;
      if (entry->second != &first)
        *entry->second = {entry->second->name, first.type, first.fields, first.library};
    }
  }

  void* codelet(const char* name, const CodeletType& type) override {
    const auto [found, end] = wanted_.equal_range(without_spaces(name));
    if (found == end || found->second->type.compute != nullptr) return nullptr;
    if (type.alignment > isobatch::kBufferAlignment) {
      fail<CompileError>("the class ", quote(name), " is aligned to more than 64 bytes");
    }
    current_ = found->second;
    current_->type = type;
    current_->library = library_;
    sample_ = isobatch::allocate_buffer(type.size);
    return std::memset(sample_.get(), 0, type.size);
  }

  void field(const char* name, const void* address, const FieldType& type) override {
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(sample_.get());
    if (offset >= current_->type.size) return;  // A static member.
    if (type.alignment > isobatch::kBufferAlignment) {
      fail<CompileError>("a field of ", quote(current_->name), " is aligned to more than 64 bytes");
    }
    std::erase_if(current_->fields, [&](const auto& known) { return known.offset == offset; });
    current_->fields.push_back({name != nullptr ? name : "", offset, type});
  }

 private:
  std::multimap<std::string, Codelet*> wanted_;
  std::shared_ptr<void> library_;
  Codelet* current_ = nullptr;
  isobatch::Buffer sample_;
};

/// Whether the class's own name, without namespaces and arguments, is a word of the text.
bool mentions(std::string_view text, std::string_view class_name) {
  std::string_view word = class_name.substr(0, class_name.find_first_of("< "));
  word.remove_prefix(word.rfind(':') + 1);
  for (auto at = text.find(word); at < text.size(); at = text.find(word, at + 1)) {
    const std::size_t end = at + word.size();
    if ((at == 0 || !is_word_character(text[at - 1])) &&
        (end == text.size() || !is_word_character(text[end]))) {
      return true;
    }
  }
  return false;
}

std::string with_descriptions(const CodeletSource& source, const FieldNames& classes,
                              bool construct) {
  std::ostringstream out;
  out << source.text << "\n# 1 \"<the classes and fields that the graph names>\"\n"
      << R"(extern "C" __attribute__((visibility("default"))) void )" << kEntryPoint
      << "(::poplar::detail::CodeletSink& sink_) {\n";
  for (const auto& [name, fields] : classes) {
    out << "::poplar::detail::describe< " << name << ", " << (construct ? "true" : "false")
        << ">(sink_, \"" << name << "\", [](auto& sample_, auto namer_) {\n";
    for (const std::string& field : fields) {
      out << "  namer_.ifPresent(\"" << field << "\", sample_, [](auto& v_) -> decltype((v_."
          << field << ")) { return v_." << field << "; });\n";
    }
    out << "});\n";
  }
  return out.str() + "}\n";
}

bool defines(const Compiler& compiler, const CodeletSource& source, const std::string& name) {
  return !compiler.errors_in(message(source.text, "\nstatic_assert(sizeof(", name, ") > 0);\n"));
}

void check_compiles(const Compiler& compiler, const CodeletSource& source) {
  if (const auto errors = compiler.errors_in(source.text)) {
    fail<CompileError>(quote(source.path), " does not compile:\n", *errors);
  }
}

[[noreturn]] void fail_unknown(const std::string& name) {
  fail<unknown_vertex_type>(
      "no codelet defines the vertex class ", quote(name),
      name.starts_with("popops::") || name.starts_with("poplin::")
          ? message(": call ", name.substr(0, name.find(':')), "::addCodelets(graph) first")
          : "");
}

/// The compiler is asked only where several files mention the class.
std::size_t source_of(const std::vector<CodeletSource>& sources, const std::string& name) {
  std::vector<std::size_t> candidates;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (mentions(sources[i].text, name)) candidates.push_back(i);
  }
  for (const std::size_t i : candidates) {
    if (i == candidates.back() || defines(Compiler(), sources[i], name)) return i;
    check_compiles(Compiler(), sources[i]);
  }
  fail_unknown(name);
}

std::shared_ptr<void> build(const CodeletSource& source, const FieldNames& classes) {
  const Compiler compiler;
  std::string errors;
  for (const bool construct : {true, false}) {
    auto library = compiler.load(with_descriptions(source, classes, construct), errors);
    if (library) return library;
  }
  check_compiles(compiler, source);
  for (const auto& [name, fields] : classes) {
    if (!defines(compiler, source, name)) fail_unknown(name);
  }
  fail<CompileError>("the codelets of ", quote(source.path), " cannot be built:\n", errors);
}

}  // namespace

bool is_identifier(std::string_view name) {
  return !name.empty() && name.size() <= kLongestName && !is_digit(name.front()) &&
         std::ranges::all_of(name, is_word_character);
}

bool is_class_name(std::string_view name) {
  if (name.size() > kLongestName || !is_identifier(name.substr(0, 1))) return false;
  int depth = 0;
  for (const char c : name) {
    if (c == '<') ++depth;
    if (c == '>' && --depth < 0) return false;
    const std::string_view allowed = depth > 0 ? ":<>, -" : ":>";
    if (!is_word_character(c) && allowed.find(c) == std::string_view::npos) return false;
  }
  return depth == 0 && name.back() != ':';
}

CodeletSource read_codelet_source(const std::string& path) {
  std::error_code ignored;
  if (path.find('\0') != std::string::npos || !std::filesystem::is_regular_file(path, ignored)) {
    fail<CompileError>("addCodelets: ", quote(path), " is not a file");
  }
  if (path.ends_with(".gp") || path.ends_with(".S")) {
    fail<CompileError>("addCodelets: ", quote(path), " is for an IPU's processor; give C++ source");
  }
  return {path, Compiler().preprocess(path)};
}

std::vector<Codelet> find_codelets(const GraphState& graph) {
  std::vector<Codelet> codelets(graph.class_names.size());
  for (std::uint32_t i = 0; i < codelets.size(); ++i) codelets[i].name = graph.class_names[i];
  Collector collector(codelets);
  for (const auto describe : graph.built_in) collector.collect(describe);

  std::vector<std::set<std::uint32_t>> named(codelets.size());
  for (const VertexRecord& vertex : graph.vertices) {
    if (codelets[vertex.class_name].type.compute != nullptr) continue;
    for (const FieldSetting& setting : vertex.settings)
      named[vertex.class_name].insert(setting.name);
  }
  std::map<std::size_t, FieldNames> wanted;
  std::map<std::string, std::string> spellings;
  for (std::size_t i = 0; i < codelets.size(); ++i) {
    if (codelets[i].type.compute != nullptr) continue;
    const std::string& name =
        spellings.try_emplace(without_spaces(codelets[i].name), codelets[i].name).first->second;
    auto& fields = wanted[source_of(graph.sources, name)][name];
    for (const std::uint32_t field : named[i]) fields.insert(graph.field_names[field]);
  }
  for (const auto& [source, classes] : wanted) {
    const auto library = build(graph.sources[source], classes);
    void* const entry = dlsym(library.get(), kEntryPoint);
    if (entry == nullptr) fail<CompileError>("a cached codelet is damaged: ", dlerror());
    collector.collect(reinterpret_cast<void (*)(CodeletSink&)>(entry), library);
  }
  return codelets;
}

}  // namespace poplar::detail

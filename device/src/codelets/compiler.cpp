#include "compiler.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <vector>

#include "../api/values.hpp"

// NOLINTNEXTLINE(readability-redundant-declaration): POSIX leaves it to the program.
extern char** environ;

namespace poplar::detail {
namespace {

namespace fs = std::filesystem;
using Error = graph_program_compilation_error;

constexpr std::size_t kLongestDiagnostics = 8000;

std::string setting(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path cache_root() {
  if (const fs::path own = setting("ISOBATCH_CACHE_DIR"); !own.empty()) return fs::absolute(own);
  if (const fs::path all = setting("XDG_CACHE_HOME"); all.is_absolute()) return all / "isobatch";
  if (const fs::path home = setting("HOME"); home.is_absolute()) return home / ".cache/isobatch";
  fail<Error>("codelets need a cache folder: set ISOBATCH_CACHE_DIR or HOME");
}

// Whoever can write to the cache can run code in this process.
fs::path private_cache() {
  fs::path folder = cache_root() / "codelets";
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  struct stat status{};
  if ((mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      lstat(folder.c_str(), &status) != 0) {
    fail<Error>("the codelet cache ", quote(folder.string()),
                " cannot be made: ", std::strerror(errno), ". Set ISOBATCH_CACHE_DIR");
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail<Error>("the codelet cache ", quote(folder.string()),
                " must be a folder of this user's that nobody else can write to");
  }
  return folder;
}

std::string read_file(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

void write_file(const fs::path& path, std::string_view text) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  std::ofstream file(path, std::ios::binary);
  if (!(file << text).flush()) fail<Error>(quote(path.string()), " cannot be written");
}

std::string digest(const std::string& text) {
  return message(std::hex, std::hash<std::string>{}(text));
}

/// A folder to work in. It is removed, unless it becomes an entry of the cache.
class Workspace {
 public:
  explicit Workspace(const fs::path& cache) {
    std::string name = cache / "work-XXXXXX";
    if (mkdtemp(name.data()) == nullptr) {
      fail<Error>(quote(cache.string()), " cannot be written: ", std::strerror(errno));
    }
    path_ = name;
  }
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path operator/(std::string_view name) const { return path_ / name; }
  /// An entry appears whole or not at all. If another process was first, its entry stays.
  void publish(const fs::path& entry) const {
    std::error_code ignored;
    fs::rename(path_, entry, ignored);
  }

 private:
  fs::path path_;
};

/// Runs the compiler without a shell, and returns what it printed if it failed.
std::optional<std::string> compile(const std::string& program, std::vector<std::string> arguments,
                                   const Workspace& work) {
  arguments.insert(arguments.begin(), {program, "-std=gnu++17", "-O2", "-fPIC", "-w"});
  std::vector<char*> words(arguments.size() + 1);
  for (std::size_t i = 0; i < arguments.size(); ++i) words[i] = arguments[i].data();
  const fs::path log = work / "log";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    fail<Error>("codelet source needs a C++ compiler, but ", quote(program),
                " cannot be run: ", std::strerror(error), ". Set ISOBATCH_CXX");
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail<Error>("the compiler's result is lost: ", std::strerror(errno));
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return std::nullopt;
  return read_file(log).substr(0, kLongestDiagnostics);
}

std::shared_ptr<void> open_library(const fs::path& path) {
  void* const library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  return library != nullptr ? std::shared_ptr<void>(library, dlclose) : nullptr;
}

}  // namespace

Compiler::Compiler() : program_(setting("ISOBATCH_CXX")), cache_(private_cache()) {
  if (program_.empty()) program_ = "c++";
}

fs::path Compiler::header_folder() const {
  std::string all;
  for (const EmbeddedHeader& header : embedded_headers()) all += header.text;
  fs::path folder = cache_ / ("include-" + digest(all));
  if (!fs::exists(folder)) {
    const Workspace work(cache_);
    for (const auto& [path, text] : embedded_headers()) write_file(work / path, text);
    work.publish(folder);
  }
  return folder;
}

std::string Compiler::preprocess(const fs::path& source) const {
  const fs::path headers = header_folder();
  const Workspace work(cache_);
  // An absolute path cannot be taken for an option.
  const auto errors = compile(program_,
                              {"-E", "-I", headers, "-include", headers / "poplar/HalfFloat.hpp",
                               "-include", headers / "poplar/detail/Describe.hpp", "-x", "c++",
                               fs::absolute(source), "-o", work / "source.ii"},
                              work);
  if (errors) fail<Error>(quote(source.string()), " does not compile:\n", *errors);
  return read_file(work / "source.ii");
}

std::optional<std::string> Compiler::errors_in(const std::string& text) const {
  const Workspace work(cache_);
  write_file(work / "source.ii", text);
  return compile(program_, {"-fsyntax-only", work / "source.ii"}, work);
}

std::shared_ptr<void> Compiler::load(const std::string& text, std::string& errors) const {
  utsname host{};
  uname(&host);
  const fs::path entry = cache_ / digest(message(host.machine, '\n', program_, '\n', text));
  // The source is kept and compared, so the digest need not be free of collisions.
  if (fs::exists(entry)) {
    if (read_file(entry / "source.ii") == text) {
      if (auto library = open_library(entry / "codelets.so")) return library;
    }
    std::error_code ignored;
    fs::remove_all(entry, ignored);
  }
  const Workspace work(cache_);
  write_file(work / "source.ii", text);
  const auto failure =
      compile(program_,
              {"-shared", "-fvisibility=hidden", "-fno-strict-aliasing", "-ffp-contract=off",
               work / "source.ii", "-o", work / "codelets.so"},
              work);
  auto library = failure ? nullptr : open_library(work / "codelets.so");
  if (library) {
    work.publish(entry);
  } else {
    errors = failure ? *failure : message(dlerror());
  }
  return library;
}

}  // namespace poplar::detail

#pragma once

#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>

#include "storage.hpp"

namespace poplar::detail {

/// The host's end of a stream: a callback, or else a ring of entries.
struct StreamEnd {
  std::function<void(void*)> callback{};
  std::byte* begin = nullptr;
  std::size_t bytes = 0;
  std::size_t position = 0;
  bool is_connected = false;
};

struct Host {
  std::vector<StreamEnd> streams;
  std::ostream* printed = nullptr;
};

class LoadedVertices;

/// An executable that is loaded: its variables, its vertices, and what has run.
class Machine {
 public:
  explicit Machine(const Executable& executable);
  ~Machine();

  void run(const Instructions& program, Host& host);
  void read(const Region& region, std::byte* out) const;
  void write(const Region& region, const std::byte* in) const;
  /// By step.
  [[nodiscard]] const std::vector<std::uint64_t>& executions() const { return executions_; }

 private:
  void take(std::uint32_t number, Host& host);
  void stream(const Step& step, StreamEnd& end);
  /// What the step reads, until the next call.
  std::byte* fetch(const Step& step);

  const Executable& executable_;
  Storage storage_;
  std::vector<std::unique_ptr<LoadedVertices>> vertices_;
  std::vector<std::uint64_t> executions_;
  Bytes scratch_;
};

struct EngineState {
  Executable executable;
  Host host;
  std::unique_ptr<Machine> machine;
  bool has_run = false;
  bool is_running = false;
  /// Where `autoReport.all` writes.
  std::optional<std::string> report_folder;

  /// Throws if there is none of that number.
  [[nodiscard]] const Instructions& program(unsigned index) const {
    if (index >= executable.programs.size()) {
      fail<runtime_error>("there is no program ", index, ": the engine has ",
                          executable.programs.size());
    }
    return executable.programs[index];
  }
};

}  // namespace poplar::detail

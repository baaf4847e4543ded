#pragma once

// Programs written for Poplar count on this header for the first four.
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>
//
#include <functional>
#include <iosfwd>
#include <memory>

#include "poplar/Graph.hpp"

namespace poplar {
namespace detail {
struct EngineState;
}  // namespace detail

/// Checked programs, ready to run on the simulator. It does not refer to the graph once it is
/// built. One thread at a time may use an engine.
class Engine {
 public:
  Engine(const Graph& graph, const program::Program& program, const OptionFlags& options = {});
  Engine(const Graph& graph, ArrayRef<program::Program> programs, const OptionFlags& options = {});
  Engine(Engine&& other) noexcept;
  Engine& operator=(Engine&& other) noexcept;
  ~Engine();

  /// Gives every variable its initial value, or zero. They then keep their values between runs.
  void load(const Device& device);
  void run(unsigned index = 0);
  void loadAndRun(const Device& device, unsigned index = 0);

  /// Every copy uses the same entry.
  void connectStream(const std::string& handle, void* entry);
  /// A ring of whole entries: each copy uses the next one.
  void connectStream(const std::string& handle, void* begin, void* end);
  /// Each copy calls back with one entry, to fill or to read.
  void connectStreamToCallback(const std::string& handle, std::function<void(void*)> callback);

  /// The buffer has exactly the tensor's size.
  void writeTensor(const std::string& handle, const void* begin, const void* end);
  void readTensor(const std::string& handle, void* begin, void* end);

  /// The stream must outlive the runs.
  void setPrintTensorStream(std::ostream& stream);
  /// Of all runs since loading or, if there were none, of one run of the first program.
  void printProfileSummary(std::ostream& out, const OptionFlags& options = {}) const;

  const detail::EngineState& state() const;

 private:
  detail::EngineState& edit();

  std::unique_ptr<detail::EngineState> state_;
};

}  // namespace poplar

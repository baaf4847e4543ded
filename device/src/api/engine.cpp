#include "poplar/Engine.hpp"

#include <filesystem>
#include <fstream>
#include <iostream>
#include <numeric>

#include "../simulator/machine.hpp"
#include "isobatch/core/machine.hpp"
#include "options.hpp"

namespace poplar {
namespace {

using detail::EngineState;
using detail::fail;
using detail::quote;
using isobatch::device::Profile;

constexpr std::size_t kLargestNamed = 5;

void check_fits(const Profile& footprint) {
  if (footprint.fits()) return;
  const std::span contents = footprint.fullest_tile_contents;
  std::string largest;
  for (const auto& use : contents.first(std::min(contents.size(), kLargestNamed))) {
    largest += detail::message(largest.empty() ? "" : ", ", quote(use.name), " (", use.bytes, ')');
  }
  fail<graph_memory_allocation_error>(
      "tile ", footprint.fullest_tile, " needs ", footprint.max_tile_bytes, " bytes but has ",
      footprint.target.getBytesPerTile(), ". Largest on it: ", largest);
}

Profile summary_of(const Engine& engine) {
  return engine.state().has_run ? isobatch::device::executed_profile(engine)
                                : isobatch::device::estimate_profile(engine);
}

void write_report(const Engine& engine, const std::filesystem::path& folder) {
  const Profile profile = summary_of(engine);
  std::error_code ignored;
  std::filesystem::create_directories(folder, ignored);
  if (!(std::ofstream(folder / "profile.json") << to_json(profile) << std::flush) ||
      !(std::ofstream(folder / "profile.txt") << to_text(profile) << std::flush)) {
    fail<invalid_option>("autoReport.directory ", quote(folder.string()), " cannot be written");
  }
}

detail::Machine& machine_of(const EngineState& state) {
  if (!state.machine) fail<runtime_error>("the engine is not loaded: call load(device) first");
  return *state.machine;
}

void check_idle(const EngineState& state) {
  if (state.is_running)
    fail<runtime_error>("a stream's callback cannot run, load or connect its engine");
}

std::size_t stream_named(const EngineState& state, const std::string& handle) {
  check_idle(state);
  const auto& streams = state.executable.streams;
  const auto found = std::ranges::find(streams, handle, &detail::Stream::handle);
  if (found == streams.end()) fail<stream_connection_error>("there is no stream ", quote(handle));
  return found - streams.begin();
}

std::ptrdiff_t distance(const void* begin, const void* end) {
  return begin == nullptr
             ? 0
             : static_cast<const std::byte*>(end) - static_cast<const std::byte*>(begin);
}

const detail::Region& region_for(const std::map<std::string, detail::Region>& handles,
                                 std::string_view creator, const std::string& handle,
                                 std::ptrdiff_t bytes) {
  const auto found = handles.find(handle);
  if (found == handles.end()) {
    fail<tensor_io_state_error>(creator, " was not called with the handle ", quote(handle));
  }
  if (std::cmp_not_equal(bytes, found->second.bytes())) {
    fail<tensor_io_state_error>("the tensor of the handle ", quote(handle), " has ",
                                found->second.bytes(), " bytes, but the buffer has ", bytes);
  }
  return found->second;
}

}  // namespace

Engine::Engine(const Graph& graph, const program::Program& program, const OptionFlags& options)
    : Engine(graph, ArrayRef<program::Program>(&program, 1), options) {}

Engine::Engine(const Graph& graph, ArrayRef<program::Program> programs, const OptionFlags& options)
    : state_(std::make_unique<EngineState>()) {
  const detail::Options given(options, "Engine",
                              {"autoReport.all", "autoReport.directory", "debug.allowOutOfMemory",
                               "debug.instrument", "debug.retainDebugInformation"});
  // Every engine keeps its names and has a profile, so these are only checked.
  static_cast<void>(given.flag("debug.instrument"));
  static_cast<void>(given.flag("debug.retainDebugInformation"));
  if (programs.empty()) fail<control_program_error>("an Engine needs at least one program");
  state_->executable = detail::compile(graph.state(), programs);
  state_->host = {std::vector<detail::StreamEnd>(graph.state().streams.size()), &std::cout};
  if (given.flag("autoReport.all")) {
    write_report(*this, state_->report_folder.emplace(given.text("autoReport.directory", ".")));
  }
  if (!given.flag("debug.allowOutOfMemory")) check_fits(state_->executable.footprint);
}

Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;
Engine::~Engine() = default;

const EngineState& Engine::state() const {
  if (!state_) fail<runtime_error>("this Engine has been moved from");
  return *state_;
}

EngineState& Engine::edit() {
  static_cast<void>(state());
  return *state_;
}

void Engine::load(const Device& device) {
  EngineState& engine = edit();
  check_idle(engine);
  const auto figures = [](const Target& t) {
    return detail::message(t.getNumTiles(), " tiles of ", t.getBytesPerTile(), " bytes and ",
                           t.getNumWorkerContexts(), " workers");
  };
  const detail::Executable& executable = engine.executable;
  if (figures(device.getTarget()) != figures(executable.footprint.target)) {
    fail<runtime_error>("the engine was built for ", figures(executable.footprint.target),
                        ", but the device has ", figures(device.getTarget()));
  }
  check_fits(executable.footprint);
  const auto bytes = std::reduce(executable.buffer_sizes.begin(), executable.buffer_sizes.end());
  if (std::cmp_greater(bytes, isobatch::memory_bytes())) {
    fail<runtime_error>("the variables take ", bytes, " bytes, which is more than this host has");
  }
  engine.machine.reset();
  engine.machine = std::make_unique<detail::Machine>(executable);
  engine.has_run = false;
}

void Engine::run(unsigned index) {
  EngineState& engine = edit();
  check_idle(engine);
  detail::Machine& machine = machine_of(engine);
  const detail::Instructions& program = engine.program(index);
  engine.has_run = engine.is_running = true;
  try {
    machine.run(program, engine.host);
  } catch (...) {
    engine.is_running = false;
    throw;
  }
  engine.is_running = false;
  if (engine.report_folder) write_report(*this, *engine.report_folder);
}

void Engine::loadAndRun(const Device& device, unsigned index) {
  load(device);
  run(index);
}

void Engine::connectStream(const std::string& handle, void* entry) {
  const std::size_t bytes = state().executable.streams[stream_named(state(), handle)].bytes();
  connectStream(handle, entry, entry != nullptr ? static_cast<std::byte*>(entry) + bytes : nullptr);
}

void Engine::connectStream(const std::string& handle, void* begin, void* end) {
  const std::size_t stream = stream_named(state(), handle);
  const auto entry = static_cast<std::ptrdiff_t>(state().executable.streams[stream].bytes());
  const std::ptrdiff_t bytes = distance(begin, end);
  if (bytes < entry || (entry > 0 && bytes % entry != 0)) {
    fail<stream_connection_error>("the stream ", quote(handle), " has entries of ", entry,
                                  " bytes, but its buffer has ", bytes);
  }
  edit().host.streams[stream] = {.begin = static_cast<std::byte*>(begin),
                                 .bytes = static_cast<std::size_t>(bytes),
                                 .is_connected = true};
}

void Engine::connectStreamToCallback(const std::string& handle,
                                     std::function<void(void*)> callback) {
  const std::size_t stream = stream_named(state(), handle);
  if (!callback)
    fail<stream_connection_error>("the stream ", quote(handle), " is given no callback");
  edit().host.streams[stream] = {.callback = std::move(callback), .is_connected = true};
}

void Engine::writeTensor(const std::string& handle, const void* begin, const void* end) {
  machine_of(edit()).write(
      region_for(state().executable.host_writes, "createHostWrite", handle, distance(begin, end)),
      static_cast<const std::byte*>(begin));
}

void Engine::readTensor(const std::string& handle, void* begin, void* end) {
  machine_of(edit()).read(
      region_for(state().executable.host_reads, "createHostRead", handle, distance(begin, end)),
      static_cast<std::byte*>(begin));
}

void Engine::setPrintTensorStream(std::ostream& stream) { edit().host.printed = &stream; }

void Engine::printProfileSummary(std::ostream& out, const OptionFlags& options) const {
  const detail::Options given(options, "printProfileSummary", {"showExecutionSteps"});
  out << to_text(summary_of(*this), given.flag("showExecutionSteps"));
}

}  // namespace poplar

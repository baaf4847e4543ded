#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "poplar/Engine.hpp"

// Part of `isobatch::poplar`, so it is C++11.
namespace isobatch {
namespace device {

struct Cycles {
  std::uint64_t compute = 0;
  std::uint64_t exchange = 0;
  std::uint64_t sync = 0;
  /// Streams and printing.
  std::uint64_t host = 0;

  std::uint64_t on_chip() const { return compute + exchange + sync; }
};

enum class StepKind : std::uint8_t { Compute, Copy, FromHost, ToHost, Print, Branch };

/// Every figure but `executions` is for one execution.
struct StepProfile {
  std::string name;
  StepKind kind = StepKind::Compute;
  std::uint64_t executions = 0;
  Cycles cycles;
  /// Whether the constants behind `cycles` were fitted to measurements of this op on this target.
  bool calibrated = false;
  /// Received by all tiles together.
  std::uint64_t exchange_bytes = 0;
  std::uint64_t host_bytes = 0;
  std::uint64_t flops = 0;
  std::uint64_t vertices = 0;
  /// These count as no cycles.
  std::uint64_t vertices_without_estimate = 0;
  /// Those with a vertex.
  unsigned tiles = 0;
  /// The mean compute cycles of all the target's tiles, over those of the busiest.
  double tile_balance = 0;
  /// What the fullest tile holds during the step.
  std::uint64_t max_tile_bytes = 0;
};

struct MemoryUse {
  std::string name;
  std::uint64_t bytes;
};

/// Estimates from the simulator. Memory is for all of an engine's programs.
struct Profile {
  poplar::Target target;
  /// Over all executions.
  Cycles cycles;
  /// Whether all on-chip cycles are from calibrated steps.
  bool calibrated = false;
  /// In the order of their first appearance.
  std::vector<StepProfile> steps;
  /// The compute cycles of all tiles, over those that they spend computing or waiting for another.
  double tile_balance = 0;
  std::vector<std::uint64_t> tile_compute_cycles;

  /// The most that each tile holds at any step.
  std::vector<std::uint64_t> tile_bytes;
  std::uint64_t max_tile_bytes = 0;
  unsigned fullest_tile = 0;
  /// What that tile holds when it is fullest, largest first: tensors, exchange buffers and
  /// vertices.
  std::vector<MemoryUse> fullest_tile_contents;

  bool fits() const { return max_tile_bytes <= target.getBytesPerTile(); }
};

/// One run of a program, without running it. An `If` counts as its costlier branch.
Profile estimate_profile(const poplar::Engine& engine, unsigned program = 0);
/// What has run since the engine was loaded.
Profile executed_profile(const poplar::Engine& engine);

std::string to_text(const Profile& profile, bool with_steps = true);
/// Bytes of a name that are not UTF-8 become U+FFFD.
std::string to_json(const Profile& profile);
/// As the reports spell it.
const char* name_of(StepKind kind);

}  // namespace device
}  // namespace isobatch

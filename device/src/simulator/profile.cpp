#include <algorithm>

#include "machine.hpp"

namespace isobatch::device {
namespace {

using poplar::detail::Executable;
using poplar::detail::Instruction;
using poplar::detail::Instructions;
using Executions = std::map<std::uint32_t, std::uint64_t>;

void add_product(std::uint64_t& total, std::uint64_t a, std::uint64_t b) {
  if (__builtin_mul_overflow(a, b, &a) || __builtin_add_overflow(total, a, &total)) {
    fail<poplar::control_program_error>("the profile's counts do not fit 64 bits");
  }
}

std::uint64_t cycles_of(const Executable& executable, const Executions& executions) {
  std::uint64_t total = 0;
  for (const auto& [step, count] : executions) {
    const Cycles& cycles = executable.steps[step].profile.cycles;
    add_product(total, count, cycles.on_chip() + cycles.host);
  }
  return total;
}

// NOLINTNEXTLINE(misc-no-recursion): programs have a limited depth.
Executions count_executions(const Executable& executable, const Instructions& program) {
  Executions executions;
  for (const Instruction& instruction : program) {
    const bool is_loop = instruction.kind == Instruction::Kind::Repeat;
    if (!is_loop) add_product(executions[instruction.step], 1, 1);
    const Executions body = count_executions(executable, instruction.body);
    const Executions otherwise = count_executions(executable, instruction.otherwise);
    const bool takes_body = cycles_of(executable, body) >= cycles_of(executable, otherwise);
    for (const auto& [step, count] : takes_body ? body : otherwise) {
      add_product(executions[step], count, is_loop ? instruction.count : 1);
    }
  }
  return executions;
}

Profile profile_of(const Executable& executable, const Executions& executions) {
  Profile profile = executable.footprint;
  profile.tile_compute_cycles.resize(profile.target.getNumTiles());
  // No partial sum can overflow if the whole does not.
  static_cast<void>(cycles_of(executable, executions));
  double computed = 0;
  bool has_uncalibrated = false;
  for (const auto& [number, count] : executions) {
    if (count == 0) continue;
    const auto& step = executable.steps[number];
    const Cycles& cycles = step.profile.cycles;
    profile.steps.push_back(step.profile);
    profile.steps.back().executions = count;
    profile.cycles.compute += count * cycles.compute;
    profile.cycles.exchange += count * cycles.exchange;
    profile.cycles.sync += count * cycles.sync;
    profile.cycles.host += count * cycles.host;
    has_uncalibrated = has_uncalibrated || (cycles.on_chip() > 0 && !step.profile.calibrated);
    for (const auto& [tile, own] : step.compute_cycles)
      profile.tile_compute_cycles[tile] += count * own;
    computed += step.profile.tile_balance * static_cast<double>(count * cycles.compute);
  }
  profile.calibrated = profile.cycles.on_chip() > 0 && !has_uncalibrated;
  if (computed > 0) profile.tile_balance = computed / static_cast<double>(profile.cycles.compute);
  return profile;
}

}  // namespace

Profile estimate_profile(const poplar::Engine& engine, unsigned program) {
  const auto& state = engine.state();
  return profile_of(state.executable, count_executions(state.executable, state.program(program)));
}

Profile executed_profile(const poplar::Engine& engine) {
  const auto& state = engine.state();
  Executions executions;
  for (std::uint32_t step = 0; state.machine && step < state.executable.steps.size(); ++step) {
    executions[step] = state.machine->executions()[step];
  }
  return profile_of(state.executable, executions);
}

}  // namespace isobatch::device

#include <algorithm>
#include <array>
#include <iomanip>
#include <numeric>

#include "../api/values.hpp"
#include "isobatch/device/profile.hpp"

namespace isobatch::device {
namespace {

using poplar::detail::printable;

constexpr std::size_t kLargestShown = 8;

void write_steps(std::ostream& out, const Profile& profile) {
  const auto row = [&](const auto&... cells) { ((out << ' ' << std::setw(10) << cells), ...); };
  out << "\nSteps, for one execution each (* is calibrated):\n";
  row("runs", "compute", "exchange", "sync", "host", "tiles", "balance %", "max bytes", "kind");
  out << "  name\n";
  for (const StepProfile& step : profile.steps) {
    row(step.executions, step.cycles.compute, step.cycles.exchange, step.cycles.sync,
        step.cycles.host, step.tiles, 100 * step.tile_balance, step.max_tile_bytes,
        name_of(step.kind));
    out << (step.calibrated ? " *" : "  ") << printable(step.name) << '\n';
  }
}

}  // namespace

const char* name_of(StepKind kind) {
  constexpr std::array kNames{"compute", "copy", "from_host", "to_host", "print", "branch"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string to_text(const Profile& profile, bool with_steps) {
  const poplar::Target& target = profile.target;
  const Cycles& cycles = profile.cycles;
  std::ostringstream out;
  out.imbue(std::locale::classic());
  out << std::fixed << std::setprecision(1)
      << "Simulated target: " << target.getTargetSystemString() << ", " << target.getNumTiles()
      << " tiles of " << target.getBytesPerTile() << " bytes\n"
      << "\nMemory Usage:\n  Mean tile: "
      << std::reduce(profile.tile_bytes.begin(), profile.tile_bytes.end()) / target.getNumTiles()
      << " bytes\n  Fullest tile: " << profile.max_tile_bytes << " bytes, on tile "
      << profile.fullest_tile << (profile.fits() ? "\n" : ", which does not fit\n");
  const std::span contents = profile.fullest_tile_contents;
  for (const MemoryUse& use : contents.first(std::min(contents.size(), kLargestShown))) {
    out << std::setw(14) << use.bytes << "  " << printable(use.name) << '\n';
  }
  out << "\nExecution (" << (profile.calibrated ? "calibrated" : "uncalibrated")
      << " estimate):\n  Total cycles: " << cycles.on_chip() << " on the chip, or "
      << static_cast<double>(cycles.on_chip()) * 1e6 / target.getTileClockFrequency()
      << " microseconds\n    Compute: " << cycles.compute << "\n    Exchange: " << cycles.exchange
      << "\n    Sync: " << cycles.sync << "\n  Host I/O (uncalibrated): " << cycles.host
      << " cycles more\n  Tile balance: " << 100 * profile.tile_balance << "%\n";
  std::uint64_t unknown = 0;
  for (const StepProfile& step : profile.steps) unknown += step.vertices_without_estimate;
  if (unknown > 0)
    out << "  Vertices without setPerfEstimate, counted as free: " << unknown << '\n';
  if (with_steps) write_steps(out, profile);
  return out.str();
}

}  // namespace isobatch::device

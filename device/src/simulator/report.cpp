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

std::string_view name_of(StepKind kind) {
  constexpr std::array kNames{"compute", "copy", "from_host", "to_host", "print", "branch"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::ostringstream plain_stream() {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  return out;
}

/// Of the UTF-8 sequence that starts the text, or 0 if there is none.
std::size_t sequence_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  std::uint32_t point = lead & (0x7FU >> length);
  for (const char c : text.substr(1, length - 1)) {
    const auto next = static_cast<unsigned char>(c);
    if (std::countl_one(next) != 1) return 0;
    point = (point << 6) | (next & 0x3FU);
  }
  constexpr std::array<std::uint32_t, 3> kLeast{0x80, 0x800, 0x10000};
  const bool is_surrogate = point >= 0xD800 && point <= 0xDFFF;
  return point >= kLeast.at(length - 2) && point <= 0x10FFFF && !is_surrogate ? length : 0;
}

std::string json_string(std::string_view text) {
  std::string out = "\"";
  while (!text.empty()) {
    const std::size_t length = sequence_length(text);
    const unsigned byte = static_cast<unsigned char>(text[0]);
    if (length == 0) {
      out += "\\ufffd";
    } else if (byte < 0x20 || byte == '"' || byte == '\\') {
      out += message("\\u", std::hex, std::setfill('0'), std::setw(4), byte);
    } else {
      out += text.substr(0, length);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return out + '"';
}

/// Writes its braces and commas.
class JsonObject {
 public:
  JsonObject() { out_ << std::boolalpha << std::setprecision(12); }

  /// The value is a number, a bool or JSON.
  template <typename T>
  JsonObject& operator()(std::string_view key, const T& value) {
    out_ << std::exchange(separator_, ", ") << '"' << key << "\": " << value;
    return *this;
  }
  [[nodiscard]] std::string text() const { return out_.str() + '}'; }

 private:
  std::ostringstream out_ = plain_stream();
  const char* separator_ = "{";
};

std::string json_of(std::uint64_t number) { return std::to_string(number); }

std::string json_of(const MemoryUse& use) {
  return JsonObject()("name", json_string(use.name))("bytes", use.bytes).text();
}

std::string json_of(const Cycles& cycles) {
  JsonObject json;
  json("compute", cycles.compute)("exchange", cycles.exchange)("sync", cycles.sync);
  return json("on_chip", cycles.on_chip())("host", cycles.host).text();
}

std::string json_of(const StepProfile& step) {
  JsonObject json;
  json("name", json_string(step.name))("kind", json_string(name_of(step.kind)));
  json("executions", step.executions)("cycles", json_of(step.cycles));
  json("calibrated", step.calibrated)("flops", step.flops);
  json("exchange_bytes", step.exchange_bytes)("host_bytes", step.host_bytes);
  json("vertices", step.vertices)("vertices_without_estimate", step.vertices_without_estimate);
  json("tiles", step.tiles)("tile_balance", step.tile_balance);
  return json("max_tile_bytes", step.max_tile_bytes).text();
}

template <typename T>
std::string json_of(const std::vector<T>& items) {
  std::string out;
  for (const T& item : items) out += (out.empty() ? "" : ", ") + json_of(item);
  return '[' + out + ']';
}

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

std::string to_text(const Profile& profile, bool with_steps) {
  const poplar::Target& target = profile.target;
  const Cycles& cycles = profile.cycles;
  std::ostringstream out = plain_stream();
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

std::string to_json(const Profile& profile) {
  const poplar::Target& target = profile.target;
  JsonObject machine;
  machine("name", json_string(target.getTargetSystemString()))("simulated", true);
  machine("tiles", target.getNumTiles())("bytes_per_tile", target.getBytesPerTile());
  machine("clock_hz", target.getTileClockFrequency());
  JsonObject json;
  json("target", machine.text())("cycles", json_of(profile.cycles));
  json("calibrated", profile.calibrated)("tile_balance", profile.tile_balance);
  json("fits", profile.fits())("max_tile_bytes", profile.max_tile_bytes);
  json("fullest_tile", profile.fullest_tile);
  json("fullest_tile_contents", json_of(profile.fullest_tile_contents));
  json("tile_bytes", json_of(profile.tile_bytes));
  json("tile_compute_cycles", json_of(profile.tile_compute_cycles));
  return json("steps", json_of(profile.steps)).text() + '\n';
}

}  // namespace isobatch::device

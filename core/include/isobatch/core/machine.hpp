#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace isobatch {

/// The instruction sets that kernels are compiled for. The baseline is SSE2, or NEON on Arm.
enum class Isa : std::uint8_t { Baseline, Avx2, Avx512 };

[[nodiscard]] std::string_view name_of(Isa isa);
/// Those that this CPU runs, slowest first.
[[nodiscard]] std::vector<Isa> supported_isas();
/// The fastest supported one, unless `ISOBATCH_ISA` or `set_active_isa` names another.
[[nodiscard]] Isa active_isa();
void set_active_isa(Isa isa);
/// Whether one of those two has named it.
[[nodiscard]] bool is_isa_forced();

/// The machine's physical memory, or the container's limit if that is lower.
[[nodiscard]] std::int64_t memory_bytes();

}  // namespace isobatch

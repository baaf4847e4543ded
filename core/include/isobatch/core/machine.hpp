#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace isobatch {

/// The instruction sets that kernels are compiled for.
enum class Isa : std::uint8_t { Baseline, Avx2 };

[[nodiscard]] std::string_view name_of(Isa isa);
/// Those that this CPU runs, slowest first.
[[nodiscard]] std::vector<Isa> supported_isas();
/// The fastest supported one, unless `ISOBATCH_ISA` or `set_active_isa` names another.
[[nodiscard]] Isa active_isa();
void set_active_isa(Isa isa);

/// The machine's physical memory, or the container's limit if that is lower.
[[nodiscard]] std::int64_t memory_bytes();

}  // namespace isobatch

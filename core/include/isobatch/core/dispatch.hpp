#pragma once

#include "isobatch/core/machine.hpp"

// For the library's own kernels, whose sources are compiled once for each instruction set. They may
// use no inline function or template from elsewhere that is left as a symbol without the set's
// name: the linker could pick that copy for a CPU that cannot run it. A test checks this.
namespace isobatch {

/// A table of function pointers, for the active instruction set. Unless AVX-512 was asked for, only
/// work that gains from it uses it, as a table or its caller declares. Other kernels wait for
/// memory, or have too few values to fill its lanes.
template <typename Table>
Table kernels([[maybe_unused]] bool gains_from_avx512 = requires { Table::kBoundByArithmetic; }) {
#ifdef ISOBATCH_X86_64
  const Isa isa = active_isa();
  if (isa == Isa::Avx512 && (gains_from_avx512 || is_isa_forced())) {
    return Table::template compiled_for<Isa::Avx512>();
  }
  if (isa != Isa::Baseline) return Table::template compiled_for<Isa::Avx2>();
#endif
  return Table::template compiled_for<Isa::Baseline>();
}

#ifdef ISOBATCH_ISA
namespace isa_names {
inline constexpr Isa baseline = Isa::Baseline;
inline constexpr Isa avx2 = Isa::Avx2;
inline constexpr Isa avx512 = Isa::Avx512;
}  // namespace isa_names
/// The instruction set that this source is being compiled for.
constexpr Isa kIsa = isa_names::ISOBATCH_ISA;
constexpr int kVectorBytes = 16 << static_cast<int>(kIsa);
#endif

}  // namespace isobatch

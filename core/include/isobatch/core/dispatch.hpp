#pragma once

#include "isobatch/core/machine.hpp"

// For the library's own kernels, whose sources are compiled once for each instruction set. They may
// use no inline function or template from elsewhere that is left as a symbol without the set's
// name: the linker could pick that copy for a CPU that cannot run it. A test checks this.
namespace isobatch {

/// A table of function pointers, for the active instruction set.
template <typename Table>
Table kernels() {
#ifdef ISOBATCH_WITH_AVX2
  if (active_isa() == Isa::Avx2) return Table::template compiled_for<Isa::Avx2>();
#endif
  return Table::template compiled_for<Isa::Baseline>();
}

#ifdef ISOBATCH_ISA
namespace isa_names {
inline constexpr Isa baseline = Isa::Baseline;
inline constexpr Isa avx2 = Isa::Avx2;
}  // namespace isa_names
/// The instruction set that this source is being compiled for.
constexpr Isa kIsa = isa_names::ISOBATCH_ISA;
#endif

}  // namespace isobatch

#include "scan_kernels.hpp"

namespace isobatch::tiles {
namespace {

const unsigned* skip_group_misses(const unsigned* values, const unsigned* end, unsigned first,
                                  unsigned count) {
  constexpr std::ptrdiff_t kGroup = ScanKernels::kGroup;
  // x86 compares only signed vectors, and the offset makes that order the unsigned one.
  constexpr unsigned kSign = 1U << 31;
  const unsigned offset = kSign - first;
  const auto limit = static_cast<int>(count + kSign);
  for (; end - values >= kGroup; values += kGroup) {
    int hits = 0;
    for (std::ptrdiff_t i = 0; i < kGroup; ++i) {
      const auto shifted = static_cast<int>(values[i] + offset);
      hits += shifted < limit ? 1 : 0;
    }
    if (hits > 0) break;
  }
  return values;
}

}  // namespace

template <Isa>
ScanKernels ScanKernels::compiled_for() {
  return {skip_group_misses};
}

template ScanKernels ScanKernels::compiled_for<kIsa>();

}  // namespace isobatch::tiles

#include "isobatch/core/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <fstream>

#include "isobatch/core/error.hpp"

namespace isobatch {
namespace {

std::atomic<bool> was_forced{false};

Isa initial_isa() {
  const auto supported = supported_isas();
  const char* wanted = std::getenv("ISOBATCH_ISA");
  if (wanted == nullptr || *wanted == '\0') return supported.back();
  was_forced = true;
  std::string choices;
  for (const Isa isa : supported) {
    if (name_of(isa) == wanted) return isa;
    choices += message(choices.empty() ? "" : " or ", name_of(isa));
  }
  fail("ISOBATCH_ISA is '", wanted, "', but this CPU runs ", choices);
}

std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> isa{initial_isa()};
  return isa;
}

}  // namespace

std::string_view name_of(Isa isa) {
  return std::array{"baseline", "avx2", "avx512"}.at(static_cast<std::size_t>(isa));
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::Baseline};
#ifdef ISOBATCH_X86_64
  // Every CPU with these two also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
  isas.push_back(Isa::Avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq")) {
    isas.push_back(Isa::Avx512);
  }
#endif
  return isas;
}

Isa active_isa() { return chosen_isa().load(std::memory_order_relaxed); }

void set_active_isa(Isa isa) {
  if (isa > supported_isas().back()) fail("this CPU does not run ", name_of(isa));
  chosen_isa().store(isa, std::memory_order_relaxed);
  was_forced = true;
}

bool is_isa_forced() { return was_forced.load(std::memory_order_relaxed); }

std::int64_t memory_bytes() {
  std::int64_t bytes = std::int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGE_SIZE);
  for (const char* path :
       {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    std::int64_t limit = 0;
    if (std::ifstream(path) >> limit && limit > 0) bytes = std::min(bytes, limit);
  }
  return bytes;
}

}  // namespace isobatch

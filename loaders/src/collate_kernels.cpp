#include "collate_kernels.hpp"

#include <cstring>

namespace isobatch {
namespace ISOBATCH_ISA {
namespace {

constexpr std::int64_t kCacheLine = 64;
constexpr std::int64_t kBytesAhead = 8192;
constexpr std::int64_t kBytesPerGraph = 4096;

const std::byte* source(const PlaneRun& run, std::int64_t graph) {
  return run.pieces[graph].data + (run.plane * run.pieces[graph].plane_stride);
}

std::int64_t rows_of(const PlaneRun& run, std::int64_t graph) {
  return run.starts[graph + 1] - run.starts[graph];
}

// Shuffled graphs lie far apart, and are too short for the hardware prefetcher to catch on.
class Lookahead {
 public:
  explicit Lookahead(const PlaneRun& run) : run_(run), rows_(kBytesAhead / run.row_bytes) {}

  [[gnu::always_inline]] void pass(std::int64_t graph) {
    for (; next_ < run_.count && run_.starts[next_] <= run_.starts[graph + 1] + rows_; ++next_) {
      const std::byte* data = source(run_, next_);
      const std::int64_t bytes = rows_of(run_, next_) * run_.pieces[next_].row_stride;
      if (bytes <= 0) continue;
      for (std::int64_t at = 0; at < bytes && at < kBytesPerGraph; at += kCacheLine) {
        __builtin_prefetch(data + at);
      }
      __builtin_prefetch(data + bytes - 1);
    }
  }

 private:
  const PlaneRun& run_;
  std::int64_t rows_;
  std::int64_t next_ = 0;
};

void copy(const PlaneRun& run) {
  Lookahead lookahead(run);
  for (std::int64_t graph = 0; graph < run.count; ++graph) {
    lookahead.pass(graph);
    copy_rows(run.pieces[graph], run.plane, rows_of(run, graph), run.row_bytes,
              run.out + (run.starts[graph] * run.row_bytes));
  }
}

// The top bit of the result is set if a value was outside [0, last]. Unlike a comparison of
// 64-bit integers, this vectorises on every instruction set.
template <typename Unsigned>
Unsigned add_base(const std::byte* in, std::int64_t count, Unsigned base, Unsigned last,
                  Unsigned* __restrict out) {
  Unsigned signs = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    Unsigned value;
    std::memcpy(&value, in + (i * sizeof value), sizeof value);
    signs |= value | (last - value);
    out[i] = value + base;
  }
  return signs;
}

template <typename Unsigned>
bool offset(const PlaneRun& run, const std::int64_t* bases) {
  const auto row_size = run.row_bytes / static_cast<std::int64_t>(sizeof(Unsigned));
  Unsigned signs = 0;
  Lookahead lookahead(run);
  for (std::int64_t graph = 0; graph < run.count; ++graph) {
    lookahead.pass(graph);
    const auto base = static_cast<Unsigned>(bases[graph]);
    const auto last = static_cast<Unsigned>(bases[graph + 1] - bases[graph] - 1);
    const std::byte* in = source(run, graph);
    auto* out = reinterpret_cast<Unsigned*>(run.out) + (run.starts[graph] * row_size);
    const std::int64_t rows = rows_of(run, graph);
    const std::int64_t stride = run.pieces[graph].row_stride;
    if (stride == run.row_bytes) {
      signs |= add_base(in, rows * row_size, base, last, out);
      continue;
    }
    for (std::int64_t row = 0; row < rows; ++row) {
      signs |= add_base(in + (row * stride), row_size, base, last, out + (row * row_size));
    }
  }
  return (signs >> ((8 * sizeof(Unsigned)) - 1)) == 0;
}

void number_rows(const std::int64_t* starts, std::int64_t begin, std::int64_t end,
                 std::int64_t* out) {
  for (std::int64_t graph = begin; graph < end; ++graph) {
    const std::int64_t stop = starts[graph + 1];
    for (std::int64_t row = starts[graph]; row < stop; ++row) out[row] = graph;
  }
}

}  // namespace
}  // namespace ISOBATCH_ISA

template <Isa>
CollateKernels CollateKernels::compiled_for() {
  namespace own = ISOBATCH_ISA;
  return {own::copy, own::offset<std::uint32_t>, own::offset<std::uint64_t>, own::number_rows};
}

template CollateKernels CollateKernels::compiled_for<kIsa>();

}  // namespace isobatch

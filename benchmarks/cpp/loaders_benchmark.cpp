// Collation only moves bytes, so its limit is memory bandwidth: compare the bytes per second of
// the epochs with those of MemoryBandwidth, which streams the same bytes in order.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstring>

#include "isobatch/core/parallel.hpp"
#include "isobatch/loaders/packing.hpp"
#include "isobatch/loaders/prefetcher.hpp"
#include "workload.hpp"

namespace isobatch::benchmarks {
namespace {

void memory_bandwidth(benchmark::State& state) {
  constexpr std::int64_t kBatchBytes = 256 << 10;
  const std::int64_t threads = state.range(0);
  const std::int64_t share = molecules().num_bytes() / threads;
  const std::vector<std::byte> source(share * threads, std::byte{1});
  std::vector<std::byte> batches(kBatchBytes * threads);
  for ([[maybe_unused]] const auto iteration : state) {
    parallel_for(threads, [&](std::int64_t thread) {
      for (std::int64_t at = 0; at < share; at += kBatchBytes) {
        std::memcpy(&batches[thread * kBatchBytes], &source[(thread * share) + at],
                    std::min(kBatchBytes, share - at));
        benchmark::ClobberMemory();
      }
    });
  }
  state.SetBytesProcessed(state.iterations() * share * threads);
}

void run_epochs(benchmark::State& state, const Collator& collator, const Plan& plan) {
  const auto depth = state.range(1) == 0 ? std::optional<std::int64_t>(0) : std::nullopt;
  for ([[maybe_unused]] const auto iteration : state) {
    Prefetcher epoch(collator, molecules(), plan, depth);
    while (auto batch = epoch.next()) benchmark::DoNotOptimize(batch);
  }
  state.SetBytesProcessed(state.iterations() * molecules().num_bytes());
}

void unpadded_epoch(benchmark::State& state) {
  const GraphTable& table = molecules();
  run_epochs(state, Collator(table.schema()),
             Plan::chunks(shuffled(table.num_graphs()), state.range(0)));
}

void packed_epoch(benchmark::State& state) {
  const GraphTable& table = molecules();
  const FixedSizeOptions options = mean_budget(table, state.range(0));
  run_epochs(state, Collator(table.schema(), Padding{options}),
             stream_pack(PackingProblem::from_table(table, options), shuffled(table.num_graphs())));
}

template <bool Tight>
void packing(benchmark::State& state) {
  const GraphTable& table = molecules();
  const auto problem = PackingProblem::from_table(table, mean_budget(table, state.range(0)));
  const auto order = shuffled(table.num_graphs());
  for ([[maybe_unused]] const auto iteration : state) {
    benchmark::DoNotOptimize(Tight ? tight_pack(problem, order) : stream_pack(problem, order));
  }
  state.SetItemsProcessed(state.iterations() * table.num_graphs());
}

void in_milliseconds(benchmark::internal::Benchmark* benchmark) {
  benchmark->Unit(benchmark::kMillisecond)->UseRealTime();
}

void epochs(benchmark::internal::Benchmark* benchmark) {
  benchmark->ArgNames({"graphs", "prefetch"})
      ->ArgsProduct({{256, 32}, {0, 1}})
      ->Apply(in_milliseconds);
}

BENCHMARK(memory_bandwidth)
    ->Name("MemoryBandwidth")
    ->ArgName("threads")
    ->Arg(1)
    ->Arg(2)
    ->Apply(in_milliseconds);
BENCHMARK(unpadded_epoch)->Name("UnpaddedEpoch")->Apply(epochs);
BENCHMARK(packed_epoch)->Name("PackedEpoch")->Apply(epochs);
BENCHMARK(packing<true>)->Name("TightPacking")->ArgName("graphs")->Arg(32)->Apply(in_milliseconds);
BENCHMARK(packing<false>)
    ->Name("StreamPacking")
    ->ArgName("graphs")
    ->Arg(32)
    ->Apply(in_milliseconds);

}  // namespace
}  // namespace isobatch::benchmarks

isobatch_add_library(
  loaders
  src/batch.cpp
  src/batch_layout.cpp
  src/batch_writer.cpp
  src/collator.cpp
  src/epoch_length.cpp
  src/over_size.cpp
  src/packing_rules.cpp
  src/plan.cpp
  src/planner.cpp
  src/prefetcher.cpp
  src/packing.cpp
  src/sampling/adjacency.cpp
  src/sampling/neighbor_sampler.cpp
  src/sampling/repeats.cpp
  src/sampling/sample.cpp
  src/sampling/sample_arrays.cpp
  src/sampling/sample_trim.cpp
  src/sampling/sample_writer.cpp
  src/sampling/sources.cpp
  src/sorted_packer.cpp
  src/tight_pack.cpp
  src/trim.cpp
  src/window_packer.cpp)
isobatch_add_kernels(isobatch_loaders src/collate_kernels.cpp src/packing_kernels.cpp)
# Fused multiply-adds round differently, and a seed must give one plan on every machine.
set_source_files_properties(src/packing_kernels.cpp src/planner.cpp src/window_packer.cpp
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
target_link_libraries(isobatch_loaders PUBLIC isobatch::core PRIVATE Threads::Threads)

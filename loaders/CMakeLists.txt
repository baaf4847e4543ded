isobatch_add_library(
  loaders
  src/batch.cpp
  src/batch_layout.cpp
  src/batch_writer.cpp
  src/collator.cpp
  src/over_size.cpp
  src/packing_rules.cpp
  src/plan.cpp
  src/prefetcher.cpp
  src/samplers.cpp
  src/trim.cpp)
isobatch_add_kernels(isobatch_loaders src/collate_kernels.cpp)
target_link_libraries(isobatch_loaders PUBLIC isobatch::core PRIVATE Threads::Threads)

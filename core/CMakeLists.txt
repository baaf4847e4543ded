isobatch_add_library(
  core
  src/array.cpp
  src/buffer.cpp
  src/column.cpp
  src/dtype.cpp
  src/machine.cpp
  src/offsets.cpp
  src/options.cpp
  src/parallel.cpp
  src/schema.cpp
  src/storage/manifest.cpp
  src/storage/mapping.cpp
  src/storage/npy.cpp
  src/storage/stored_table.cpp
  src/table.cpp)
target_link_libraries(isobatch_core PRIVATE TBB::tbb Threads::Threads
                                            $<BUILD_INTERFACE:Eigen3::Eigen>)
target_include_directories(isobatch_core SYSTEM PRIVATE ${json_include_dir})

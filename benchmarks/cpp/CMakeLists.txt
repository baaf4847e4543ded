find_package(benchmark 1.7 QUIET CONFIG)
if(NOT benchmark_FOUND)
  set(BENCHMARK_ENABLE_TESTING OFF CACHE BOOL "")
  set(BENCHMARK_ENABLE_INSTALL OFF CACHE BOOL "")
  FetchContent_Declare(
    benchmark GIT_REPOSITORY https://github.com/google/benchmark.git GIT_TAG v1.9.1 GIT_SHALLOW ON)
  FetchContent_MakeAvailable(benchmark)
endif()

add_executable(isobatch_benchmarks device_benchmark.cpp loaders_benchmark.cpp ops_benchmark.cpp
                                   workload.cpp)
isobatch_configure(isobatch_benchmarks)
target_include_directories(isobatch_benchmarks PRIVATE ${PROJECT_SOURCE_DIR}/ops/src)
target_link_libraries(isobatch_benchmarks PRIVATE isobatch::loaders isobatch::device
                                                  benchmark::benchmark_main)

add_executable(isobatch_device_cycles device_cycles.cpp)
isobatch_configure(isobatch_device_cycles)
target_include_directories(isobatch_device_cycles PRIVATE ${PROJECT_SOURCE_DIR}/device/src)
target_link_libraries(isobatch_device_cycles PRIVATE isobatch::device)

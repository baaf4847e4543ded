find_package(GTest 1.12 QUIET CONFIG)
if(NOT GTest_FOUND)
  set(INSTALL_GTEST OFF CACHE BOOL "")
  FetchContent_Declare(
    googletest GIT_REPOSITORY https://github.com/google/googletest.git GIT_TAG v1.15.2
    GIT_SHALLOW ON)
  FetchContent_MakeAvailable(googletest)
endif()

add_executable(
  isobatch_tests
  array_test.cpp
  attention_test.cpp
  buffer_test.cpp
  clusters_test.cpp
  collator_test.cpp
  column_test.cpp
  dense_test.cpp
  dtype_test.cpp
  epoch_length_test.cpp
  farthest_points_test.cpp
  graph_attention_test.cpp
  linear_test.cpp
  neighbors_test.cpp
  normalize_test.cpp
  op_contract_test.cpp
  op_support.cpp
  options_test.cpp
  parallel_test.cpp
  periodic_test.cpp
  planner_test.cpp
  power_mean_test.cpp
  prefetcher_test.cpp
  propagate_test.cpp
  quantile_test.cpp
  reduce_test.cpp
  packing_test.cpp
  sampling_adjacency_test.cpp
  sampling_neighbors_test.cpp
  sampling_repeats_test.cpp
  sampling_sources_test.cpp
  sampling_trim_test.cpp
  sampling_writer_test.cpp
  softmax_test.cpp
  spline_test.cpp
  stored_table_test.cpp
  tight_pack_test.cpp
  transforms_test.cpp
  trim_test.cpp)
# The tests' own code takes longer to optimise than to run.
target_compile_options(isobatch_tests PRIVATE $<$<CONFIG:Release>:-O1>)
isobatch_configure(isobatch_tests)
target_link_libraries(isobatch_tests PRIVATE isobatch::loaders isobatch::ops isobatch::transforms
                                             GTest::gtest_main)
set_source_files_properties(
  stored_table_test.cpp
  PROPERTIES COMPILE_DEFINITIONS ISOBATCH_TABLES="${PROJECT_SOURCE_DIR}/tests/tables/version-1")

add_executable(isobatch_thread_tests EXCLUDE_FROM_ALL prefetcher_test.cpp)
isobatch_configure(isobatch_thread_tests)
target_link_libraries(isobatch_thread_tests PRIVATE isobatch::loaders GTest::gtest_main)

include(GoogleTest)
gtest_discover_tests(isobatch_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

if(NOT ISOBATCH_SANITIZE)
  add_test(
    NAME InstalledPackage.BuildsAndRunsTheExample
    COMMAND
      ${CMAKE_COMMAND} -DBUILD=${PROJECT_BINARY_DIR} -DEXAMPLE=${PROJECT_SOURCE_DIR}/examples/cpp
      -DCOMPILER=${CMAKE_CXX_COMPILER} -DGENERATOR=${CMAKE_GENERATOR} -P
      ${CMAKE_CURRENT_SOURCE_DIR}/installed_package.cmake)
  set_tests_properties(
    InstalledPackage.BuildsAndRunsTheExample
    PROPERTIES PASS_REGULAR_EXPRESSION "batch 0 0 0 1 1 2 3 3.*means 25 20 15 50 40\nmedians 20 40\n")
  # Without inlining, the accessors of std::array are left as symbols.
  if(NOT CMAKE_BUILD_TYPE STREQUAL Debug)
    foreach(isa IN LISTS ISOBATCH_ISAS)
      list(FIND ISOBATCH_ISAS ${isa} isa_number)
      foreach(library loaders ops poplar)
        add_test(
          NAME Kernels.ShareNoWeakSymbols.${library}.${isa}
          COMMAND
            ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DISA=${isa} -DISA_NUMBER=${isa_number}
            "-DOBJECTS=$<TARGET_OBJECTS:isobatch_${library}_${isa}>" -P
            ${CMAKE_CURRENT_SOURCE_DIR}/weak_symbols.cmake)
      endforeach()
    endforeach()
  endif()
endif()

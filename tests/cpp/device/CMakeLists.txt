# Imported targets do not leave the folder that finds them; a downloaded googletest is global.
if(NOT TARGET GTest::gtest_main)
  find_package(GTest 1.12 REQUIRED CONFIG)
endif()
include(GoogleTest)

add_executable(
  isobatch_device_tests
  codelets_test.cpp
  device_ops_test.cpp
  engine_test.cpp
  poplibs_test.cpp
  profile_test.cpp
  rig.cpp
  tensor_test.cpp)
isobatch_configure(isobatch_device_tests)
target_link_libraries(isobatch_device_tests PRIVATE isobatch::device GTest::gtest_main)
target_compile_definitions(isobatch_device_tests
                           PRIVATE DEFAULT_DATA="${PROJECT_SOURCE_DIR}/../shared/data")
gtest_discover_tests(isobatch_device_tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)

# A program in the style of Poplar's tutorials, which includes every header of isobatch::poplar.
add_executable(isobatch_cxx11_program cxx11/program.cpp)
target_link_libraries(isobatch_cxx11_program PRIVATE isobatch::poplar)
set_target_properties(isobatch_cxx11_program PROPERTIES CXX_STANDARD 11)
target_compile_options(isobatch_cxx11_program PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Werror)
add_test(NAME Cxx11.RunsATutorialProgram COMMAND isobatch_cxx11_program)
set_tests_properties(
  Cxx11.RunsATutorialProgram
  PROPERTIES PASS_REGULAR_EXPRESSION
             "no IPU hardware.*v2: .7.0000000 6.0000000.\nv4-1: .10 11.\nv4-1: .12 13.\nv4-1: .10 11.\nproduct: .\n .14.0000000 20.0000000.\n .30.0000000 44.0000000.\n.\n.*Memory Usage:.*Total cycles:")

# Never built by default: it tells clang-tidy how the examples compile.
file(GLOB examples ${PROJECT_SOURCE_DIR}/examples/cpp/*.cpp)
add_library(isobatch_examples OBJECT EXCLUDE_FROM_ALL ${examples})
target_link_libraries(isobatch_examples PRIVATE isobatch::device isobatch::loaders)

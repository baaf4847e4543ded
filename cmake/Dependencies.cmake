# Each dependency comes from a Python package if ISOBATCH_PYTHON_PREFIXES is on, else from the
# system, else from a pinned download.
include(FetchContent)

option(ISOBATCH_PYTHON_PREFIXES "Look for the dependencies among Python's packages"
       ${ISOBATCH_BUILD_PYTHON})

if(ISOBATCH_BUILD_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
endif()
set(python_prefixes "")
if(ISOBATCH_PYTHON_PREFIXES)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/python_prefixes.py
    OUTPUT_VARIABLE python_prefixes
    OUTPUT_STRIP_TRAILING_WHITESPACE
    COMMAND_ERROR_IS_FATAL ANY)
  list(PREPEND CMAKE_PREFIX_PATH ${python_prefixes})
endif()

set(TBB_FIND_RELEASE_ONLY ON)
find_package(TBB 2021 QUIET CONFIG COMPONENTS tbb)
if(NOT TBB_FOUND)
  set(TBB_TEST OFF CACHE BOOL "")
  set(TBB_STRICT OFF CACHE BOOL "")
  set(TBBMALLOC_BUILD OFF CACHE BOOL "")
  if(SKBUILD)
    set(TBB_INSTALL OFF CACHE BOOL "")
  endif()
  FetchContent_Declare(
    onetbb GIT_REPOSITORY https://github.com/uxlfoundation/oneTBB.git GIT_TAG v2022.2.0
    GIT_SHALLOW ON)
  FetchContent_MakeAvailable(onetbb)
endif()

# Eigen 3.3 has no bfloat16, and each version file accepts only its own major version.
find_package(Eigen3 3.4 QUIET CONFIG)
if(NOT Eigen3_FOUND)
  find_package(Eigen3 5 QUIET CONFIG)
endif()
if(NOT Eigen3_FOUND)
  # Only the headers are needed, so Eigen's own build is left out.
  FetchContent_Declare(
    eigen GIT_REPOSITORY https://gitlab.com/libeigen/eigen.git GIT_TAG 3.4.0 GIT_SHALLOW ON
    SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(eigen)
  add_library(Eigen3::Eigen INTERFACE IMPORTED)
  target_include_directories(Eigen3::Eigen INTERFACE ${eigen_SOURCE_DIR})
endif()

# Only headers are needed. The package on PyPI has no CMake files. The result
# is not cached, because an isolated build's packages are gone by the next one.
list(TRANSFORM python_prefixes APPEND /.. OUTPUT_VARIABLE python_includes)
find_path(json_include_dir nlohmann/json.hpp HINTS ${python_includes} NO_CACHE)
if(NOT json_include_dir)
  FetchContent_Declare(
    json GIT_REPOSITORY https://github.com/nlohmann/json.git GIT_TAG v3.12.0 GIT_SHALLOW ON
    SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(json)
  set(json_include_dir ${json_SOURCE_DIR}/include)
endif()

find_package(Threads REQUIRED)

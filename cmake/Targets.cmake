include(CheckCXXSourceCompiles)

check_cxx_source_compiles("#ifndef __x86_64__\n#error\n#endif\nint main() {}" ISOBATCH_X86_64)
set(ISOBATCH_ISAS baseline)
if(ISOBATCH_X86_64)
  list(APPEND ISOBATCH_ISAS avx2 avx512)
endif()
set(ISOBATCH_FLAGS_avx2 -mavx2 -mfma -mf16c)
set(ISOBATCH_FLAGS_avx512 ${ISOBATCH_FLAGS_avx2} -mavx512f -mavx512vl -mavx512bw -mavx512dq)
# GCC 12 warns of the undefined vectors in its own intrinsics.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND ISOBATCH_FLAGS_avx512 -Wno-uninitialized -Wno-maybe-uninitialized)
endif()
# A multiply-add that is fused in one loop and not in another would break ties between equal values.
set(ISOBATCH_FLOAT_FLAGS -ffp-contract=off -fno-trapping-math -fno-math-errno)

# The language level, warnings and sanitizers that all of the project's own code is built with.
function(isobatch_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic -Wshadow
                                           $<$<BOOL:${ISOBATCH_WERROR}>:-Werror>)
  if(ISOBATCH_X86_64)
    target_compile_definitions(${target} PRIVATE ISOBATCH_X86_64)
  endif()
  if(ISOBATCH_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${ISOBATCH_SANITIZE}
                                             -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_compile_definitions(${target} PRIVATE _GLIBCXX_ASSERTIONS)
    target_link_options(${target} PUBLIC -fsanitize=${ISOBATCH_SANITIZE})
    # Optimising the instrumented templates of googletest and pybind11 costs more than it saves.
    get_target_property(type ${target} TYPE)
    if(type MATCHES "EXECUTABLE|MODULE_LIBRARY")
      target_compile_options(${target} PRIVATE -O0)
    endif()
  endif()
endfunction()

# The library isobatch::<name>, with the public headers in the calling folder's include/.
function(isobatch_add_library name)
  set(target isobatch_${name})
  add_library(${target} STATIC ${ARGN})
  add_library(isobatch::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_include_directories(
    ${target} PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                     $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  isobatch_configure(${target})
  if(NOT SKBUILD)
    install(TARGETS ${target} EXPORT isobatchTargets)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
endfunction()

# Compiles the sources into `target` once for each instruction set, with ISOBATCH_ISA as its name.
function(isobatch_add_kernels target)
  foreach(isa IN LISTS ISOBATCH_ISAS)
    set(objects ${target}_${isa})
    add_library(${objects} OBJECT ${ARGN})
    isobatch_configure(${objects})
    target_link_libraries(${objects} PRIVATE isobatch::core)
    target_compile_definitions(${objects} PRIVATE ISOBATCH_ISA=${isa})
    target_compile_options(${objects} PRIVATE ${ISOBATCH_FLAGS_${isa}})
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
endfunction()

# Codelet source is compiled at run time against these headers. The library carries their text, so
# that it works wherever it is installed.
set(entries "")
foreach(header HalfFloat Vertex detail/Describe detail/Field detail/Half detail/TypeCode)
  set(path ${CMAKE_CURRENT_SOURCE_DIR}/include/poplar/${header}.hpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  string(APPEND entries "{\"poplar/${header}.hpp\", R\"header(${text})header\"},\n")
endforeach()
configure_file(src/codelets/embedded_headers.cpp.in embedded_headers.cpp @ONLY)

isobatch_add_library(
  poplar
  ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp
  src/api/blocks.cpp
  src/api/engine.cpp
  src/api/graph.cpp
  src/api/machines.cpp
  src/api/program.cpp
  src/api/tensor.cpp
  src/api/tile_map.cpp
  src/api/values.cpp
  src/api/view.cpp
  src/codelets/catalog.cpp
  src/codelets/compiler.cpp
  src/poplibs/dynamic_slice.cpp
  src/poplibs/elementwise.cpp
  src/poplibs/elementwise_codelets.cpp
  src/poplibs/gather.cpp
  src/poplibs/grid.cpp
  src/poplibs/library.cpp
  src/poplibs/matmul.cpp
  src/poplibs/reduce.cpp
  src/poplibs/scatter.cpp
  src/poplibs/tile_mapping.cpp
  src/simulator/compile.cpp
  src/simulator/costs.cpp
  src/simulator/machine.cpp
  src/simulator/memory.cpp
  src/simulator/profile.cpp
  src/simulator/report.cpp
  src/simulator/report_json.cpp
  src/simulator/vertices.cpp)
isobatch_add_kernels(isobatch_poplar src/poplibs/scan_kernels.cpp)
# Programs written for Poplar keep their own language level.
set_target_properties(isobatch_poplar PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_11)
target_include_directories(isobatch_poplar PRIVATE src ${PROJECT_SOURCE_DIR}/ops/src)
target_include_directories(isobatch_poplar SYSTEM PRIVATE ${json_include_dir})
target_link_libraries(isobatch_poplar PRIVATE isobatch::ops ${CMAKE_DL_LIBS})
target_compile_options(isobatch_poplar PRIVATE ${ISOBATCH_FLOAT_FLAGS})

isobatch_add_library(
  device
  src/ops/dense.cpp
  src/ops/farthest_points.cpp
  src/ops/neighbors.cpp
  src/ops/quantile.cpp
  src/ops/reduce.cpp
  src/ops/sorting.cpp
  src/ops/spline.cpp)
target_include_directories(isobatch_device PRIVATE ${PROJECT_SOURCE_DIR}/ops/src)
target_link_libraries(isobatch_device PUBLIC isobatch::poplar isobatch::ops)
target_compile_options(isobatch_device PRIVATE ${ISOBATCH_FLOAT_FLAGS})

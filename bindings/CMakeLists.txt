find_package(pybind11 3.0 CONFIG REQUIRED)

function(isobatch_add_module name)
  pybind11_add_module(${name} NO_EXTRAS ${ARGN})
  isobatch_configure(${name})
  if(NOT APPLE)
    # A RUNPATH would hide the interpreter's own search path. In a conda environment the module would
    # then load the system's libstdc++, which can be too old for the PyTorch imported after it.
    target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:--disable-new-dtags)
  endif()
  if(SKBUILD)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH $<IF:$<BOOL:${APPLE}>,@loader_path,$ORIGIN>/lib)
    install(TARGETS ${name} DESTINATION isobatch)
  endif()
endfunction()

isobatch_add_module(
  _native
  src/bind_attention.cpp
  src/bind_collation.cpp
  src/bind_columns.cpp
  src/bind_graph_ops.cpp
  src/bind_layers.cpp
  src/bind_ops.cpp
  src/bind_packing.cpp
  src/bind_sampling.cpp
  src/bind_storage.cpp
  src/bind_tables.cpp
  src/bind_transforms.cpp
  src/column_reader.cpp
  src/module.cpp
  src/numpy_bridge.cpp
  src/object_prefetch.cpp
  src/op_caller.cpp
  src/storage_pin.cpp
  src/tensor_bridge.cpp)
target_link_libraries(_native PRIVATE isobatch::loaders isobatch::ops isobatch::transforms ${CMAKE_DL_LIBS})
target_compile_definitions(_native PRIVATE ISOBATCH_VERSION="${PROJECT_VERSION}")

isobatch_add_module(_simulator src/simulator_module.cpp)
target_link_libraries(_simulator PRIVATE isobatch::device isobatch::loaders)

if(SKBUILD)
  # The wheel carries its own oneTBB, with that library's licence, beside the modules.
  install(CODE "
    file(REAL_PATH \"$<TARGET_FILE:TBB::tbb>\" library)
    file(INSTALL \"\${library}\" DESTINATION \"\${CMAKE_INSTALL_PREFIX}/isobatch/lib\"
         RENAME $<IF:$<BOOL:${APPLE}>,libtbb.12.dylib,libtbb.so.12>)")
  file(GLOB licences ${TBB_DIR}/../../python*/site-packages/tbb-*.dist-info/LICENSE.txt
       ${TBB_DIR}/../../../share/doc/tbb/licensing/*.txt ${TBB_DIR}/../../../share/doc/tbb/*.txt
       ${onetbb_SOURCE_DIR}/LICENSE.txt)
  install(FILES ${licences} DESTINATION isobatch/lib)
  # nlohmann/json is compiled into the module.
  file(GLOB licences ${json_include_dir}/../../nlohmann_json-*.dist-info/licenses/LICENSE
       ${json_include_dir}/../LICENSE.MIT)
  install(FILES ${licences} DESTINATION isobatch/lib/nlohmann-json)
endif()

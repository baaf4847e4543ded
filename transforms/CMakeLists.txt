isobatch_add_library(transforms src/chain.cpp src/editor.cpp src/features.cpp src/geometry.cpp
                     src/periodic.cpp src/sampling.cpp src/structure.cpp)
target_link_libraries(isobatch_transforms PUBLIC isobatch::loaders PRIVATE isobatch::ops)
# For the loaders' random generator, which gives the same numbers on every machine.
target_include_directories(isobatch_transforms PRIVATE ../loaders/src)
target_compile_options(isobatch_transforms PRIVATE ${ISOBATCH_FLOAT_FLAGS})

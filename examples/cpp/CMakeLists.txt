cmake_minimum_required(VERSION 3.24)
project(isobatch_examples LANGUAGES CXX)

find_package(isobatch REQUIRED)

add_executable(pack_and_pad pack_and_pad.cpp)
target_link_libraries(pack_and_pad PRIVATE isobatch::loaders)

add_executable(pool_neighbors pool_neighbors.cpp)
target_link_libraries(pool_neighbors PRIVATE isobatch::ops)

add_executable(stream_epoch stream_epoch.cpp)
target_link_libraries(stream_epoch PRIVATE isobatch::device isobatch::loaders)

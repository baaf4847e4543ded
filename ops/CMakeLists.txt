isobatch_add_library(
  ops
  src/arg_extreme.cpp
  src/attention.cpp
  src/check.cpp
  src/consecutive_clusters.cpp
  src/dense.cpp
  src/embedding.cpp
  src/farthest_points.cpp
  src/graclus.cpp
  src/graph_attention.cpp
  src/grouped_edges.cpp
  src/image_grid.cpp
  src/interpolate.cpp
  src/lattice.cpp
  src/linear.cpp
  src/neighbor_lists.cpp
  src/neighbors.cpp
  src/normalize.cpp
  src/operands.cpp
  src/partition.cpp
  src/periodic.cpp
  src/point_tree.cpp
  src/pool_edges.cpp
  src/power_mean.cpp
  src/propagate.cpp
  src/quantile.cpp
  src/reduce.cpp
  src/rows.cpp
  src/scatter.cpp
  src/softmax.cpp
  src/spline_basis.cpp
  src/spline_conv.cpp
  src/spline_products.cpp
  src/spline_terms.cpp
  src/triplets.cpp
  src/voxel_grid.cpp)
isobatch_add_kernels(
  isobatch_ops
  src/kernels/attention_kernels.cpp
  src/kernels/extreme_kernels.cpp
  src/kernels/farthest_kernels.cpp
  src/kernels/graph_attention_kernels.cpp
  src/kernels/half_kernels.cpp
  src/kernels/index_kernels.cpp
  src/kernels/linear_kernels.cpp
  src/kernels/normalize_kernels.cpp
  src/kernels/power_kernels.cpp
  src/kernels/product_kernels.cpp
  src/kernels/propagate_kernels.cpp
  src/kernels/quantile_kernels.cpp
  src/kernels/rank_kernels.cpp
  src/kernels/reduce_kernels.cpp
  src/kernels/search_kernels.cpp
  src/kernels/softmax_kernels.cpp)
target_link_libraries(isobatch_ops PUBLIC isobatch::core)

target_compile_options(isobatch_ops PRIVATE ${ISOBATCH_FLOAT_FLAGS})
foreach(isa IN LISTS ISOBATCH_ISAS)
  target_compile_options(isobatch_ops_${isa} PRIVATE ${ISOBATCH_FLOAT_FLAGS})
  target_include_directories(isobatch_ops_${isa} PRIVATE include)
  target_link_libraries(isobatch_ops_${isa} PRIVATE Eigen3::Eigen)
endforeach()

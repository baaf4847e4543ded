"""The operators' kernels for a GPU, under the names and with the arguments of the native ones.

Their shapes are static, they never wait for the device, and their memory is linear in the input.
The exceptions are a sampling without `slots`, and a search for more than a tile of neighbours.
"""

from isobatch._ops.triton_kernels.gather import gather_reduce, gather_reduce_backward
from isobatch._ops.triton_kernels.points import farthest_points, nearest, neighbor_slots
from isobatch._ops.triton_kernels.quantile import quantile, quantile_backward
from isobatch._ops.triton_kernels.sort import sort_pool, sort_pool_backward
from isobatch._ops.triton_kernels.spline import (
    spline_conv,
    spline_conv_backward,
    spline_weighting,
    spline_weighting_backward,
)

__all__ = [
    "farthest_points",
    "gather_reduce",
    "gather_reduce_backward",
    "nearest",
    "neighbor_slots",
    "quantile",
    "quantile_backward",
    "sort_pool",
    "sort_pool_backward",
    "spline_conv",
    "spline_conv_backward",
    "spline_weighting",
    "spline_weighting_backward",
]

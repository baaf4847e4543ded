"""PopTorch's two functions on point clouds. They run on the CPU too."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from isobatch import nn
from isobatch._compat.dispatch import assert_async
from isobatch._ops.points import samples_of


def fps(src: Tensor, ptr: Sequence[int], ratio: float = 0.5, random_start: bool = False) -> Tensor:
    """Farthest point sampling: the rows of `ceil(ratio * n)` of each cloud's n points.

    Args:
        src: The points, one to a row.
        ptr: A list of the row at which each cloud starts, and then the number of rows.
        ratio: Above 0 and at most 1.
        random_start: Whether a cloud starts at a random point, or at its first.
    """
    if not isinstance(ptr, list | tuple) or not all(isinstance(x, int) for x in ptr):
        raise TypeError("fps: ptr must be a list of ints, since it decides the result's shape")
    sizes = [end - begin for begin, end in pairwise(ptr)]
    if not sizes or ptr[0] != 0 or ptr[-1] != src.shape[0] or min(sizes) < 0:
        raise ValueError(f"fps: ptr must ascend from 0 to the {src.shape[0]} rows, unlike {ptr}")
    batch = torch.tensor([cloud for cloud, n in enumerate(sizes) for _ in range(n)]).long()
    index, used = nn.fps(
        src, batch, ratio, random_start, len(sizes), static=True, max_num_nodes=max(*sizes, 1)
    )
    count = sum(samples_of(size, ratio) for size in sizes)
    assert_async(used[:count].all(), "fps: a point is not finite")
    return index[:count]  # type: ignore[no-any-return]


def nearest(
    x: Tensor,
    y: Tensor,
    batch_x: Tensor | Sequence[int] | None = None,
    batch_y: Tensor | Sequence[int] | None = None,
) -> Tensor:
    """For each point of `x`, the row of the nearest point of `y` in the same cloud.

    Args:
        x: The queries, one to a row.
        y: The points to choose from.
        batch_x: Each query's cloud, in ascending order.
        batch_y: The same for `y`.
    """
    batches = [torch.tensor(b) if isinstance(b, Sequence) else b for b in (batch_x, batch_y)]
    return nn.nearest(x, y, *batches)

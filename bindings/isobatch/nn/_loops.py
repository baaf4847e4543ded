"""Self-loops at a fixed shape. PyG removes a graph's own loops before it adds one to each node.
Here they keep their slots, and are moved to an extra node that is dropped afterwards."""

from typing import Any

import torch
from torch import Tensor


def is_edge_list(edge_index: Any) -> bool:
    return isinstance(edge_index, Tensor) and edge_index.layout == torch.strided


def with_loops(edge_index: Tensor, loops: int, sizes: tuple[int, int]) -> Tensor:
    """[2, edges + loops], where `sizes` gives the number of the extra node in each row."""
    is_loop = edge_index[0] == edge_index[1]
    added = torch.arange(loops, device=edge_index.device)
    rows = [torch.cat([edge_index[i].long().masked_fill(is_loop, sizes[i]), added]) for i in (0, 1)]
    return torch.stack(rows)


def with_extra_node(x: Tensor, dim: int = 0) -> Tensor:
    shape = list(x.shape)
    shape[dim] = 1
    return torch.cat([x, x.new_zeros(shape)], dim)


def power_or_zero(x: Tensor, exponent: float) -> Tensor:
    """0 at 0, with a finite gradient."""
    is_zero = x == 0
    return x.masked_fill(is_zero, 1).pow(exponent).masked_fill(is_zero, 0)

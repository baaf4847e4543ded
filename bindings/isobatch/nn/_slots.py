"""What the functions share that make new rows: points, clusters, edges and paths.

In a static model these rows fill a fixed number of slots. The real ones come first, and the others
are padding, with a mask that later layers find by the number of slots.
"""

from typing import Any

import torch
from torch import Tensor

from isobatch._compat.dispatch import assert_async, is_exporting
from isobatch._masks.padding import Padding
from isobatch._ops.registry import Operator


def real_rows(padding: Padding, op: str, x: Tensor, batch: Tensor | None) -> Tensor:
    """The mask of the rows of `x`, which are nodes or points of the graphs that `batch` names."""
    if batch is None:
        real = padding.mask_of(padding.site(op), x.shape[0], prefer_nodes=True)
        return x.new_ones(x.shape[0], dtype=torch.bool) if real is None else real
    real = padding.rows_of(padding.site(op), batch)
    return padding.graphs_mask[batch] if real is None else real


def distinct_size(padding: Padding | None, least: int) -> int:
    """A number of slots that no other level has, so that a tensor's rows tell its mask."""
    taken = [] if padding is None else [level.mask.shape[0] for level in padding.levels]
    while least in taken:
        least += 1
    return least


def onto_padding(
    op: str, ends: Tensor, used: Tensor, real: Tensor | None, group: int = 1
) -> Tensor:
    """Spreads the empty slots over the padding nodes that come after the last real one, or over
    the first of each `group` of them."""
    assert real is not None
    first = (torch.arange(1, real.shape[0] + 1, device=real.device) * real).amax(0)
    spare = real.shape[0] - first
    assert_async(
        (spare > 0) | used.all(), f"{op}: empty slots need a padding node, but the batch has none"
    )
    turns = torch.arange(used.shape[0], device=ends.device)
    if group == 1:
        return torch.where(used, ends, first + turns % spare.clamp(min=1))
    return torch.where(used, ends, first + turns % (spare // group).clamp(min=1) * group)


def edges_onto_padding(
    padding: Padding, op: str, edge_index: Tensor, used: Tensor, *sides: tuple[Tensor, Any]
) -> Tensor:
    """The same for both ends, of which `sides` has the positions and the masks. If the padding has
    a geometry, an empty slot joins two nodes that are apart."""
    group = 2 if padding.has_geometry else 1
    ends = [onto_padding(op, edge_index[i], used, sides[i][1], group) for i in (0, 1)]
    # The other side may be a sample of the batch's nodes, whose padding lies at one place.
    for i in (1, 0) if padding.has_geometry else ():
        is_loop = (sides[0][0][ends[0]] == sides[1][0][ends[1]]).all(1) & ~used
        ends[i] = (ends[i] + is_loop).clamp(max=sides[i][0].shape[0] - 1)
    return torch.stack(ends)


def on_host(operator: Operator, *arguments: Any) -> Any:
    """Runs an operator on the CPU, wherever its tensors are.

    This is for calls that wait for the device in any case, such as to learn a result's size.
    """
    first = arguments[0]
    if first.is_cpu or is_exporting():
        return operator(*arguments)
    result = operator(*[x.cpu() if isinstance(x, Tensor) else x for x in arguments])
    if isinstance(result, Tensor):
        return result.to(first.device)
    return tuple([x.to(first.device) for x in result])

"""Results that hold their entries first, and then empty slots.

An operator that takes `slots` gives results of that length. Given None it gives exactly its
entries, which the portable forms do by filling a length that always suffices, and cutting it.
"""

import torch
from torch import Tensor

from isobatch._compat.dispatch import assert_async
from isobatch._ops.segments import positions


def length_of(slots: int | None) -> int:
    """For the shape of a result."""
    return torch.library.get_ctx().new_dynamic_size() if slots is None else slots  # type: ignore[return-value]


def empty_results(like: Tensor, length: int, count: int) -> list[Tensor]:
    """The shapes of `count` indices and their mask."""
    indices = [like.new_empty(length, dtype=torch.int64) for _ in range(count)]
    return [*indices, like.new_empty(length, dtype=torch.bool)]


def used_slots(op: str, count: Tensor, length: int) -> Tensor:
    """The mask of the first `count` slots."""
    assert_async(count <= length, f"{op}: the result needs more than its {length} slots")
    return positions(length, count) < count


def placed(values: Tensor, slot: Tensor, length: int, filler: int) -> Tensor:
    """The greatest of the `values` that name each slot. Those that name `length` are left out."""
    found = values.new_full((length + 1,), -1).scatter_reduce(0, slot, values, "amax")[:length]
    return found.masked_fill(found < 0, max(filler, 0))

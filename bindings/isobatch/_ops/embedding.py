"""The sum of one embedding for each column of an index."""

from collections.abc import Sequence

from torch import Tensor
from torch.nn import functional

from isobatch._ops.registry import Operator
from isobatch._ops.segments import widened


def _embedding_sum(tables: Tensor, index: Tensor, sizes: Sequence[int]) -> Tensor:
    parts = zip(index.unbind(1), widened(tables).split(list(sizes)), strict=True)
    total: Tensor = sum(functional.embedding(column, table) for column, table in parts)  # type: ignore[assignment]
    return total.to(tables.dtype)


# The tables are stacked, and `sizes` gives their rows.
embedding_sum = Operator(
    "embedding_sum",
    "Tensor tables, Tensor index, int[] sizes",
    shape=lambda tables, index, _: tables.new_empty(index.shape[0], tables.shape[1]),
    portable=_embedding_sum,
    unread=lambda *_: [0],
)

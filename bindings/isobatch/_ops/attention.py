"""Attention of each query to the keys of its own segment."""

import torch
from torch import Tensor

from isobatch._compat.dispatch import assert_async
from isobatch._ops import segments
from isobatch._ops.registry import Operator
from isobatch._ops.segments import positions, widened, with_extra_row

_MOST_QUERIES_IN_BLOCK = 16
_WORD = 2**32


def _mixed(x: Tensor) -> Tensor:
    """The kernel's hash of 32 bits."""
    for _ in range(2):
        x = (x ^ (x // 2**16)) * 0x45D9F3B % _WORD
    return x ^ (x // 2**16)


def _query_blocks(index: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Blocks of one segment's queries: each block's rows and segment, and each row's slot."""
    rows = index.shape[0]
    length = max(1, min(_MOST_QUERIES_IN_BLOCK, rows // max(size, 1)))
    blocks = rows // length + size
    needed = (segments.sizes_of(index, size) + length - 1) // length
    slots = (needed.cumsum(0) - needed)[index] * length + segments.ranks_in_segments(index, size)
    slots = slots.masked_fill(index == size, blocks * length)
    members = index.new_full((blocks * length + 1,), rows).scatter(0, slots, positions(rows, index))
    members = members[:-1].view(blocks, length)
    return members, with_extra_row(index, size)[members[:, 0]], slots


def _key_rows(index: Tensor, size: int, width: int) -> Tensor:
    """[size + 1, width], with the number of rows in the empty slots."""
    rows, ranks = index.shape[0], segments.ranks_in_segments(index, size)
    fits = (ranks < width) | (index == size)
    assert_async(fits.all(), f"segment_attention: a segment has more than {width} keys")
    slots = torch.where(index == size, (size + 1) * width, index * width + ranks)
    table = index.new_full(((size + 1) * width + 1,), rows).scatter(
        0, slots, positions(rows, index)
    )
    return table[:-1].view(size + 1, width)


def _picked(x: Tensor, rows: Tensor) -> Tensor:
    """[blocks, heads, rows of a block, channels]."""
    picked = with_extra_row(widened(x), 0).index_select(0, rows.flatten())
    return picked.view(*rows.shape, *x.shape[1:]).transpose(1, 2)


def _segment_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    query_index: Tensor,
    key_index: Tensor,
    seed: Tensor | None,
    size: int,
    width: int,
    dropout: float,
) -> Tensor:
    """Each block of queries takes `width` keys, so the cost is linear in the widest segment."""
    heads, channels = queries.shape[1:]
    query_rows, segment, slots = _query_blocks(query_index.long(), size)
    key_rows = _key_rows(key_index.long(), size, max(width, 1)).index_select(0, segment)
    scores = _picked(queries, query_rows) @ _picked(keys, key_rows).mT / max(channels, 1) ** 0.5
    # An empty slot's value is 0, so a query without keys gives 0.
    is_empty = (key_rows == keys.shape[0])[:, None, None]
    weights = scores.masked_fill(is_empty, torch.finfo(scores.dtype).min).softmax(-1)
    if seed is not None and dropout > 0:
        position = query_rows[:, None] * heads + positions(heads, queries)[:, None]
        draws = _mixed(_mixed(_mixed(position) ^ seed)[..., None] ^ key_rows[:, None, None])
        weights = weights * (draws >= int(dropout * (_WORD - 1)))
        weights = weights * (1 / (1 - dropout) if dropout < 1 else 0)
    out = (weights @ _picked(values, key_rows)).transpose(1, 2).flatten(0, 1)
    return with_extra_row(out, 0).index_select(0, slots).to(queries.dtype)


# A row with the index `size` is in no segment. No segment has more than `width` keys.
segment_attention = Operator(
    "segment_attention",
    "Tensor queries, Tensor keys, Tensor values, Tensor query_index, Tensor key_index, "
    "Tensor? seed, SymInt size, SymInt width, float dropout",
    shape=lambda queries, *_: queries.new_empty(queries.shape),
    portable=_segment_attention,
    differentiable=3,
)

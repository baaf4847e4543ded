"""Layers that attend within each graph. They work on the rows as they are, with no dense batch."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import MultiheadAttention, functional
from torch_geometric import nn as pyg
from torch_geometric.nn.aggr import utils as blocks
from torch_geometric.nn.attention import performer

from isobatch._compat.modules import may_have_hooks
from isobatch._masks.padding import current
from isobatch._ops.attention import segment_attention
from isobatch._ops.segments import positions, ranks_in_segments, with_extra_row
from isobatch.nn import _rows
from isobatch.nn._pool import dense_layout, to_dense_batch

BYPASSED = (
    MultiheadAttention,
    blocks.MultiheadAttentionBlock,
    blocks.PoolingByMultiheadAttention,
    blocks.SetAttentionBlock,
)
"""The modules whose parameters these layers use without calling them, unless one has a hook."""


class _Sets(NamedTuple):
    """Rows in `size` sets of at most `width`. Those with the index `size` are in none."""

    rows: Tensor
    set_index: Tensor
    size: int
    width: int

    def holding(self, rows: Tensor) -> "_Sets":
        """PyTorch 2.7 cannot compile a slice of a named tuple."""
        return _Sets(rows, self.set_index, self.size, self.width)


def _can_bypass(holder: torch.nn.Module) -> bool:
    for module in holder.modules():
        if isinstance(module, BYPASSED) and (
            type(module) not in BYPASSED or may_have_hooks(module)
        ):
            return False
        if isinstance(module, MultiheadAttention) and (
            module.in_proj_weight is None or module.bias_k is not None or module.add_zero_attn
        ):
            return False
    return True


def _attend(attention: MultiheadAttention, queries: _Sets, keys: _Sets) -> Tensor:
    """What `attention` gives each query, over the keys of its set."""
    weights, bias = attention.in_proj_weight.chunk(3), attention.in_proj_bias
    biases = [None] * 3 if bias is None else bias.chunk(3)
    heads = [
        functional.linear(sets.rows, weight, bias).unflatten(1, (attention.num_heads, -1))
        for sets, weight, bias in zip((queries, keys, keys), weights, biases, strict=True)
    ]
    p = float(attention.dropout) if attention.training else 0.0
    seed = torch.randint(2**31 - 1, (), device=keys.rows.device) if p > 0 else None
    indices = queries.set_index, keys.set_index
    out = segment_attention(*heads, *indices, seed, keys.size, keys.width, p).flatten(1)
    return functional.linear(out, attention.out_proj.weight, attention.out_proj.bias)


def _perform(attention: Any, dense: Tensor, mask: Tensor) -> Any:
    """PyG's Performer counts the empty slots of its own, narrower dense batch among the keys."""
    queries, keys, values = (
        lin(dense).unflatten(2, (attention.heads, -1)).transpose(1, 2)
        for lin in (attention.q, attention.k, attention.v)
    )
    features = attention.fast_attn.projection_matrix, attention.fast_attn.kernel
    counts = positions(mask.shape[1], mask) < mask.sum(1).amax(0).clamp(min=1)
    out = performer.linear_attention(
        performer.generalized_kernel(queries, *features),
        performer.generalized_kernel(keys, *features) * counts[:, None],
        values * mask[:, None, :, None],
    )
    return attention.dropout(attention.attn_out(out.transpose(1, 2).flatten(2)))


class GPSConv(pyg.GPSConv):
    """A local convolution and attention over the whole graph, side by side."""

    def forward(
        self, x: Tensor, edge_index: Any, batch: Tensor | None = None, **kwargs: Any
    ) -> Any:
        padding = current(self)
        is_plain = isinstance(self.attn, MultiheadAttention) and _can_bypass(self.attn)
        if padding is None and not is_plain:
            return super().forward(x, edge_index, batch, **kwargs)

        def normalised(norm: Any, h: Tensor) -> Any:
            return h if norm is None else norm(h, batch=batch) if self.norm_with_batch else norm(h)

        def branch(norm: Any, update: Tensor) -> Any:
            return normalised(norm, functional.dropout(update, self.dropout, self.training) + x)

        local = (
            None if self.conv is None else branch(self.norm1, self.conv(x, edge_index, **kwargs))
        )
        if padding is None:
            index = x.new_zeros(x.shape[0], dtype=torch.int64) if batch is None else batch.long()
            nodes = _Sets(x, index, 1 if batch is None else _rows.count_of(batch), x.shape[0])
        else:
            nodes = _Sets(x, *dense_layout(padding, "to_dense_batch", x, batch, None))
        attended = _attend(self.attn, nodes, nodes) if is_plain else self._densely(nodes, batch)
        out = branch(self.norm2, attended)
        out = out if local is None else local + out
        return normalised(self.norm3, out + self.mlp(out))

    def _densely(self, nodes: _Sets, batch: Tensor | None) -> Tensor:
        x = nodes.rows
        dense, mask = to_dense_batch(x, batch)
        if isinstance(self.attn, MultiheadAttention):
            # Attention over an empty graph would be NaN.
            hidden = ~mask & (positions(nodes.width, x) > 0)
            dense = self.attn(dense, dense, dense, key_padding_mask=hidden, need_weights=False)[0]
        elif isinstance(self.attn, performer.PerformerAttention):
            dense = _perform(self.attn, dense, mask)
        slots = nodes.set_index * nodes.width + ranks_in_segments(nodes.set_index, nodes.size)
        return with_extra_row(dense.flatten(0, 1), 0).index_select(0, slots.clamp(max=mask.numel()))


def _through_block(block: Any, queries: _Sets, keys: _Sets) -> _Sets:
    """PyG's `MultiheadAttentionBlock`."""
    out = queries.rows + _attend(block.attn, queries, keys)
    out = out if block.layer_norm1 is None else block.layer_norm1(out)
    out = out + block.lin(out).relu()
    return queries.holding(out if block.layer_norm2 is None else block.layer_norm2(out))


def _encoded(encoders: Any, sets: _Sets) -> _Sets:
    for encoder in encoders:
        sets = _through_block(encoder.mab, sets, sets)
    return sets


def _pooled(pool: Any, sets: _Sets) -> _Sets:
    """PyG's `PoolingByMultiheadAttention`: each set's seeds attend to its rows."""
    count = pool.seed.shape[1]
    index = positions(sets.size, sets.rows)[:, None].expand(-1, count).flatten()
    seeds = _Sets(pool.seed[0].repeat(sets.size, 1), index, sets.size, count)
    return _through_block(pool.mab, seeds, sets.holding(pool.lin(sets.rows).relu()))


class _AttendsOverSets:
    """An aggregation whose `_summary` takes the segments as sets."""

    def forward(
        self: Any,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        max_num_elements: int | None = None,
    ) -> Any:
        padding = current(self) if max_num_elements is None else None
        if padding is None or index is None or not _can_bypass(self):
            return super().forward(x, index, ptr, dim_size, dim, max_num_elements)  # type: ignore[misc]
        self.assert_two_dimensional_input(x, dim)
        return self._summary(_Sets(x, *dense_layout(padding, "to_dense_batch", x, index, dim_size)))


class GraphMultisetTransformer(_AttendsOverSets, pyg.GraphMultisetTransformer):
    """Pools each graph into `k` seeds, relates those, and pools them into one."""

    def _summary(self, nodes: _Sets) -> Tensor:
        return _pooled(self.pma2, _encoded(self.encoders, _pooled(self.pma1, nodes))).rows


class SetTransformerAggregation(_AttendsOverSets, pyg.SetTransformerAggregation):
    """Relates a set's rows, pools them into seeds, and relates those."""

    def _summary(self, rows: _Sets) -> Tensor:
        seeds = _encoded(self.decoders, _pooled(self.pma, _encoded(self.encoders, rows)))
        out = seeds.rows.nan_to_num().view(seeds.size, seeds.width, -1)
        return out.flatten(1) if self.concat else out.mean(1)

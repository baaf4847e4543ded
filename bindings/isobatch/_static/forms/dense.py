"""Dense adjacency matrices, and the aggregations that read a dense batch as a sequence.

PyG's dense batch is as wide as the batch's longest segment, and these aggregations' results depend
on that. Here it has a fixed width, and the slots beyond the longest segment are left out.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch._compat.dispatch import assert_async
from isobatch._masks import edges
from isobatch._masks.padding import current, mask_for
from isobatch._ops.segments import positions, ranks_in_segments
from isobatch.nn._loops import power_or_zero
from isobatch.nn._pool import dense_layout, too_wide
from isobatch.nn._reduce import scatter


def to_dense_adj(
    edge_index: Tensor,
    batch: Tensor | None = None,
    edge_attr: Tensor | None = None,
    max_num_nodes: int | None = None,
    batch_size: int | None = None,
) -> Any:
    op, padding = "to_dense_adj", current()
    if padding is None:
        return utils.to_dense_adj(edge_index, batch, edge_attr, max_num_nodes, batch_size)
    nodes = edges.nodes_of(padding, op, edge_index) if batch is None else batch
    graph, size, width = dense_layout(padding, op, nodes, batch, batch_size, max_num_nodes)
    rank = ranks_in_segments(graph, size)
    if max_num_nodes is None:
        assert_async(((rank < width) | (graph == size)).all(), too_wide(op, width))
    graph, (row, column), cells = graph[edge_index[0]], rank[edge_index], size * width * width
    fits = (graph < size) & (row < width) & (column < width)
    cell = torch.where(fits, (graph * width + row) * width + column, cells)
    values = torch.ones(cell.shape, device=cell.device) if edge_attr is None else edge_attr
    return scatter(values, cell, 0, cells + 1)[:cells].view(size, width, width, *values.shape[1:])


def mem_pooling_loss(S: Tensor) -> Any:
    """`MemPooling.kl_loss` over the real graphs."""
    padding = current()
    if padding is None or S.shape[0] != padding.num_graphs:
        return pyg.MemPooling.kl_loss(S)
    real = padding.graphs_mask
    # An even assignment is its own target, so it adds nothing.
    even = S.masked_fill(~real[:, None, None], 1 / S.shape[2])
    return pyg.MemPooling.kl_loss(even) * S.shape[0] / real.sum().clamp(min=1)


class _ReadsSequences:
    """An aggregation whose `_read` takes a dense batch and the length of its longest segment."""

    def forward(
        self: Any,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        max_num_elements: int | None = None,
    ) -> Any:
        if max_num_elements is not None or current(self) is None:
            return super().forward(x, index, ptr, dim_size, dim, max_num_elements)  # type: ignore[misc]
        dense, mask = self.to_dense_batch(self._prepared(x), index, ptr, dim_size, dim)
        return self._read(dense, mask.sum(1).amax(0).clamp(min=1))

    def _prepared(self, x: Tensor) -> Any:
        return x


class LSTMAggregation(_ReadsSequences, pyg.LSTMAggregation):
    """Takes the output at the end of the longest segment."""

    def _read(self, dense: Tensor, length: Tensor) -> Any:
        return self.lstm(dense)[0].index_select(1, length.view(1) - 1).squeeze(1)


class GRUAggregation(_ReadsSequences, pyg.GRUAggregation):
    """Takes the output at the end of the longest segment."""

    def _read(self, dense: Tensor, length: Tensor) -> Any:
        return self.gru(dense)[0].index_select(1, length.view(1) - 1).squeeze(1)


class LCMAggregation(_ReadsSequences, pyg.LCMAggregation):
    """Joins neighbouring slots in rounds. A slot whose partner is beyond the length is kept."""

    def _prepared(self, x: Tensor) -> Any:
        return self.lin(x).relu() if self.project else x

    def _read(self, dense: Tensor, length: Tensor) -> Any:
        while dense.shape[1] > 1:
            pairs = functional.pad(dense, (0, 0, 0, dense.shape[1] % 2)).unflatten(1, (-1, 2))
            joined = self.gru_cell(pairs.flatten(0, 2), pairs.flip(2).flatten(0, 2))
            has_partner = 2 * positions(pairs.shape[1], dense) + 1 < length
            dense = joined.view_as(pairs).mean(2).where(has_partner[:, None], pairs[:, :, 0])
            length = (length + 1) // 2
        return dense[:, 0]


def _over_patches(name: str, x: Tensor, used: Tensor) -> Tensor:
    unused, count = ~used[:, None], used.sum()
    if name in ("min", "max"):
        hidden = x.masked_fill(unused, torch.inf if name == "min" else -torch.inf)
        return (hidden.min(1) if name == "min" else hidden.max(1)).values
    total = x.masked_fill(unused, 0).sum(1)
    if name in ("sum", "mean"):
        return total if name == "sum" else total / count
    centred = (x - (total / count)[:, None]).masked_fill(unused, 0)
    variance = centred.square().sum(1) / (count - 1)
    return variance if name == "var" else power_or_zero(variance, 0.5)


class PatchTransformerAggregation(_ReadsSequences, pyg.PatchTransformerAggregation):
    """Attends over the whole patches that fit into the longest segment and one slot more."""

    def _prepared(self, x: Tensor) -> Any:
        return self.lin(x)

    def _read(self, dense: Tensor, length: Tensor) -> Any:
        count = max((dense.shape[1] + 1) // self.patch_size, 1)
        dense = functional.pad(dense, (0, 0, 0, self.patch_size))[:, : count * self.patch_size]
        numbers = positions(count, dense)
        used = numbers < ((length + 1) // self.patch_size).clamp(min=1)
        x = self.pad_projector(dense.reshape(dense.shape[0], count, -1)) + self.pe(numbers)
        for block in self.blocks:
            x = block(x, x, y_mask=used.expand(x.shape[0], -1))
        return self.fc(torch.cat([_over_patches(name, x, used) for name in self.aggrs], dim=1))


class EquilibriumAggregation(pyg.EquilibriumAggregation):
    """Its regulariser is a mean over the real segments."""

    def reg(self, y: Tensor) -> Any:
        real = mask_for(self, y.shape[0])
        if real is None:
            return super().reg(y)
        return super().reg(y.masked_fill(~real[:, None], 0)) * y.shape[0] / real.sum().clamp(min=1)

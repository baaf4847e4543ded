"""Norms over each graph. Outside a static model, `mask=` gives the real rows."""

import torch
from torch import Tensor
from torch_geometric import nn as pyg

from isobatch._masks.padding import current, mask_for, site_of
from isobatch._ops.segments import positions, sizes_of, widened
from isobatch.nn import _loops, _rows
from isobatch.nn._masked import masked_mean
from isobatch.nn._reduce import scatter


def _graphs(
    norm: torch.nn.Module, x: Tensor, batch: Tensor | None, size: int | None, mask: Tensor | None
) -> tuple[Tensor | None, int | None]:
    """A `batch` and a size under which padding rows share no graph with real ones."""
    if batch is not None and mask is None:
        padding = current(norm)
        if padding is None:
            return batch, size
        return padding.isolate(site_of(norm), batch, padding.num_graphs if size is None else size)
    mask = mask_for(norm, x.shape[0], mask)
    if mask is None:
        return None, size
    if batch is None:
        return (~mask).long(), 2
    padding = current()
    if size is None:
        size = _rows.count_of(batch) if padding is None else padding.num_graphs
    return torch.where(mask, batch, size), size + 1


class GraphNorm(pyg.GraphNorm):
    """PyG's `GraphNorm`, over real rows."""

    def forward(
        self,
        x: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        return super().forward(x, *_graphs(self, x, batch, batch_size, mask))


class GraphSizeNorm(pyg.GraphSizeNorm):
    """PyG's `GraphSizeNorm`, over real rows."""

    def forward(
        self,
        x: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        return super().forward(x, *_graphs(self, x, batch, batch_size, mask))


class PairNorm(pyg.PairNorm):
    """PyG's `PairNorm`, over real rows."""

    def forward(
        self,
        x: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        return super().forward(x, *_graphs(self, x, batch, batch_size, mask))


class MeanSubtractionNorm(pyg.MeanSubtractionNorm):
    """PyG's `MeanSubtractionNorm`, over real rows."""

    def forward(
        self,
        x: Tensor,
        batch: Tensor | None = None,
        dim_size: int | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        return super().forward(x, *_graphs(self, x, batch, dim_size, mask))


class LayerNorm(pyg.LayerNorm):
    """PyG's `LayerNorm`, over real rows."""

    def forward(
        self,
        x: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        if self.mode == "graph" and batch is not None:
            return super().forward(x, *_graphs(self, x, batch, batch_size, mask))
        mask = mask_for(self, x.shape[0], mask) if self.mode == "graph" else None
        if mask is None:
            return super().forward(x)
        # Without a batch, PyG adds its epsilon to the deviation and not to the variance.
        centred = widened(x) - masked_mean(widened(x), mask)
        centred = centred.masked_fill(~mask.view(-1, *[1] * (x.dim() - 1)), 0)
        deviation = _loops.power_or_zero(masked_mean(centred.square(), mask), 0.5)
        out = (centred / (deviation + self.eps)).to(x.dtype)
        return out if self.weight is None else out * self.weight + self.bias


class InstanceNorm(pyg.InstanceNorm):
    """PyG's `InstanceNorm`, over real rows. Its running statistics average over real graphs."""

    def forward(
        self,
        x: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        *,
        mask: Tensor | None = None,
    ) -> Tensor:
        wide = widened(x)
        if self.track_running_stats and not self.training:
            out = (wide - self.running_mean) / (self.running_var + self.eps).sqrt()
        else:
            index, size = _graphs(self, x, batch, batch_size, mask)
            if index is None:
                return super().forward(x)
            size = _rows.count_of(index) if size is None else size
            mean = scatter(wide, index, 0, size, "mean")
            centred = wide - mean.index_select(0, index)
            variance = scatter(centred.square(), index, 0, size, "mean")
            out = centred / (variance + self.eps).sqrt().index_select(0, index)
            if self.track_running_stats:
                sizes = sizes_of(index.long(), size)[:size]
                self._track(mean, variance, sizes, batch, index is not batch)
        # PyG's running statistics promote the result, except without a batch.
        is_promoted = self.track_running_stats and not self.training and _rows.is_autocast(x)
        out = out if is_promoted else out.to(x.dtype)
        out = out if self.weight is None else out * self.weight + self.bias
        return out.to(x.dtype) if batch is None else out

    @torch.no_grad()
    def _track(
        self,
        mean: Tensor,
        variance: Tensor,
        sizes: Tensor,
        batch: Tensor | None,
        ends_in_padding: bool,
    ) -> None:
        padding = current()
        owner = None if padding is None else padding.owner_of(batch)
        if ends_in_padding:
            graphs = positions(sizes.shape[0], sizes)
            real = (
                graphs <= graphs.masked_fill((sizes == 0) | (graphs == len(graphs) - 1), -1).max()
            )
        elif owner is not None and owner.graphs is not None:
            real = owner.graphs[: sizes.shape[0]]
        else:
            real = torch.ones_like(sizes, dtype=torch.bool)
        unbiased = variance * (sizes.to(variance.dtype) / (sizes - 1).clamp(min=1))[:, None]
        for running, value in ((self.running_mean, mean), (self.running_var, unbiased)):
            average = value.masked_fill(~real[:, None], 0).sum(0) / real.sum().clamp(min=1)
            running.lerp_(average.to(running.dtype), real.any().to(running.dtype) * self.momentum)

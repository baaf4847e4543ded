"""Layers that pick each row's parameters by its type or its degree."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.parameter import UninitializedParameter
from torch_geometric import nn as pyg

from isobatch._masks.padding import current, site_of
from isobatch._ops.segments import segment_of_rows, with_extra_row
from isobatch.nn import _loops, _propagation, _rows
from isobatch.nn._reduce import scatter
from isobatch.nn._spline import spline_weighting


def _linear_by_type(x: Tensor, types: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x` is [rows, in] and `weight` is [types, in, out]. Autocast keeps the dtype of `x`."""
    out = spline_weighting(x, weight, x.new_ones(x.shape[0], 1), _rows.as_index(types)[:, None])
    out = out if bias is None else out + bias.index_select(0, types)
    return out.to(x.dtype) if _rows.is_autocast(x) else out


def with_valid_padding(module: Any, types: Tensor) -> Tensor:
    """Padding rows hold the pad value, which need not be a type."""
    padding = current()
    levels = [] if padding is None else padding.candidates(site_of(module), types.shape[0])
    return types * levels[0].mask if len(levels) == 1 else types


class HeteroLinear(pyg.HeteroLinear):
    """PyG's `HeteroLinear` at a fixed shape. `type_vec` need never be sorted."""

    def forward(self, x: Tensor, type_vec: Tensor) -> Tensor:
        type_vec = type_vec.to(x.device)
        return _linear_by_type(x, with_valid_padding(self, type_vec), self.weight, self.bias)


class HeteroLayerNorm(pyg.HeteroLayerNorm):
    """PyG's `HeteroLayerNorm` at a fixed shape. Rows that `type_ptr` leaves out give 0."""

    def forward(
        self, x: Tensor, type_vec: Tensor | None = None, type_ptr: Tensor | list[int] | None = None
    ) -> Tensor:
        if type_ptr is None or not self.affine:
            types = None if type_vec is None else with_valid_padding(self, type_vec)
            return super().forward(x, types, type_ptr)
        ptr = torch.as_tensor(type_ptr, device=x.device)
        count = ptr.shape[0] - 1
        types = segment_of_rows(x, None, ptr, count)
        weight, bias = (with_extra_row(p[:count], 0)[types] for p in (self.weight, self.bias))
        return functional.layer_norm(x, (self.in_channels,), eps=self.eps) * weight + bias


class MFConv(pyg.MFConv):
    """PyG's `MFConv` at a fixed shape."""

    __init__ = _propagation.with_native_aggregation(pyg.MFConv)

    def forward(self, x: Any, edge_index: Any, size: tuple[int, int] | None = None) -> Tensor:
        if not _loops.is_edge_list(edge_index):
            return super().forward(x, edge_index, size)
        x = (x, x) if isinstance(x, Tensor) else x
        summed = None
        if type(self).message is pyg.MFConv.message:
            summed = _propagation.propagate_plainly(self, edge_index, size, x, None)
        if summed is None:
            summed = self.propagate(edge_index, x=x, size=size)
        target = _rows.ends_of("MFConv", edge_index, self.flow)[1]
        counts = scatter(
            torch.ones_like(target, dtype=torch.float32), target, 0, summed.shape[self.node_dim]
        )
        degree = counts.clamp(max=self.max_degree).long()
        out = self._apply_by_degree(self.lins_l, summed, degree)
        return out if x[1] is None else out + self._apply_by_degree(self.lins_r, x[1], degree)

    def _apply_by_degree(self, lins: Any, x: Tensor, degree: Tensor) -> Tensor:
        for lin in lins:
            if isinstance(lin.weight, UninitializedParameter):
                lin(x)
        weight = torch.stack([lin.weight for lin in lins]).mT
        bias = None if lins[0].bias is None else torch.stack([lin.bias for lin in lins])
        shape = [1] * (x.dim() - 1)
        shape[self.node_dim % x.dim()] = -1
        types = degree.view(shape).expand(x.shape[:-1]).flatten()
        out = _linear_by_type(x.flatten(0, -2), types, weight, bias)
        return out.view(*x.shape[:-1], self.out_channels)

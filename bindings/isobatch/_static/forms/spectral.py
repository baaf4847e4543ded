"""Chebyshev convolution, whose scale is a maximum over the Laplacian's entries."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch._compat.rebind import Rebinder
from isobatch._masks.edges import ends_of, real_edges
from isobatch._masks.padding import current
from isobatch._static.forms import edges

_laplacian = Rebinder(
    {utils.remove_self_loops: edges.remove_self_loops, utils.add_self_loops: edges.add_self_loops}
)(utils.get_laplacian)


class ChebConv(pyg.ChebConv):
    """Scales the Laplacian by its real entries."""

    def __norm__(
        self,
        edge_index: Tensor,
        num_nodes: int,
        edge_weight: Tensor | None,
        normalization: str | None,
        lambda_max: Any = None,
        dtype: torch.dtype | None = None,
        batch: Tensor | None = None,
    ) -> Any:
        padding = current(self)
        if padding is None:
            given = edge_index, num_nodes, edge_weight, normalization, lambda_max, dtype, batch
            return super().__norm__(*given)
        edge_index, weight = _laplacian(edge_index, edge_weight, normalization, dtype, num_nodes)
        real = real_edges(padding, edge_index, ends_of(padding, "ChebConv", edge_index, num_nodes))
        weight = weight.masked_fill(~real, 0)
        if lambda_max is None:
            lambda_max = 2 * weight.max()
        elif not isinstance(lambda_max, Tensor):
            lambda_max = torch.tensor(lambda_max, dtype=dtype, device=weight.device)
        if batch is not None and lambda_max.numel() > 1:
            lambda_max = lambda_max[batch[edge_index[0]]]
        weight = 2 * weight / torch.where(real, lambda_max, 1)
        is_loop = edge_index[0] == edge_index[1]
        return edge_index, weight.masked_fill(weight == torch.inf, 0) - is_loop.to(weight.dtype)

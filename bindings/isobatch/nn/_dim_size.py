"""A fixed number of rows for every layer's aggregation, under PopTorch Geometric's name."""

from dataclasses import dataclass
from typing import Any

import torch
from torch_geometric.nn import MessagePassing

from isobatch._base import checks
from isobatch._compat.message_passing import aggregate_pre_hooks


@dataclass
class _SetDimSize:
    """The hook that replaces an aggregation's `dim_size`."""

    dim_size: int

    def __call__(self, module: MessagePassing, inputs: tuple[dict[str, Any]]) -> dict[str, Any]:
        arguments = inputs[-1]
        return {**arguments, "dim_size": self.dim_size} if "dim_size" in arguments else arguments


def set_aggregation_dim_size(model: torch.nn.Module, dim_size: int) -> None:
    """Makes every message-passing layer of `model` aggregate into `dim_size` rows.

    Pass the node budget. A later call replaces the size.
    """
    size = checks.count("dim_size", dim_size, 1)
    for module in model.modules():
        if not isinstance(module, MessagePassing):
            continue
        hooks = aggregate_pre_hooks(module)
        earlier = next((hook for hook in hooks if isinstance(hook, _SetDimSize)), None)
        if earlier is None:
            module.register_aggregate_forward_pre_hook(_SetDimSize(size))
        else:
            earlier.dim_size = size

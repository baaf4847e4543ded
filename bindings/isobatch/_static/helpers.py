"""Small conveniences under PopTorch Geometric's names."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch_geometric.nn import MessagePassing

from isobatch._base import checks


def make_exclude_keys(include_keys: Iterable[str], data: Any) -> list[str]:
    """The keys of `data` that are not in `include_keys`, for a loader's `exclude_keys`."""
    return sorted(set(data.keys()) - checks.keys("include_keys", include_keys))


@dataclass
class _SetDimSize:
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
        hooks = module._aggregate_forward_pre_hooks.values()
        earlier = next((hook for hook in hooks if isinstance(hook, _SetDimSize)), None)
        if earlier is None:
            module.register_aggregate_forward_pre_hook(_SetDimSize(size))
        else:
            earlier.dim_size = size

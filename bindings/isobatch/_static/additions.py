"""Refuses modules that were put into a static model after its conversion, and would see padding.

It runs in each forward pass, and torch.compile traces it, so it keeps to loops and `isinstance`.
"""

from typing import Any

import torch
from torch_geometric import nn as pyg

from isobatch import nn
from isobatch._compat.modules import BatchNormBase, children_of
from isobatch._masks.padding import StaticError, stated_level
from isobatch.nn._batch_norm import MaskedBatchNorm
from isobatch.nn.aggr import InfersDimSize

_MIXING_NAMES = [
    "DynamicEdgeConv",
    "GraphNorm",
    "GraphSizeNorm",
    "HeteroBatchNorm",
    "InstanceNorm",
    "LayerNorm",
    "MeanSubtractionNorm",
    "PairNorm",
]
# The modules whose result for one row depends on rows that no edge joins it to.
_MIXING = (BatchNormBase, pyg.Aggregation, pyg.HANConv, *[getattr(pyg, n) for n in _MIXING_NAMES])
MASKING = (MaskedBatchNorm, InfersDimSize, *[getattr(nn, n) for n in _MIXING_NAMES])
"""Their versions that leave padding out."""


def _sees_padding(module: Any, in_layer: bool) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        return "BatchNorm" in module.original_name and bool(module.training)
    if not isinstance(module, _MIXING) or isinstance(module, MASKING):
        return False
    if isinstance(module, BatchNormBase):
        return module.training or module.running_mean is None
    if isinstance(module, pyg.Aggregation):
        return not in_layer  # A layer gives it the edges' targets.
    return not isinstance(module, pyg.LayerNorm) or module.mode == "graph"


def _check_children(holder: Any, prefix: str, levels: dict[str, Any], in_layer: bool) -> None:
    in_layer = in_layer or isinstance(holder, (pyg.MessagePassing, pyg.Aggregation))
    for key, module in children_of(holder).items():
        if module is None:
            continue
        is_new = "_static_site" not in module.__dict__
        if (
            is_new
            and _sees_padding(module, in_layer)
            and stated_level(prefix + key, levels) is not None
        ):
            remedy = "Call make_static on the model again"
            if isinstance(module, torch.nn.SyncBatchNorm):
                remedy = "Do without convert_sync_batchnorm, or Lightning's sync_batchnorm=True"
            raise StaticError(
                f"'{prefix}{key}' ({type(module).__name__}) was put into the model after "
                f"make_static, so it cannot tell padding from data. {remedy}"
            )
        # A static model inside this one checks itself, by its own levels.
        if len(children_of(module)) > 0 and "_static_levels" not in module.__dict__:
            _check_children(module, f"{prefix}{key}.", levels, in_layer)


def check_additions(static: Any) -> None:
    _check_children(static, "", static._static_levels, False)

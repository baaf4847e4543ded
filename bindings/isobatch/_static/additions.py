"""Refuses modules that were put into a static model after its conversion, and would see padding.

It runs in each forward pass, and torch.compile traces it, so it keeps to loops and `isinstance`.
"""

from typing import Any

import torch
from torch.jit import ScriptModule
from torch.nn import Module
from torch_geometric import nn as pyg

from isobatch import nn
from isobatch._compat.dispatch import is_exporting
from isobatch._compat.modules import BatchNormBase, children_of
from isobatch._compat.snapshot import Snapshot, notes_of
from isobatch._masks.padding import StaticError, stated_level
from isobatch._static.convert import convert_new_sync_norms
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
# PyTorch has a LayerNorm too, which mixes no rows.
_SCRIPTED_MIXING = {*_MIXING_NAMES} - {"LayerNorm"}
# The modules whose result for one row depends on rows that no edge joins it to.
_MIXING = (BatchNormBase, pyg.Aggregation, pyg.HANConv, *[getattr(pyg, n) for n in _MIXING_NAMES])
MASKING = (MaskedBatchNorm, InfersDimSize, *[getattr(nn, n) for n in _MIXING_NAMES])
"""Their versions that leave padding out."""


def reads_its_level(cls: type) -> bool:
    """Whether an entry of `levels` can change what a module of this static class computes."""
    readers = (*MASKING, nn.HeteroLayerNorm, nn.HeteroLinear, pyg.HANConv)
    return issubclass(cls, readers) and not issubclass(cls, nn.DynamicEdgeConv)


def scripted_norms(modules: list[Module]) -> list[str]:
    """The classes of those that are TorchScript and mix rows."""
    names = [module.original_name for module in modules if isinstance(module, ScriptModule)]
    return sorted({name for name in names if "BatchNorm" in name or name in _SCRIPTED_MIXING})


def _sees_padding(module: Any, in_layer: bool) -> bool:
    if isinstance(module, ScriptModule):
        return "BatchNorm" in module.original_name and bool(module.training)
    if not isinstance(module, _MIXING) or isinstance(module, MASKING):
        return False
    if isinstance(module, BatchNormBase):
        return module.training or module.running_mean is None
    if isinstance(module, pyg.Aggregation):
        return not in_layer  # A layer gives it the edges' targets.
    return not isinstance(module, pyg.LayerNorm) or module.mode == "graph"


def _check_children(static: Any, holder: Module, prefix: str, in_layer: bool) -> bool:
    """Whether any module is new."""
    has_new = False
    in_layer = in_layer or isinstance(holder, (pyg.MessagePassing, pyg.Aggregation))
    levels, skipped = static._static_levels, static._static_skipped
    for key, module in children_of(holder).items():
        if module is None:
            continue
        if type(module) is torch.nn.SyncBatchNorm and not torch.compiler.is_compiling():
            convert_new_sync_norms(static, levels, skipped)
        name, is_new = prefix + key, "_static_site" not in module.__dict__
        has_new = has_new or is_new
        is_left_alone = is_new and (stated_level(name, levels) is None or name in skipped)
        if is_new and not is_left_alone and _sees_padding(module, in_layer):
            problem, remedy = (
                "was put into the model after make_static",
                "Call make_static on the model again",
            )
            if isinstance(module, ScriptModule):
                problem, remedy = "is TorchScript", "Convert the Python module"
            raise StaticError(
                f"'{name}' ({type(module).__name__}) {problem}, so it cannot tell padding from "
                f"data. {remedy}"
            )
        # A static model inside this one checks itself, by its own levels.
        if len(children_of(module)) > 0 and "_static_levels" not in module.__dict__:
            has_new = _check_children(static, module, f"{name}.", in_layer) or has_new
    return has_new


def check_additions(static: Any) -> None:
    if torch.compiler.is_compiling() or is_exporting():
        _check_children(static, static, "", False)
        return
    notes = notes_of(static)
    is_known = "children" in notes and notes["children"].is_current()
    # What a new module does depends on its settings, so it is looked at each time.
    if not is_known and not _check_children(static, static, "", False):
        modules = [m for m in static.modules() if not isinstance(m, ScriptModule)]
        notes["children"] = Snapshot([children_of(module) for module in modules])

"""The modules that `make_static` refuses, and why. A test runs PyG's layers against this."""

from typing import NamedTuple

import torch
from torch.nn.modules.lazy import LazyModuleMixin

from isobatch._compat.modules import uncompiled


class _Rule(NamedTuple):
    """Why a layer has no static form, and what to use instead."""

    cause: str
    remedy: str


_CONTRACTS = _Rule(
    "contracts edges, which makes a graph whose size has no useful bound",
    "Use TopKPooling or SAGPooling",
)

# By the name of PyG's class.
_RULES = {
    "ASAPooling": _CONTRACTS,
    "ClusterPooling": _CONTRACTS,
    "EdgePooling": _CONTRACTS,
    "PANConv": _Rule(
        "joins the ends of paths, which makes edges whose number has no useful bound", "Use TAGConv"
    ),
    "PANPooling": _Rule("takes the sparse matrix of a PANConv", _CONTRACTS.remedy),
    "SuperGATConv": _Rule(
        "samples edges in training, with a shape that depends on the data", "Use GATv2Conv"
    ),
    "WLConv": _Rule("hashes colours on the host", "Use WLConvContinuous"),
}


def refusal(module: torch.nn.Module) -> str | None:
    """What is wrong with the module itself, and the remedy."""
    if isinstance(module, torch.jit.ScriptModule):
        return None
    if uncompiled(module) is not module:
        return "is compiled. Call make_static first, and compile its result"
    if isinstance(module, LazyModuleMixin) and hasattr(module, "track_running_stats"):
        return "is lazy. Run the model once before you convert it"
    if getattr(module, "cached", False) is True:
        return "has cached=True, and so applies its first batch's edges to every batch. Turn it off"
    for cls in type(module).__mro__:
        if cls.__module__.startswith("torch_geometric.") and cls.__name__ in _RULES:
            return ". ".join(_RULES[cls.__name__])
    return None

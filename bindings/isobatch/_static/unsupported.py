"""The modules that `make_static` refuses, and why. A test runs PyG's layers against this."""

import torch
from torch.nn.modules.batchnorm import _LazyNormBase

_LOOPS = "removes or adds self-loops with a shape that depends on the data"

# By the name of PyG's class.
_REASONS = {
    "SGConv": _LOOPS,
}


def refusal(module: torch.nn.Module) -> str | None:
    """What is wrong with the module itself, and the remedy."""
    if isinstance(module, torch.jit.ScriptModule):
        return "is TorchScript, which cannot be changed. Convert the Python module"
    if isinstance(module, _LazyNormBase):
        return "is lazy. Run the model once before you convert it"
    if isinstance(module, torch.nn.SyncBatchNorm):
        return "would count padding in its statistics. Use BatchNorm1d"
    if getattr(module, "cached", False) is True:
        return "has cached=True, and so applies its first batch's edges to every batch. Turn it off"
    for cls in type(module).__mro__:
        reason = (
            _REASONS.get(cls.__name__) if cls.__module__.startswith("torch_geometric.") else None
        )
        if reason is _LOOPS and not getattr(module, "add_self_loops", True):
            return None
        if reason is not None:
            return f"{reason}. Replace it with a layer that docs/pyg-layers.md lists as static"
    return None

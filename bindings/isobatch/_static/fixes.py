"""What `check_static` advises. A test follows each piece of advice and checks the result."""

from torch.jit import ScriptModule
from torch.nn import Module

from isobatch import nn
from isobatch._masks.padding import StaticError
from isobatch._static.additions import reads_its_level
from isobatch._static.convert import static_class
from isobatch._static.recording import Location
from isobatch._static.report import Kind
from isobatch._static.unsupported import refusal

_CONVERT = "run the model through isobatch.make_static"
_MASK = "keep padding out with the batch's masks, as isobatch.nn.masked_mean and masked_loss do"
_POOLS = {
    "amax": "global_max_pool(x, None)",
    "amin": "-global_max_pool(-x, None)",
    "max": "global_max_pool(x, None)",
    "mean": "global_mean_pool(x, None)",
    "min": "-global_max_pool(-x, None)",
    "sum": "global_add_pool(x, None)",
}
_BY_KIND = {
    "shape": (
        "keep every row, and mask with torch.where instead of filtering: for x[mask].sum(0), write "
        "torch.where(mask[:, None], x, 0).sum(0). To return x[mask], return x and filter outside. "
        "For h[mask] after h, mask = to_dense_batch(x, batch), write "
        "isobatch.nn.from_dense_batch(h, mask, len(x))"
    ),
    "synchronisation": (
        "take counts from shapes: for batch[-1].item() + 1 or int(batch.max()) + 1, write "
        "data.num_graphs or global_add_pool(x, batch).size(0). For a branch on a tensor, use "
        "torch.where"
    ),
}


FOR_GRADIENTS = (
    "mask before that operation. For distances, use isobatch.nn.edge_length. Padding graphs can be "
    "empty, so clamp a count before you divide by it, and hide scores from a softmax with a finite "
    "number, such as -1e9, in place of -inf"
)


def fix_for_error(error: Exception) -> str | None:
    if isinstance(error, IndexError):
        return (
            "give padding a valid index. Ids such as n_id are -1 there, so write "
            "n_id.clamp(min=0), or give the loader fields={'n_id': Field(fill=0)}"
        )
    return "follow that message" if isinstance(error, StaticError) else None


def fix_for_reduction(name: str, is_static: bool) -> str:
    """For a function such as `mean` that the model applies over rows."""
    fix = _MASK
    if name in _POOLS:
        fix = f"for x.{name}(0), write PyG's {_POOLS[name]}, which covers the real rows. Or {_MASK}"
    return fix if is_static else f"{_CONVERT}, and {fix}"


def fix_for(module: Module, location: Location, kind: Kind) -> str:
    is_static = hasattr(module, "_static_site")
    reason = refusal(module)
    if reason is not None:
        return f"this layer {reason}"
    if isinstance(module, ScriptModule):
        return "TorchScript cannot be changed, so convert the Python module"
    is_ours = type(module).__module__.startswith("isobatch")
    if not is_static and (
        is_ours or location.pyg_function or static_class(module) is not type(module)
    ):
        return _CONVERT
    if location.pyg_function in nn.__all__ and "torch_geometric" not in location.line:
        return f"import {location.pyg_function} from isobatch.nn"
    if kind in _BY_KIND:
        advice = _BY_KIND[kind]
        return advice if is_static else f"{advice}. For functions of isobatch.nn, {_CONVERT}"
    if is_static and reads_its_level(static_class(module)):
        return f"state its level, with levels={{'{location.module}': ...}}"
    return _MASK if is_static else f"{_CONVERT}, and {_MASK}"

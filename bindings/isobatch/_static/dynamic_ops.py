"""Tells the operators that wait for values from those that do not, and finds who called them."""

import inspect
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from isobatch._compat.rebind import module_of_globals
from isobatch._compat.tracing import OpOverload, tree_leaves

_READS = (Tensor.tolist, Tensor.numpy, Tensor.__array__)
# PyG's extensions do not tag their operators.
_SEARCHES = {"isobatch::neighbors"} | {
    f"{library}::{name}"
    for library in ("torch_cluster", "pyg")
    for name in ("knn", "radius", "fps")
}


def _package_of(frame: FrameType) -> str:
    return module_of_globals(frame.f_globals).partition(".")[0]


def is_users_frame(frame: FrameType) -> bool:
    return _package_of(frame) not in ("contextlib", "isobatch", "torch")


def code_at_fault() -> tuple[str | None, str]:
    """The function of PyG that the running module called, if any, and the line of that call."""
    frame, function = inspect.currentframe(), None
    while frame is not None:
        if _package_of(frame) == "torch_geometric" and frame.f_code.co_name != "forward":
            is_method = "self" in frame.f_locals or frame.f_code.co_name == "wrapper"
            function = function if is_method else frame.f_code.co_name
        elif is_users_frame(frame):
            return function, f"{frame.f_code.co_filename}:{frame.f_lineno}"
        frame = frame.f_back
    return function, ""


def is_read(function: Any, args: Any, kwargs: Any) -> bool:
    """Whether a function reads a tensor's values without an operator that would tell."""
    if getattr(function, "__name__", None) == "tensor_split":
        return sum(isinstance(x, Tensor) for x in tree_leaves([args, kwargs])) > 1
    return function in _READS


def has_dynamic_shape(op: OpOverload, args: Any, kwargs: Any) -> bool:
    name = op.name()
    if name.startswith(("aten::index.", "aten::index_put")):
        has_mask = any(index is not None and index.dtype == torch.bool for index in args[1])
        return has_mask and (name.startswith("aten::index.") or args[2].numel() > 1)
    if name.startswith("aten::repeat_interleave"):
        return kwargs.get("output_size") is None
    if name == "isobatch::periodic_pairs":
        return args[-1] is None
    return name in _SEARCHES or torch.Tag.dynamic_output_shape in op.tags


def reads_a_value(op: OpOverload, call: Any) -> bool:
    """`call` is the name and the arguments of the function that runs the operator."""
    if torch.Tag.data_dependent_output not in op.tags:
        return False
    # On the CPU these read values only to check them, which a GPU or a traced model does not.
    name, args, kwargs = call
    if name == "one_hot":
        return bool((args[1] if len(args) > 1 else kwargs.get("num_classes", -1)) <= 0)
    return name not in ("masked_fill", "masked_fill_", "index_fill", "index_fill_", "fill_")

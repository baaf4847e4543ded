"""PyTorch's private tools for seeing a model's operators, and for running it without values."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch

from isobatch._compat.private import optional, required

_WATCHING = "check_static, like capture_step and the simulated IPU,"
_DEVICE = "the simulated IPU"

if TYPE_CHECKING:
    from torch._ops import OpOverload
    from torch._subclasses.fake_tensor import (
        DynamicOutputShapeException,
        FakeTensor,
        FakeTensorMode,
    )
    from torch.utils._python_dispatch import TorchDispatchMode
else:
    OpOverload = type(torch.ops.aten.add.Tensor)
    TorchDispatchMode = required("torch.utils._python_dispatch:TorchDispatchMode", _WATCHING)
    FakeTensor = required("torch._subclasses.fake_tensor:FakeTensor", _DEVICE)
    FakeTensorMode = required("torch._subclasses.fake_tensor:FakeTensorMode", _DEVICE)
    DynamicOutputShapeException = required(
        "torch._subclasses.fake_tensor:DynamicOutputShapeException", _DEVICE
    )

__all__ = [
    "DynamicOutputShapeException",
    "FakeTensor",
    "FakeTensorMode",
    "OpOverload",
    "TorchDispatchMode",
]

tree_leaves = required("torch.utils._pytree:tree_leaves", _WATCHING)
tree_map_only = required("torch.utils._pytree:tree_map_only", _DEVICE)
without_modes = required("torch.utils._python_dispatch:_disable_current_modes", _DEVICE)
_DECOMPOSITIONS = optional("torch._decomp:decomposition_table", {})
_COMPOSITE = optional("torch._C:DispatchKey.CompositeImplicitAutograd")
_has_kernel = required("torch._C:_dispatch_has_kernel_for_dispatch_key", _DEVICE)
_running_node = optional("torch._C:_current_autograd_node", lambda: None)
_next_node_number = optional("torch._C:_autograd._get_sequence_nr", lambda: 0)


def pytorch_decomposition(op: OpOverload) -> Callable[..., Any] | None:
    return _DECOMPOSITIONS.get(op)  # type: ignore[no-any-return]


def is_composite(op: OpOverload) -> bool:
    """Whether PyTorch defines it by other operators, which `run_composite` then calls."""
    return bool(_has_kernel(op.name(), _COMPOSITE))


def run_composite(op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    return op._op_dk(_COMPOSITE, *args, **kwargs)


def mutates(op: OpOverload) -> bool:
    return bool(op._schema.is_mutable)


def named_arguments(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """In the schema's order, with its defaults."""
    parameters = op._schema.arguments
    values = {x.name: x.default_value for x in parameters}
    return values | dict(zip(values, args, strict=False)) | kwargs


@contextmanager
def without_fake_logs() -> Iterator[None]:
    """Fake tensors log the traceback of an error that they also raise."""
    logger = logging.getLogger(FakeTensor.__module__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def storage_id(storage: torch.UntypedStorage) -> int:
    """Equal for the storages of two views of one tensor, even a fake one."""
    return int(storage._cdata)


def running_autograd_node() -> int | None:
    """In a backward pass, the number of the node that is running."""
    node = _running_node()
    return None if node is None else int(node._sequence_nr())


def newest_autograd_node() -> int:
    return int(_next_node_number()) - 1

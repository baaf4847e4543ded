"""The insides of `torch.nn.Module`, found by what its public methods do to a probe."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import Module

from isobatch._compat.private import optional

if TYPE_CHECKING:
    from torch.nn.modules.batchnorm import _BatchNorm as BatchNormBase
else:
    BatchNormBase = torch.nn.BatchNorm1d.__base__

__all__ = ["BatchNormBase"]

TrimToLayer = optional("torch_geometric.utils._trim_to_layer:TrimToLayer")
"""Each of PyG's model classes holds one."""


def registry_of(probe: Module, register: Callable[[Any], object]) -> str | None:
    """The name of the dictionary to which `register(probe)` adds."""
    sizes = {key: len(value) for key, value in vars(probe).items() if isinstance(value, dict)}
    register(probe)
    return next((key for key, size in sizes.items() if len(vars(probe)[key]) > size), None)


CHILDREN = registry_of(Module(), lambda probe: probe.add_module("child", None)) or ""
PARAMETERS = registry_of(Module(), lambda probe: probe.register_parameter("weight", None)) or ""
BUFFERS = registry_of(Module(), lambda probe: probe.register_buffer("mean", None)) or ""
FORWARD_HOOKS = (
    registry_of(Module(), lambda probe: probe.register_forward_pre_hook(print)),
    registry_of(Module(), lambda probe: probe.register_forward_hook(print)),
)
_BACKWARD_HOOKS = (
    registry_of(Module(), lambda probe: probe.register_full_backward_pre_hook(print)),
    registry_of(Module(), lambda probe: probe.register_full_backward_hook(print)),
)
_HOOKS = (*FORWARD_HOOKS, *_BACKWARD_HOOKS)
_GLOBAL_HOOKS = tuple(optional(f"torch.nn.modules.module:_global{name}", True) for name in _HOOKS)


def children_of(module: Module) -> dict[str, Module | None]:
    """As `named_children`, which torch.compile is slow to trace."""
    return getattr(module, CHILDREN) if CHILDREN else dict(module.named_children())


def may_have_hooks(module: Module, registries: tuple[str | None, ...] = FORWARD_HOOKS) -> bool:
    for name in registries:  # noqa: SIM110 (torch.compile traces this)
        if name is None or getattr(module, name):
            return True
    return False


def may_have_global_hooks() -> bool:
    return any(_GLOBAL_HOOKS)


def only_runs_forward(module: Module) -> bool:
    """Whether calling it does nothing but run its class's `forward`, global hooks aside."""
    state = module.__dict__
    return not (
        may_have_hooks(module, _HOOKS) or "forward" in state or state.get("_compiled_call_impl")
    )


def is_hook_registry(key: str, value: object) -> bool:
    """Whether an attribute of a module is one of its dictionaries of hooks."""
    return "hook" in key and isinstance(value, dict)


def uncompiled(module: Module) -> Module:
    """The module that `torch.compile` wrapped, or the module itself."""
    is_wrapper = type(module).__module__.startswith("torch._dynamo")
    return next(module.children(), module) if is_wrapper else module


def forget_compilation(module: Module) -> None:
    """Undoes `module.compile()`."""
    vars(module).pop("_compiled_call_impl", None)


def check_input_dim(norm: Module, x: Tensor) -> None:
    """Raises the error that a batch norm has for an input with the wrong number of axes."""
    if hasattr(norm, "_check_input_dim"):
        norm._check_input_dim(x)  # type: ignore[operator]


def quantile_levels(aggregation: Any) -> list[float]:
    """Those of PyG's `QuantileAggregation`, as given. Its buffer `q` is only float32."""
    given = aggregation._q if hasattr(aggregation, "_q") else aggregation.q.flatten().tolist()
    return [float(q) for q in (given if isinstance(given, (list, tuple)) else [given])]


def set_quantile_levels(aggregation: Any, levels: list[float]) -> None:
    is_list = isinstance(getattr(aggregation, "_q", levels), (list, tuple))
    aggregation._q = levels if is_list else levels[0]


class StateDictEvents:
    """Lets a module take part in `state_dict` and `load_state_dict`.

    PyTorch's public hooks belong to an instance, so a module whose class was exchanged lacks them.
    """

    def _has_lazy_state(self) -> bool:
        return False

    def _before_load(self, state: dict[str, Any], prefix: str) -> None:
        pass

    def _save_to_state_dict(self, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        # A lazy parameter cannot be detached.
        super()._save_to_state_dict(state, prefix, keep_vars or self._has_lazy_state())  # type: ignore[misc]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        self._before_load(state, prefix)
        super()._load_from_state_dict(state, prefix, *rest)  # type: ignore[misc]

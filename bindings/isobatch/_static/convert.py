"""Copies a tree of modules, with static classes and the same parameters and buffers."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import UninitializedParameter
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch import nn
from isobatch._static.padding import INFER, Site, StaticError, current
from isobatch._static.unsupported import refusal
from isobatch.nn import _batch_norm, _propagation
from isobatch.nn.aggr import TakesCountFromModel

_REPLACEMENTS: dict[Any, Any] = {
    getattr(source, name): getattr(nn, name)
    for source in (pyg, utils)
    for name in nn.__all__
    if hasattr(source, name)
} | {getattr(torch.nn, f"BatchNorm{d}d"): getattr(_batch_norm, f"BatchNorm{d}d") for d in (1, 2, 3)}
_OURS = tuple(cls for cls in _REPLACEMENTS.values() if isinstance(cls, type))


def _behaviour(function: Callable[..., Any]) -> Any:
    code = getattr(function, "__code__", None)
    if code is None:
        return None
    constants = [value for value in code.co_consts if value is not function.__doc__]
    return code.co_code, code.co_varnames, code.co_names, constants


# A message with the same code as one of these is `x_j`, or `edge_weight * x_j`.
_UNWEIGHTED = _behaviour(pyg.GINConv.message)
_WEIGHTED = [_behaviour(cls.message) for cls in (pyg.GCNConv, pyg.ClusterGCNConv)]


class _FusesMessages:
    _is_weighted: bool

    def propagate(self, edge_index: Any, size: Any = None, **kwargs: Any) -> Any:
        weight = kwargs.get("edge_weight") if self._is_weighted else None
        out = _propagation.propagate_plainly(self, edge_index, size, kwargs.get("x"), weight)
        if out is None:
            return super().propagate(edge_index, size=size, **kwargs)  # type: ignore[misc]
        return out


def derive(name_from: type, *bases: type, **members: Any) -> type:
    return type(name_from.__name__, bases, {"__module__": name_from.__module__, **members})


def static_class(module: Module) -> Any:
    cls: Any = type(module)
    return _static_class(cls)


@functools.cache
def _static_class(cls: Any) -> Any:
    if issubclass(cls, _OURS):
        return cls
    if cls in _REPLACEMENTS:
        return _REPLACEMENTS[cls]
    for base in cls.__mro__:
        # The subclass keeps its own methods, and its super() reaches the static ones.
        if base in _REPLACEMENTS and issubclass(_REPLACEMENTS[base], base):
            return derive(cls, cls, _REPLACEMENTS[base])
    if issubclass(cls, pyg.Aggregation):
        return derive(cls, TakesCountFromModel, cls)
    if issubclass(cls, pyg.MessagePassing):
        message = _behaviour(cls.message)
        propagate = getattr(cls, "_orig_propagate", cls.propagate)
        is_pygs = propagate.__module__.startswith(
            "torch_geometric."
        ) or propagate.__module__.endswith("_propagate")
        if is_pygs and message in (_UNWEIGHTED, *_WEIGHTED):
            # PyG overwrites a `propagate` that is not the class's own.
            members = {
                "propagate": _FusesMessages.propagate,
                "_is_weighted": message != _UNWEIGHTED,
            }
            return derive(cls, _FusesMessages, cls, **members)
    return cls


def _enter_layer(layer: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Tells the norms inside a layer which of the model's own graphs it was given."""
    padding = current()
    for level in [] if padding is None else padding.levels:
        for value in [*args, *kwargs.values()]:
            if padding is not None and isinstance(value, Tensor) and value is level.edge_index:
                padding.passing_over = level


def _leave_layer(*_: Any) -> None:
    padding = current()
    if padding is not None:
        padding.passing_over = None


def _clone(module: Module, cls: type) -> Any:
    """It shares the dictionaries of parameters and buffers, so both see every later change."""
    clone: Any = object.__new__(cls)
    is_lazy = any(isinstance(p, UninitializedParameter) for p in module._parameters.values())
    for key, value in vars(module).items():
        # A lazy module's hook removes itself, and must then be gone from both.
        is_own = key == "_modules" or ("hook" in key and isinstance(value, dict) and not is_lazy)
        vars(clone)[key] = value.copy() if is_own else value
    vars(clone).pop("_compiled_call_impl", None)
    return clone


def _stated_level(name: str, levels: dict[str, Any]) -> Any:
    """The entry for the module, or for the nearest one that holds it."""
    while name not in levels:
        if not name:
            return INFER
        name = name.rpartition(".")[0]
    return levels[name]


def _redirected(value: Any, clones: dict[int, Any], replace: bool) -> Any:
    """An attribute of a clone, with what it holds of the original tree exchanged."""
    if isinstance(value, Module):
        return clones.get(id(value), value)
    if isinstance(value, MethodType) and id(value.__self__) in clones:
        clone, name = clones[id(value.__self__)], value.__func__.__name__
        is_method = getattr(type(value.__self__), name, None) is value.__func__
        return MethodType(getattr(type(clone), name) if is_method else value.__func__, clone)
    if type(value) in (list, tuple, dict):
        items = list(value.values() if isinstance(value, dict) else value)
        new = [_redirected(item, clones, replace) for item in items]
        if any(a is not b for a, b in zip(items, new, strict=True)):
            return (
                dict(zip(value, new, strict=True)) if isinstance(value, dict) else type(value)(new)
            )
    if replace and type(value) is type(_behaviour):
        return _REPLACEMENTS.get(value, value)
    return value


def convert(model: Module, levels: dict[str, Any], replace: bool = True) -> Any:
    """Without `replace`, the copy keeps the classes that it has."""
    clones: dict[int, Any] = {}
    for name, module in model.named_modules():
        level = _stated_level(name, levels)
        label = name or type(module).__name__
        reason = refusal(module) if replace and level is not None else None
        if reason is not None:
            raise StaticError(
                f"'{label}' ({type(module).__name__}) {reason}, or leave it as it is with "
                f"levels={{'{name}': None}}"
            )
        cls = static_class(module) if replace and level is not None else type(module)
        clone = clones[id(module)] = _clone(module, cls)
        if not replace:
            continue
        vars(clone)["_static_site"] = Site(label, level, tuple(name.split(".")))
        if cls is nn.PowerMeanAggregation and not hasattr(clone, "min_value"):
            clone.min_value, clone.max_value = 0, 100  # The fixed range of PyG 2.7.
        if isinstance(module, pyg.MessagePassing) and any(map(_is_norm, module.modules())):
            clone.register_forward_pre_hook(_enter_layer, with_kwargs=True)
            clone.register_forward_hook(_leave_layer)
    for clone in clones.values():
        state = vars(clone)
        for key, child in clone._modules.items():
            clone._modules[key] = clones.get(id(child))
        for key in state.keys() - {"_modules", "_parameters", "_buffers"}:
            state[key] = _redirected(state[key], clones, replace)
    return clones[id(model)]


def _is_norm(module: Module) -> bool:
    return any("Norm" in cls.__name__ for cls in type(module).__mro__)

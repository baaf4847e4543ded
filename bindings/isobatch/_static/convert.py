"""Gives each module of a tree its static class, and takes it back."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch import nn
from isobatch._static.cloning import clone, clone_tree
from isobatch._static.padding import INFER, Site, StaticError, current, site_of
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
        if _propagation.has_stock_propagate(cls) and message in (_UNWEIGHTED, *_WEIGHTED):
            # PyG overwrites a `propagate` that is not the class's own.
            fuses, is_weighted = _propagation.FusesMessages, message != _UNWEIGHTED
            return derive(cls, fuses, cls, propagate=fuses.propagate, _is_weighted=is_weighted)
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


def _stated_level(name: str, levels: dict[str, Any]) -> Any:
    """The entry for the module, or for the nearest one that holds it."""
    while name not in levels:
        if not name:
            return INFER
        name = name.rpartition(".")[0]
    return levels[name]


def _sites(model: Module, levels: dict[str, Any]) -> dict[int, tuple[str, Site]]:
    """Each module's first name, and its site."""
    sites: dict[int, tuple[str, Site]] = {}
    named = dict(model.named_modules(remove_duplicate=False))
    for name, module in named.items():
        if id(module) in sites:  # A shared module's names tell nothing of its rows.
            first, site = sites[id(module)]
            sites[id(module)] = first, site._replace(types=())
            continue
        parts, level = name.split("."), _stated_level(name, levels)
        if level == INFER and hasattr(module, "_static_site"):
            level = site_of(module).level
        holders = [named[".".join(parts[:depth])] for depth in range(len(parts))]
        layers = [type(holder) for holder in holders if isinstance(holder, pyg.MessagePassing)]
        is_in_pygs = bool(layers) and layers[-1].__module__.startswith(
            ("torch_geometric.", "isobatch.")
        )
        sites[id(module)] = (
            name,
            Site(name or type(module).__name__, level, tuple(parts), not is_in_pygs),
        )
    return sites


def convert(model: Module, levels: dict[str, Any]) -> Any:
    sites = _sites(model, levels)

    def static_clone(module: Module) -> Any:
        name, site = sites[id(module)]
        reason = None if site.level is None else refusal(module)
        if reason is not None:
            raise StaticError(
                f"'{site.name}' ({type(module).__name__}) {reason}, or leave it as it is with "
                f"levels={{'{name}': None}}"
            )
        result = clone(module, type(module) if site.level is None else static_class(module))
        vars(result).update(_static_site=site, _stock_class=type(module))
        if isinstance(result, nn.PowerMeanAggregation) and not hasattr(result, "min_value"):
            result.min_value, result.max_value = 0, 100  # The fixed range of PyG 2.7.
        if isinstance(module, pyg.MessagePassing) and any(map(_is_norm, module.modules())):
            result.register_forward_pre_hook(_enter_layer, with_kwargs=True)
            result.register_forward_hook(_leave_layer)
        return result

    return clone_tree(model, static_clone, _REPLACEMENTS)


def unconvert(static: Module) -> Any:
    """A stock model with whatever has been changed in `static` since it was converted."""

    def stock_clone(module: Module) -> Any:
        result = clone(module, vars(module).get("_stock_class", type(module)))
        for key in ("_static_site", "_stock_class"):
            vars(result).pop(key, None)
        for hooks in (result._forward_pre_hooks, result._forward_hooks):
            for key in [key for key, hook in hooks.items() if hook in (_enter_layer, _leave_layer)]:
                del hooks[key]
        return result

    return clone_tree(static, stock_clone)


def _is_norm(module: Module) -> bool:
    return any("Norm" in cls.__name__ for cls in type(module).__mro__)

"""Gives each module of a tree its static class, and takes it back."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch import nn
from isobatch._compat.message_passing import plain_message
from isobatch._compat.modules import BatchNormBase
from isobatch._masks.padding import INFER, Site, StaticError, current, site_of, stated_level
from isobatch._static.cloning import clone, clone_tree
from isobatch._static.unsupported import refusal
from isobatch.nn import _batch_norm, _propagation
from isobatch.nn.aggr import InfersDimSize

_REPLACEMENTS: dict[Any, Any] = {
    getattr(source, name): getattr(nn, name)
    for source in (pyg, utils)
    for name in nn.__all__
    if hasattr(source, name)
} | {getattr(torch.nn, f"BatchNorm{d}d"): getattr(_batch_norm, f"BatchNorm{d}d") for d in (1, 2, 3)}
_REPLACEMENTS[BatchNormBase] = _batch_norm.MaskedBatchNorm
_OURS = tuple(cls for cls in _REPLACEMENTS.values() if isinstance(cls, type))


def derive(name_from: type, *bases: type, **members: Any) -> type:
    return type(name_from.__name__, bases, {"__module__": name_from.__module__, **members})


def static_class(module: Module) -> Any:
    cls: Any = type(module)
    if hasattr(module, "_static_levels"):
        return cls  # It is a static model already.
    holds_norm = isinstance(module, pyg.MessagePassing) and any(map(_is_norm, module.modules()))
    return _static_class(vars(module).get("_stock_class", cls), holds_norm)


def new_static_module(stock_class: type, holds_norm: bool) -> Any:
    """An empty instance of a static class that has no name to import. Pickles refer to this."""
    return object.__new__(_static_class(stock_class, holds_norm))


@functools.cache
def _static_class(cls: Any, holds_norm: bool) -> Any:
    bases, members = _static_bases(cls)
    bases = (_NamesItsEdges, *bases) if holds_norm else bases
    if len(bases) == 1:
        return bases[0]

    def reduce(module: Any, protocol: Any) -> Any:
        return new_static_module, (cls, holds_norm), module.__getstate__()

    return derive(cls, *bases, __reduce_ex__=reduce, **members)


def _static_bases(cls: Any) -> tuple[tuple[type, ...], dict[str, Any]]:
    """The bases of the class's static form, and its own members."""
    if issubclass(cls, _OURS):
        return (cls,), {}
    if cls in _REPLACEMENTS:
        return (_REPLACEMENTS[cls],), {}
    for base in cls.__mro__:
        # The subclass keeps its own methods, and its super() reaches the static ones.
        if base in _REPLACEMENTS and issubclass(_REPLACEMENTS[base], base):
            return (cls, _REPLACEMENTS[base]), {}
    if issubclass(cls, pyg.Aggregation):
        return (InfersDimSize, cls), {}
    if issubclass(cls, pyg.MessagePassing):
        message = plain_message(cls.message)
        if _propagation.has_stock_propagate(cls) and message is not None:
            # PyG overwrites a `propagate` that is not the class's own.
            fuses = _propagation.FusesMessages
            return (fuses, cls), {"propagate": fuses.propagate, "_plain_message": message}
    return (cls,), {}


class _NamesItsEdges:
    """Tells the norms inside a layer which of the model's own graphs it was given."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _enter_layer(self, args, kwargs)
        out = super().__call__(*args, **kwargs)  # type: ignore[misc]
        _leave_layer()
        return out


# Pickles of released versions hold these two as a layer's hooks.
def _enter_layer(layer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    padding = current()
    for level in [] if padding is None else padding.levels:
        for value in [*args, *kwargs.values()]:
            if padding is not None and isinstance(value, Tensor) and value is level.edge_index:
                padding.passing_over = level


def _leave_layer(*_: Any) -> None:
    padding = current()
    if padding is not None:
        padding.passing_over = None


def _sites(model: Module, levels: dict[str, Any]) -> dict[int, Site]:
    """By each module's id, under its first name."""
    sites: dict[int, Site] = {}
    named = dict(model.named_modules(remove_duplicate=False))
    for name, module in named.items():
        if id(module) in sites:  # A shared module's names tell nothing of its rows.
            sites[id(module)] = sites[id(module)]._replace(types=())
            continue
        parts, level = name.split("."), stated_level(name, levels)
        if level == INFER and hasattr(module, "_static_site"):
            level = site_of(module).level
        holders = [named[".".join(parts[:depth])] for depth in range(len(parts))]
        layers = [type(holder) for holder in holders if isinstance(holder, pyg.MessagePassing)]
        is_in_pygs = bool(layers) and layers[-1].__module__.startswith(
            ("torch_geometric.", "isobatch.")
        )
        sites[id(module)] = Site(
            name or type(module).__name__, level, tuple(parts), not is_in_pygs, name
        )
    return sites


def convert(model: Module, levels: dict[str, Any]) -> Any:
    sites = _sites(model, levels)
    for module in model.modules():
        site = sites[id(module)]
        reason = None if site.level is None else refusal(module)
        if reason is not None:
            raise StaticError(f"'{site.name}' ({type(module).__name__}) {reason}")

    def static_clone(module: Module) -> Any:
        site = sites[id(module)]
        result = clone(module, type(module) if site.level is None else static_class(module))
        vars(result)["_static_site"] = tuple(site)
        if type(result) is not type(module) or module is model:
            vars(result).setdefault("_stock_class", type(module))
        if isinstance(result, nn.PowerMeanAggregation) and not hasattr(result, "min_value"):
            result.min_value, result.max_value = 0, 100  # The fixed range of PyG 2.7.
        return result

    return clone_tree(model, static_clone, _REPLACEMENTS)


def unconvert(static: Module) -> Any:
    """A stock model with whatever has been changed in `static` since it was converted.

    A static model inside it stays static, since its caller may pass it `padding=`.
    """
    inner = [m for m in static.modules() if m is not static and hasattr(m, "_static_levels")]
    kept = {id(module) for model in inner for module in model.modules()}

    def stock_clone(module: Module) -> Any:
        if id(module) in kept:
            return clone(module)
        result = clone(module, vars(module).get("_stock_class", type(module)))
        for key in ("_static_site", "_stock_class"):
            vars(result).pop(key, None)
        return result

    return clone_tree(static, stock_clone)


def _is_norm(module: Module) -> bool:
    return any("Norm" in cls.__name__ for cls in type(module).__mro__)

"""Gives each module of a tree its static class, and takes it back."""

import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch
from torch.nn import Module
from torch_geometric import nn as pyg

from isobatch import nn
from isobatch._compat.hgt import hgt_form_agrees
from isobatch._compat.message_passing import is_plain_update, plain_message
from isobatch._compat.rebind import Rebinder, refresh_globals, subclass
from isobatch._masks.padding import (
    INFER,
    RUNNING,
    Levels,
    Site,
    StaticError,
    current,
    site_of,
    stated_level,
)
from isobatch._static.cloning import FunctionWrapper, clone, clone_tree
from isobatch._static.forms.embeddings import may_sum_embeddings, sum_of_embeddings
from isobatch._static.layer_edges import TracksEdges, given_edges
from isobatch._static.replacements import CLASSES, FUNCTIONS, fused_form
from isobatch._static.unsupported import refusal
from isobatch.nn import _propagation
from isobatch.nn._fusion import with_fused_form
from isobatch.nn.aggr import InfersDimSize

REBINDER = Rebinder(FUNCTIONS)
_FORMS = tuple(CLASSES.values())
_NEVER_IN_FORWARD = ("__init__", "__repr__", "__setstate__", "reset_parameters")


def static_class(module: Module) -> type:
    if hasattr(module, "_static_levels"):
        return type(module)  # It is a static model already.
    holds_norm = isinstance(module, pyg.MessagePassing) and any(map(_is_norm, module.modules()))
    cls = vars(module).get("_stock_class", type(module))
    return _static_class(cls, holds_norm, may_sum_embeddings(module))


def new_static_module(stock_class: type, holds_norm: bool, holds_embeddings: bool = False) -> Any:
    """An empty instance of a static class that has no name to import. Pickles refer to this."""
    return object.__new__(_static_class(stock_class, holds_norm, holds_embeddings))


@functools.cache
def _static_class(cls: Any, holds_norm: bool, holds_embeddings: bool) -> type:
    base = with_forms(cls)
    if base.__module__ == nn.aggr.__name__:
        return base  # Layers know these by their exact classes, and fuse them.
    result: type = REBINDER.derived(base, _NEVER_IN_FORWARD)
    mixins: list[type] = []
    members: dict[str, Any] = {}
    if issubclass(cls, pyg.Aggregation) and not issubclass(base, InfersDimSize):
        mixins.append(InfersDimSize)
    if issubclass(cls, pyg.MessagePassing):
        message = plain_message(cls.message)
        if holds_norm or result is not base:
            mixins.append(TracksEdges)
        if message is not None and _propagation.has_stock_propagate(cls):
            mixins.append(_propagation.FusesMessages)
            members["_plain_message"] = message
        if mixins:
            members["_has_plain_update"] = is_plain_update(cls.update)
            # PyG overwrites a `propagate` that is not the class's own.
            members["propagate"] = vars(mixins[0])["propagate"]
            members["_has_stock_propagate"] = _propagation.has_stock_propagate(cls)
    fused = sum_of_embeddings if holds_embeddings else fused_form(cls)
    if fused is not None:
        mixins.append(with_fused_form(result, fused))
    has_name = result is cls or (result is CLASSES.get(cls) and "isobatch.nn" in result.__module__)
    if has_name and not mixins:
        return result

    def reduce(module: Any, protocol: Any) -> Any:
        return new_static_module, (cls, holds_norm, holds_embeddings), module.__getstate__()

    return subclass(cls, (*mixins, result), {**members, "__reduce_ex__": reduce})


@functools.cache
def with_forms(cls: type) -> type:
    """The class, with the static form of its nearest base that has one."""
    if issubclass(cls, _FORMS) or (issubclass(cls, pyg.HGTConv) and not hgt_form_agrees()):
        return cls
    if cls in CLASSES:
        return CLASSES[cls]
    for base in cls.__mro__:
        # The subclass keeps its own methods, and its super() reaches the static ones.
        if base in CLASSES and issubclass(CLASSES[base], base):
            return subclass(cls, (cls, CLASSES[base]), {})
    return cls


class StaticFunction(FunctionWrapper):
    """A function that a static module holds as an attribute. It is pickled as the original."""

    def __init__(self, stock: Any, form: Callable[..., Any] | None = None) -> None:
        self.stock, self.form = stock, form or Rebinder(FUNCTIONS)(stock)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.form(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return StaticFunction, (self.stock,)


# Pickles of released versions hold these two as a layer's hooks.
def _enter_layer(layer: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    padding = current()
    if padding is not None:
        padding.layer_edges = given_edges(padding, [*args, *kwargs.values()])


def _leave_layer(*_: Any) -> None:
    padding = current()
    if padding is not None:
        padding.layer_edges = None


def _sites(model: Module, levels: Levels) -> dict[int, Site]:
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


def _is_converted(site: Site, skipped: Collection[str]) -> bool:
    return site.level is not None and site.key not in skipped


def converted_modules(model: Module, levels: Levels, skipped: Collection[str]) -> list[Module]:
    sites, names = _sites(model, levels), set(skipped)
    for prefix, inner in model.named_modules():
        names |= {f"{prefix}.{name}".strip(".") for name in getattr(inner, "_static_skipped", ())}
    return [module for module in model.modules() if _is_converted(sites[id(module)], names)]


def convert(
    model: Module, levels: Levels, skipped: Collection[str], make: Callable[..., Any] = clone
) -> Any:
    """A copy of the tree in which the modules have static classes, and hold static functions.

    `make` gives a module of another class.
    """
    sites = _sites(model, levels)
    converted = {id(module) for module in converted_modules(model, levels, skipped)}
    for module in model.modules():
        reason = refusal(module) if id(module) in converted else None
        if reason is not None:
            raise StaticError(f"'{sites[id(module)].name}' ({type(module).__name__}) {reason}")

    def static_clone(module: Module) -> Any:
        stock = type(module)
        result = make(module, static_class(module) if id(module) in converted else stock)
        vars(result)["_static_site"] = tuple(sites[id(module)])
        if type(result) is not stock or module is model:
            vars(result).setdefault("_stock_class", stock)
        if isinstance(result, nn.PowerMeanAggregation) and not hasattr(result, "min_value"):
            result.min_value, result.max_value = 0, 100  # The fixed range of PyG 2.7.
        return result

    # A closure may hold the model, which a lasting rebinder would keep alive.
    rebinder = Rebinder(FUNCTIONS)

    def static_function(holder: Module, stock: FunctionType, is_method: bool) -> Any:
        form = rebinder(stock) if id(holder) in converted else stock
        is_public = form.__name__ in nn.__all__ and getattr(nn, form.__name__) is form
        return form if form is stock or is_method or is_public else StaticFunction(stock, form)

    return clone_tree(model, static_clone, static_function)


@contextmanager
def substituted(model: Module) -> Iterator[None]:
    """Converts the model itself, for batches without padding, and gives its classes back after.

    The caller must restore the modules' attributes. Layers without a static form stay as they are.
    """

    def exchanged(module: Module, cls: type) -> Module:
        module.__class__ = cls
        return module

    classes = [(module, type(module)) for module in model.modules()]
    RUNNING.stack.append(None)
    try:
        convert(model, {}, [name for name, x in model.named_modules() if refusal(x)], exchanged)
        refresh_globals()
        yield
    finally:
        RUNNING.stack.pop()
        for module, cls in classes:
            exchanged(module, cls)


def convert_new_sync_norms(static: Module, levels: Levels, skipped: Collection[str]) -> None:
    """Converts, in place, what `convert_sync_batchnorm` has put into a static model."""
    if not any(type(module) is torch.nn.SyncBatchNorm for module in static.modules()):
        return
    sites = _sites(static, levels)
    for module in static.modules():
        if type(module) is torch.nn.SyncBatchNorm and "_static_site" not in vars(module):
            vars(module)["_static_site"] = tuple(sites[id(module)])
            if _is_converted(sites[id(module)], skipped):
                vars(module)["_stock_class"] = type(module)
                module.__class__ = static_class(module)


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

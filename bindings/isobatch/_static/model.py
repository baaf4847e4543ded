"""`make_static`, and the `forward` through which a static model tells its layers of the padding."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from torch.jit import ScriptModule
from torch.nn import Module

from isobatch import nn
from isobatch._base import checks
from isobatch._base.warnings import warn
from isobatch._masks.padding import RUNNING, StaticError
from isobatch._static.additions import MASKING, check_additions
from isobatch._static.batches import batches_in, padding_of
from isobatch._static.convert import convert, derive, unconvert
from isobatch._static.pytree import register_batch_classes
from isobatch._static.unsupported import refusal

ModuleType = TypeVar("ModuleType", bound=Module)
_FUNCTIONS_WITH_LEVELS = [
    "avg_pool_x",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "knn",
    "knn_graph",
    "max_pool_x",
    "radius",
    "radius_graph",
    "scatter",
    "to_dense_batch",
]


class StaticModel:
    """Goes before the model's own class, and tells its layers of the padding while it runs."""

    _static_levels: dict[str, Any]
    _model_forward: Any

    def forward(self, *args: Any, padding: Any = None, **kwargs: Any) -> Any:
        batches = batches_in([args, kwargs] if padding is None else padding)
        if padding is not None and not batches:
            raise TypeError(f"padding must be the batch, not a {type(padding).__name__}")
        if not batches and len(RUNNING.stack) == 0:
            raise StaticError(
                "a static model needs to know which rows are padding: call it with padding=batch"
            )
        outer = RUNNING.stack[-1] if len(RUNNING.stack) > 0 else None
        if batches or outer is None:
            RUNNING.stack.append(padding_of(batches, self._static_levels))
        else:
            RUNNING.stack.append(outer.fresh({**outer.stated, **self._static_levels}))
        try:
            if RUNNING.stack[-1] is not None:
                check_additions(self)
            return self._model_forward(*args, **kwargs)
        finally:
            RUNNING.stack.pop()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return make_static, (stock_of(self), self._static_levels)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        restore, arguments = self.__reduce_ex__(None)
        return restore(*copy.deepcopy(arguments, memo))


def stock_of(static: Any) -> Module:
    """A stock model that shares the static one's parameters."""
    stock = unconvert(static)
    del vars(stock)["_static_levels"]
    if static._has_own_forward:
        vars(stock)["forward"] = inspect.getattr_static(static, "_model_forward").__get__(stock)
    return stock  # type: ignore[no-any-return]


def with_forward(root: Any, mixin: type) -> Any:
    """Puts `mixin.forward` in place of the module's own, which becomes `_model_forward`."""
    cls, own = type(root), vars(root).pop("forward", None)
    forward = cls.forward if own is None else getattr(own, "__func__", staticmethod(own))
    root.__class__ = derive(
        cls, mixin, cls, _model_forward=forward, _has_own_forward=own is not None
    )
    return root


def _check_levels(model: Module, levels: dict[str, Any]) -> None:
    names = {name for name, _ in model.named_modules()} | {n for n in nn.__all__ if n.islower()}
    for name, level in levels.items():
        if name not in names:
            raise StaticError(f"levels names {name!r}, which is no module of the model")
        if not isinstance(level, str | tuple | None):
            raise TypeError(f"the level of {name!r} must be a name, a type or None, not {level!r}")
        if isinstance(level, tuple) and len(level) != 3:
            if len(level) != 2:
                raise TypeError(
                    f"the level of {name!r} must be (level, rows of each), not {level!r}"
                )
            checks.count(f"the rows of each in the level of {name!r}", level[1], 1)


def reads_its_level(cls: type) -> bool:
    """Whether an entry of `levels` can change what a module of this static class computes."""
    readers = (*MASKING, nn.HeteroLayerNorm, nn.HeteroLinear)
    return issubclass(cls, readers) and not issubclass(cls, nn.DynamicEdgeConv)


def _warn_of_unread_levels(static: Module, levels: dict[str, Any]) -> None:
    modules = dict(static.named_modules())
    for name, level in levels.items():
        if name in _FUNCTIONS_WITH_LEVELS:
            continue
        if name not in modules:
            warn(f"levels names the function {name}, which uses no mask, so the entry is ignored")
        elif level is not None and not any(
            reads_its_level(type(m)) for m in modules[name].modules()
        ):
            warn(
                f"levels names {name!r}, which holds no norm or aggregation, so the entry is "
                "ignored. For a function that it calls, give the function's name"
            )


def make_static(model: ModuleType, levels: Mapping[str, Any] | None = None) -> ModuleType:
    """A model that computes on fixed-size batches what `model` computes on their real graphs.

    It shares the parameters and buffers of `model`, has the same `state_dict` keys, and leaves
    `model` working. Call it with the model's own arguments and `padding=batch`, which is not needed
    if one of the arguments is the batch.

    A norm finds its mask by its number of rows. Where that is not enough, `levels` maps the name of
    a module, and so of all inside it, to "node", "edge", "graph", a node or an edge type, or a
    field with a length of its own. `("node", 3)` means three rows in a row for each node, and None
    leaves the module, and all inside it, to take padding for data.
    """
    if not isinstance(model, Module):
        raise TypeError(f"make_static takes a torch.nn.Module, not a {type(model).__name__}")
    if isinstance(model, ScriptModule):
        raise StaticError(f"the model {refusal(model)}")
    stated = dict(levels or {})
    source: Module = model
    if isinstance(model, StaticModel):
        source, stated = stock_of(model), model._static_levels | stated
    if "padding" in inspect.signature(source.forward).parameters:
        raise StaticError(f"{type(source).__name__}.forward has an argument 'padding'. Rename it")
    _check_levels(source, stated)
    register_batch_classes()
    root = with_forward(convert(source, stated), StaticModel)
    root._static_levels = stated
    _warn_of_unread_levels(root, dict(levels or {}))
    return root  # type: ignore[no-any-return]

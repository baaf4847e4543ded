"""The root of a static model, whose `forward` tells the layers of the batch's padding."""

import copy
import inspect
from typing import Any

import torch
from torch.nn import Module

from isobatch._compat.rebind import refresh_globals, subclass
from isobatch._masks.padding import RUNNING, Levels, StaticError
from isobatch._static.additions import check_additions
from isobatch._static.batches import batches_in, padding_of
from isobatch._static.convert import convert, convert_new_sync_norms, unconvert
from isobatch._static.pytree import register_batch_classes
from isobatch._static.spherical_basis import prepare_for_pickle


class StaticModel:
    """Goes before the model's own class, and tells its layers of the padding while it runs."""

    _static_levels: Levels
    _static_skipped: tuple[str, ...]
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
            # Dynamo may compile the lines before `try`, but runs all of it plainly after a break.
            if not torch.compiler.is_compiling():
                refresh_globals()
            return self._model_forward(*args, **kwargs)
        finally:
            RUNNING.stack.pop()

    def add_module(self: Any, name: str, module: Module | None) -> None:
        """`convert_sync_batchnorm` calls this for each child, once it has been through that."""
        super().add_module(name, module)  # type: ignore[misc]
        convert_new_sync_norms(self, self._static_levels, self._static_skipped)

    def __reduce_ex__(self, protocol: Any) -> Any:
        stock = prepare_for_pickle(stock_of(self))
        return static_model, (stock, self._static_levels, self._static_skipped)

    def __copy__(self) -> Any:
        return static_model(stock_of(self), self._static_levels, self._static_skipped)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        stock, levels = copy.deepcopy((stock_of(self), self._static_levels), memo)
        return static_model(stock, levels, self._static_skipped)


def static_model(stock: Module, levels: Levels, skipped: tuple[str, ...]) -> Any:
    """`make_static` without its checks and warnings. Pickles refer to this."""
    register_batch_classes()
    root = with_forward(convert(stock, levels, skipped), StaticModel)
    root._static_levels, root._static_skipped = levels, skipped
    return root


def stock_of(static: Any) -> Module:
    """A stock model that shares the static one's parameters."""
    stock: Module = unconvert(static)
    del vars(stock)["_static_levels"], vars(stock)["_static_skipped"]
    if static._has_own_forward:
        vars(stock)["forward"] = inspect.getattr_static(static, "_model_forward").__get__(stock)
    return stock


def with_forward(root: Any, mixin: type) -> Any:
    """Puts `mixin.forward` in place of the module's own, which becomes `_model_forward`."""
    cls, own = type(root), vars(root).pop("forward", None)
    forward = cls.forward if own is None else getattr(own, "__func__", staticmethod(own))
    members = {"_model_forward": forward, "_has_own_forward": own is not None}
    root.__class__ = subclass(cls, (mixin, cls), members)
    return root

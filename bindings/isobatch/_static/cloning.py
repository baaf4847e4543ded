"""Copies a tree of modules that goes on sharing the original's parameters and buffers."""

import weakref
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any

from torch.jit import ScriptModule
from torch.nn import Module
from torch.nn.parameter import UninitializedParameter
from torch.utils.hooks import RemovableHandle

from isobatch._compat.modules import (
    BUFFERS,
    CHILDREN,
    PARAMETERS,
    forget_compilation,
    is_hook_registry,
)
from isobatch._compat.snapshot import MEMO

Exchange = Callable[[Module, FunctionType, bool], Any]
"""Takes a module, a function that it holds, and whether that is bound as a method."""


class FunctionWrapper:
    """What an exchange may put in a function's place. The next clone starts from `stock` again."""

    stock: Any


def _is_lazy(module: Module) -> bool:
    return any(isinstance(p, UninitializedParameter) for p in module.parameters(recurse=False))


def clone(module: Module, cls: type | None = None) -> Any:
    """A copy of one module. It shares the dictionaries of parameters and buffers."""
    result: Any = object.__new__(cls or type(module))
    # A lazy module's hook removes itself, and must then be gone from both.
    owns_hooks = not _is_lazy(module)
    for key, value in vars(module).items():
        is_own = key == CHILDREN or (owns_hooks and is_hook_registry(key, value))
        vars(result)[key] = value.copy() if is_own else value
    forget_compilation(result)
    vars(result).pop(MEMO, None)
    return result


class _Redirection:
    """Exchanges the original modules for their clones, wherever an attribute holds them."""

    def __init__(self, clones: dict[int, Any], exchange: Exchange, holder: Module) -> None:
        self.clones, self._exchange = clones, exchange
        self.holder = holder
        """The original module whose attributes are being read."""
        self.hooks: dict[int, Any] = {}
        """The clones' dictionaries of hooks, by the ids of the originals'."""
        self._open: set[int] = set()

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Module) or id(value) in self._open:
            return self.clones.get(id(value), value)
        self._open.add(id(value))
        try:
            return self._rebuild(value)
        finally:
            self._open.remove(id(value))

    def _each(self, values: Any) -> list[Any] | None:
        """None if nothing changes."""
        new = [self(value) for value in values]
        return new if any(a is not b for a, b in zip(values, new, strict=True)) else None

    def _rebuild(self, value: Any) -> Any:
        kind = type(value)
        if kind is MethodType and id(value.__self__) in self.clones:
            owner, name = self.clones[id(value.__self__)], value.__func__.__name__
            is_method = getattr(type(value.__self__), name, None) is value.__func__
            if is_method:
                return MethodType(getattr(type(owner), name), owner)
            return MethodType(self._exchange(self.holder, value.__func__, True), owner)
        if kind in (list, tuple) and (new := self._each(value)):
            return kind(new)
        if kind in (dict, OrderedDict) and (new := self._each(value.values())):
            return kind(zip(value, new, strict=True))
        if kind is partial and (new := self._each([value.func, value.args, value.keywords])):
            return partial(new[0], *new[1], **new[2])
        if kind is FunctionType or isinstance(value, FunctionWrapper):
            function = self._rebuild_closure(value if kind is FunctionType else value.stock)
            return self._exchange(self.holder, function, False)
        return self._rebuild_handle(value) if kind is RemovableHandle else value

    def _rebuild_handle(self, handle: RemovableHandle) -> RemovableHandle:
        """It then removes the clone's hook, and can be copied once the original is gone."""
        old = [handle.hooks_dict_ref, *handle.extra_dict_ref]
        new = [
            weakref.ref(self.hooks[id(ref())]) if id(ref()) in self.hooks else ref for ref in old
        ]
        result = object.__new__(RemovableHandle)
        vars(result).update(vars(handle), hooks_dict_ref=new[0], extra_dict_ref=tuple(new[1:]))
        return result

    def _rebuild_closure(self, function: FunctionType) -> FunctionType:
        cells = function.__closure__ or ()
        new = [self._cell(cell) for cell in cells]
        if all(a is b for a, b in zip(cells, new, strict=True)):
            return function
        defaults = function.__defaults__
        result = FunctionType(function.__code__, function.__globals__, None, defaults, tuple(new))
        result.__kwdefaults__ = function.__kwdefaults__
        return result

    def _cell(self, cell: CellType) -> CellType:
        try:
            held = cell.cell_contents
        except ValueError:
            return cell
        # A container stays itself, since the closure may be there to fill it.
        new = held if isinstance(held, list | dict) else self(held)
        new = new.stock if isinstance(new, FunctionWrapper) else new
        return cell if new is held else CellType(new)


def clone_tree(
    model: Module, make: Callable[[Module], Any] = clone, exchange: Exchange = lambda _, f, __: f
) -> Any:
    """`make` clones one module, and `exchange` replaces the functions that attributes hold.

    TorchScript keeps its state outside Python, so such a module belongs to both trees.
    """
    modules = [module for module in model.modules() if not isinstance(module, ScriptModule)]
    clones = {id(module): make(module) for module in modules}
    redirect = _Redirection(clones, exchange, model)
    for module in modules:
        state, redirect.holder = vars(clones[id(module)]), module
        for key, hooks in vars(module).items():
            if is_hook_registry(key, hooks) and not _is_lazy(module):
                state[key] = redirect.hooks[id(hooks)] = redirect(state[key])
    for module in modules:
        state, keeps_hooks = vars(clones[id(module)]), _is_lazy(module)
        redirect.holder = module
        for key in state.keys() - {PARAMETERS, BUFFERS}:
            if not (is_hook_registry(key, state[key]) or (keeps_hooks and "hook" in key)):
                state[key] = redirect(state[key])
    return clones[id(model)]

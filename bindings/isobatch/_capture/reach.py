"""Finds the Python objects that a function can reach: its globals, its closure, and their parts."""

import functools
import io
import itertools
import random
import sys
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset

from isobatch._capture.optimizers import is_capturable
from isobatch._compat.rebind import content_of, module_of_globals, own_globals
from isobatch._compat.references import nested_code, references_of
from isobatch._compat.snapshot import Memo

MISSING = object()
MOST_ITEMS = 10_000
"""Of a larger container or array, only the length is followed."""
_LIBRARIES = {"isobatch", "numpy", "torch", "torch_geometric", *sys.stdlib_module_names}
_REFLECTION = {"__dict__", "asdict", "astuple", "getattr", "vars"}
_OPAQUE = (DataLoader, Dataset, Memo)


class Place(NamedTuple):
    """One variable, attribute or item."""

    name: str
    read: Callable[[], Any]
    write: Callable[[Any], Any] | None = None

    @property
    def is_gradient(self) -> bool:
        return self.name.endswith(".grad")


def item_of(name: str, holder: dict[Any, Any], key: Any) -> Place:
    def write(value: Any) -> None:
        if value is MISSING:
            holder.pop(key, None)
        else:
            holder[key] = value

    return Place(name, lambda: dict.get(holder, key, MISSING), write)


def part_name(holder: str, key: Any) -> str:
    """The name of a dictionary of attributes ends in a dot."""
    return f"{holder}{key}" if holder.endswith(".") else f"{holder}[{key!r}]"


def _package_of(module: str | None) -> str:
    return (module or "").partition(".")[0]


@functools.cache
def _is_installed(package: str) -> bool:
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file


class Reach:
    """The places and the containers that some values lead to.

    Of the user's own objects, only the attributes count that the code on the way names. So a
    trainer may count its steps beside a captured method.
    """

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self._names: set[str] = set()
        self._own_package: str | None = None
        known = -1
        while len(self._names) > known:
            known = len(self._names)
            self.places: list[Place] = []
            self.containers: list[tuple[str, Any]] = []
            self.tensors: list[Tensor] = []
            self._seen: dict[Any, Any] = {}
            self._queue = deque(roots.items())
            while self._queue:
                name, value = self._queue.popleft()
                if id(value) not in self._seen and not isinstance(value, _OPAQUE):
                    self._seen[id(value)] = value
                    self._visit(name, value)

    def _is_users(self, module: str | None) -> bool:
        """Other packages' code is not followed, since there is no end to it. Their objects are."""
        package = _package_of(module)
        is_foreign = _is_installed(package) and package != self._own_package
        return not (package in _LIBRARIES or is_foreign)

    def _add(self, place: Place) -> None:
        self.places.append(place)
        self._queue.append((place.name, place.read()))

    def _add_item(self, name: str, holder: dict[Any, Any], key: Any) -> None:
        if self._seen.setdefault((id(holder), key), name) is name:
            self._add(item_of(name, holder, key))

    def _visit(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor):
            self._visit_tensor(name, value)
        elif isinstance(value, dict | list | tuple | set | deque | np.ndarray):
            self._visit_container(name, value)
        elif isinstance(value, FunctionType):
            self._visit_function(name, value)
        elif isinstance(value, MethodType):
            owner = name.rpartition(".")[0] or "self"
            self._queue += [(owner, value.__self__), (name, value.__func__)]
        elif isinstance(value, functools.partial):
            self._queue += [(name, value.func), (name, value.args), (name, value.keywords)]
        elif isinstance(value, staticmethod | classmethod | property):
            self._queue.append((name, getattr(value, "__func__", None) or value.fget))  # type: ignore[union-attr]
        elif isinstance(value, random.Random):
            self.places.append(Place(name, value.getstate))
        elif isinstance(value, np.random.Generator):
            self.places.append(Place(name, lambda: str(value.bit_generator.state)))
        elif isinstance(value, np.random.RandomState):
            self.places.append(Place(name, lambda: str(value.get_state())))
        elif isinstance(value, itertools.count):
            self.places.append(Place(name, value.__repr__))
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            # It does not tell where it stands, so it has to count as changed.
            self.places += [Place(name, object)] if "next" in self._names else []
        elif isinstance(value, ModuleType):
            for key in self._names & vars(value).keys() if self._is_users(value.__name__) else ():
                self._add_item(f"{name}.{key}", vars(value), key)
        elif isinstance(value, type):
            self._visit_class(value, value, is_whole=False)
        else:
            self._visit_object(name, value)

    def _visit_tensor(self, name: str, x: Tensor) -> None:
        if is_lazy(x) or x.layout != torch.strided or type(x) not in (Tensor, torch.nn.Parameter):
            return
        self.tensors.append(x)
        self.places.append(Place(name, lambda: (x.data_ptr(), x.requires_grad)))
        if x.is_leaf and x.requires_grad:
            self.places.append(
                Place(f"{name}.grad", lambda: x.grad, functools.partial(setattr, x, "grad"))
            )

    def _visit_container(self, name: str, value: Any) -> None:
        is_array = isinstance(value, np.ndarray)
        if (value.size if is_array else len(value)) > MOST_ITEMS:
            self.places.append(Place(name, value.__len__))
        elif is_array:
            self.places.append(Place(name, value.tobytes))
        else:
            if isinstance(value, dict | list):
                self.containers.append((name, value))
            elif not isinstance(value, tuple):
                self.places.append(Place(name, lambda: tuple(value)))
            items = dict.items(value) if isinstance(value, dict) else enumerate(value)
            self._queue += [(part_name(name, _label(key)), part) for key, part in items]

    def _visit_function(self, name: str, function: FunctionType) -> None:
        self._queue.append((name, getattr(function, "__wrapped__", None)))
        code, module = function.__code__, module_of_globals(function.__globals__)
        if _package_of(module) in _LIBRARIES:
            return
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            write = functools.partial(setattr, cell, "cell_contents")
            self._add(Place(variable, functools.partial(content_of, cell, MISSING), write))
        self._own_package = self._own_package or _package_of(module)
        if not self._is_users(module):
            return
        for part in nested_code(code):
            self._names.update(part.co_names, [x for x in part.co_consts if isinstance(x, str)])
        for scope, path, _ in references_of(code):
            if scope == "global":
                self._add_item(path[0], own_globals(function), path[0])
            elif scope == "import":
                self._queue.append((path[0], sys.modules.get(path[0])))
        self._queue += [(name, function.__defaults__), (name, function.__kwdefaults__)]
        self._queue.append((f"{function.__name__}.", vars(function)))

    def _is_named(self, key: str) -> bool:
        return key in self._names or not self._names.isdisjoint(_REFLECTION)

    def _visit_class(self, cls: type, token: Any, is_whole: bool) -> None:
        for base in [base for base in cls.__mro__ if self._is_users(base.__module__)]:
            for key, member in vars(base).items():
                is_special = key.startswith("__")
                # An object that exists has been constructed.
                is_used = callable(member) and (key != "__init__" or token is cls)
                is_used = is_used if is_special else is_whole or self._is_named(key)
                if is_used and self._seen.setdefault((id(base), key), token) is token:
                    self._add(
                        Place(f"{base.__name__}.{key}", functools.partial(vars(base).get, key))
                    )

    def _visit_object(self, name: str, value: Any) -> None:
        cls = type(value)
        bases = [base for base in cls.__mro__ if base not in (object, Namespace, SimpleNamespace)]
        is_whole = not all(self._is_users(base.__module__) for base in bases)
        self._visit_class(cls, value, is_whole)
        for key in [key for base in bases for key in vars(base).get("__slots__", ())]:
            if not is_whole and self._is_named(key):
                self._add(Place(f"{name}.{key}", functools.partial(getattr, value, key, MISSING)))
        attributes = getattr(value, "__dict__", None)
        if not isinstance(attributes, dict):
            return
        if isinstance(value, Optimizer) and is_capturable(value):
            self._visit_groups(name, value)
        if is_whole:
            self._queue.append((f"{name}.", attributes))
        else:
            for key in filter(self._is_named, list(attributes)):
                self._add_item(f"{name}.{key}", attributes, key)
        if isinstance(value, Module):
            named = [*value.named_children(), *value.named_parameters(recurse=False)]
            self._queue += [(f"{name}.{key}", part) for key, part in named]

    def _visit_groups(self, name: str, optimizer: Optimizer) -> None:
        """A replay follows the learning rate, unless the user's code may read it too."""
        for index, group in enumerate(optimizer.param_groups):
            self._seen[id(group)] = group
            for key in group:
                if key != "lr" or "param_groups" in self._names:
                    self._add_item(f"{name}.param_groups[{index}][{key!r}]", group, key)


def _label(key: Any) -> Any:
    """An optimiser's state has tensors for keys."""
    return key if isinstance(key, str | int) else ...

"""Where a model keeps its tensors: in modules, and in their containers and graphs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage

from isobatch._compat.modules import BUFFERS, CHILDREN, PARAMETERS
from isobatch._compat.stores import STORE_HOLDERS
from isobatch.ipu._capture.recorder import Fetch
from isobatch.ipu._errors import Error

Path = tuple[Any, ...]
"""The keys that lead from the model to a value. They are followed anew for each run."""
_REGISTRIES = (PARAMETERS, BUFFERS, CHILDREN, *STORE_HOLDERS)
_OBJECTS = (Module, BaseData, BaseStorage, SimpleNamespace)


def _holder_of(value: Any) -> Any:
    is_object = isinstance(value, _OBJECTS) or is_dataclass(type(value))
    return getattr(value, "__dict__", None) if is_object else value


def _items(holder: Any) -> list[tuple[Any, Any]]:
    return list(holder.items() if isinstance(holder, dict) else enumerate(holder))


def _holders(value: Any, path: Path, seen: set[int]) -> Iterator[tuple[Path, Any]]:
    holder = _holder_of(value)
    if isinstance(holder, dict | list | tuple) and id(holder) not in seen:
        seen.add(id(holder))
        yield path, holder
        for key, item in _items(holder):
            if not isinstance(item, Tensor | int | float | str | None):
                yield from _holders(item, (*path, key), seen)


def _tensors(value: Any) -> Iterator[tuple[Path, Tensor]]:
    for path, holder in _holders(value, (), set()):
        yield from (((*path, key), x) for key, x in _items(holder) if isinstance(x, Tensor))


def _name_of(path: Path) -> str:
    return ".".join(str(key) for key in path if key not in _REGISTRIES)


def _follow(value: Any, path: Path) -> Any:
    for key in path:
        holder = _holder_of(value)
        if isinstance(holder, dict):
            value = holder.get(key)
        elif isinstance(holder, list | tuple) and isinstance(key, int) and key < len(holder):
            value = holder[key]
        else:
            return None
    return value


def _look_up(model: Module, paths: list[Path], _: Mapping[str, Tensor]) -> Any:
    """The program has one input for a tensor, however many attributes held it."""
    first = _follow(model, paths[0])
    for path in paths[1:]:
        other = _follow(model, path)
        if other is not first and not _are_equal_constants(first, other):
            raise Error(
                f"{_name_of(paths[0])} and {_name_of(path)} were one tensor when the model was "
                "compiled, and now are two. Call destroy(), so that the model is compiled again"
            )
    return first


def _are_equal_constants(x: Any, y: Any) -> bool:
    return all(isinstance(z, Tensor) and not z.requires_grad for z in (x, y)) and torch.equal(x, y)


def places_of(model: Module) -> dict[int, tuple[str, Fetch]]:
    """By id, the name of each of the model's tensors, and how to find it again."""
    for name, module in model.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            raise Error(f"{name or 'the model'} is TorchScript, which the device cannot run")
    paths: dict[int, list[Path]] = {}
    for path, tensor in _tensors(model):
        if is_lazy(tensor):
            raise Error(
                f"{_name_of(path)} is not initialised. Call the model once on the CPU, so that "
                "its lazy layers learn their sizes"
            )
        paths.setdefault(id(tensor), []).append(path)
    return {key: (_name_of(x[0]), partial(_look_up, model, x)) for key, x in paths.items()}


@contextmanager
def restored(model: Module) -> Iterator[list[tuple[Path, Tensor]]]:
    """Undoes assignments to the model, and then lists those that replaced a tensor."""
    saved = [
        (holder, _items(holder))
        for _, holder in _holders(model, (), set())
        if not isinstance(holder, tuple)
    ]
    before = dict(_tensors(model))
    assigned: list[tuple[Path, Tensor]] = []
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.sparse = False  # The device has only dense gradients.
    try:
        yield assigned
        for path, old in before.items():
            new = _follow(model, path)
            if new is not old and isinstance(new, Tensor):
                assigned.append((path, new))
    finally:
        for holder, items in saved:
            now = _items(holder)
            if len(now) == len(items) and all(
                a[0] == b[0] and a[1] is b[1] for a, b in zip(now, items, strict=True)
            ):
                continue
            if isinstance(holder, list):
                holder[:] = [item for _, item in items]
            else:
                holder.clear()
                holder.update(dict(items))


def reassign(model: Module, path: Path, _: Mapping[str, Tensor], value: Tensor) -> None:
    _put(model, path, value.clone())


def _put(model: Module, path: Path, value: Any) -> None:
    holder = _holder_of(_follow(model, path[:-1]))
    if isinstance(holder, tuple):
        items = [value if i == path[-1] else item for i, item in enumerate(holder)]
        kind: Any = type(holder)
        _put(model, path[:-1], kind(*items) if hasattr(holder, "_fields") else kind(items))
    else:
        holder[path[-1]] = value

"""The Python state that a step depends on or changes, none of which a replay would see."""

import copy
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isobatch._capture.reach import MISSING, Place, Reach, item_of, part_name
from isobatch._compat.snapshot import Snapshot

SCALARS = (Number, str, bytes, type(None), np.bool_, torch.dtype, torch.device)


def is_same(new: Any, old: Any, any_tensor: bool = False) -> bool:
    """Equal constants, or the same objects. With `any_tensor`, one tensor is as good as another."""
    if new is old:
        return True
    if isinstance(new, dict) and isinstance(old, dict):
        return is_same([*new.items()], [*old.items()], any_tensor)
    if type(new) is not type(old):
        return False
    if isinstance(new, list | tuple):
        pairs = zip(new, old, strict=False)
        return len(new) == len(old) and all(is_same(*pair, any_tensor) for pair in pairs)
    return bool(new == old) if isinstance(new, SCALARS) else any_tensor and isinstance(new, Tensor)


def shallow_copy(value: Any) -> Any:
    return copy.copy(value) if isinstance(value, dict | list) else value


def _modes() -> tuple[Any, ...]:
    casts = [(torch.is_autocast_enabled(x), torch.get_autocast_dtype(x)) for x in ("cpu", "cuda")]
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled(), *casts


def _places_in(name: str, container: Any, old: Any) -> list[tuple[Place, Any]]:
    """Each with the value that it had in `old`."""
    if isinstance(container, list):
        whole = Place(name, container.copy, lambda items: container.__setitem__(slice(None), items))
        return [(whole, old)]
    keys = {**old, **container}
    items = [(item_of(part_name(name, k), container, k), old.get(k, MISSING)) for k in keys]
    return [*items, (Place(f"the length of {name.rstrip('.')}", container.__len__), len(old))]


class State:
    """What some values could reach when this was made, just before a call."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        reach = Reach(roots)
        self.tensors = reach.tensors
        places = [Place("autocast or the gradient mode", _modes), *reach.places]
        self._places = [(place, place.read()) for place in places]
        self._containers = [
            (name, x, dict(dict.items(x)) if isinstance(x, dict) else copy.copy(x))
            for name, x in reach.containers
        ]
        self._written: list[tuple[Place, Any]] = []
        self._snapshot = Snapshot([])

    def settle(self, has_used: Callable[[Any], bool]) -> list[tuple[Place, Any]]:
        """After the call, the places that it wrote to, with their new values.

        A later call may start with other tensors in them, unless this one `has_used` the old ones.
        """
        places, self._places = self._places + self._split_changed_containers(), []
        writes = []
        for place, old in places:
            is_written = not is_same(new := place.read(), old)
            (self._written if is_written and not has_used(old) else self._places).append(
                (place, old)
            )
            writes += [(place, shallow_copy(new))] if is_written else []
        self._snapshot = Snapshot([container for _, container, _ in self._containers])
        return writes

    def _split_changed_containers(self) -> list[tuple[Place, Any]]:
        changed, unchanged = {}, []
        for name, container, old in self._containers:
            new = dict(dict.items(container)) if isinstance(old, dict) else container
            if _is_identical(new, old):
                unchanged.append((name, container, old))
            else:
                changed[id(container)] = old, _places_in(name, container, old)
        self._containers = unchanged
        places = [entry for _, inside in changed.values() for entry in inside]
        # A container that was changed and then replaced counts as it was, and no further.
        gone = set()
        for position, (place, old) in enumerate(places):
            if id(old) in changed and place.read() is not old:
                places[position] = place, changed[id(old)][0]
                gone |= {id(inner) for inner, _ in changed[id(old)][1]}
        return [(place, old) for place, old in places if id(place) not in gone]

    def difference(self) -> str | None:
        """The name of something that is no longer as it was before the call."""
        for place, old in self._places:
            if not is_same(place.read(), old):
                return place.name
        for place, old in self._written:
            if not is_same(place.read(), old, any_tensor=True):
                return place.name
        if self._snapshot.is_current():
            return None
        for name, container, old in self._containers:
            for place, value in _places_in(name, container, old):
                if not is_same(place.read(), value):
                    return place.name
        return None


def _is_identical(new: Any, old: Any) -> bool:
    if len(new) != len(old):
        return False
    if isinstance(old, dict):
        return all(new.get(key, MISSING) is value for key, value in old.items())
    return all(a is b for a, b in zip(new, old, strict=True))

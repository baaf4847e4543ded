"""Takes the tensors out of a call's arguments or results, and puts others in their places."""

import copy
import numbers
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from isobatch._compat.batches import INCREMENTS, NUM_GRAPHS, SLICES
from isobatch._compat.graph_parts import fields_of
from isobatch._compat.stores import stores_of
from isobatch._reading.chunk import holds

Visitor = Callable[[str, Any], Any]
# Leaves that cannot change unnoticed.
CONSTANTS = (type(None), numbers.Number, np.bool_, str, Enum, torch.dtype, torch.device)


def map_leaves(value: Any, visit: Visitor, path: str) -> Any:
    """A copy of `value` with `visit(path, leaf)` in place of each leaf.

    A batch loses its lists of names, its slices and the like. They differ between batches, and a
    model that read one would go on using the first.
    """
    if isinstance(value, Data | HeteroData):
        return _map_graph(value, visit, path)
    if isinstance(value, dict):
        mapped = copy.copy(value)
        for key, item in value.items():
            mapped[key] = map_leaves(item, visit, f"{path}[{key!r}]")
        return mapped
    if isinstance(value, list | tuple):
        items = [map_leaves(item, visit, f"{path}[{i}]") for i, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if is_dataclass(value) and not isinstance(value, type) and hasattr(value, "__dict__"):
        record = copy.copy(value)
        for name, item in vars(value).items():
            vars(record)[name] = map_leaves(item, visit, f"{path}.{name}")
        return record
    return visit(path, value)


def leaves_of(value: Any, path: str) -> dict[str, Any]:
    leaves: dict[str, Any] = {}
    map_leaves(value, leaves.setdefault, path)
    return leaves


def _map_graph(graph: Any, visit: Visitor, path: str) -> Any:
    result = copy.copy(graph)
    for key, store in stores_of(result).items():
        prefix = path if key is None else f"{path}[{key!r}]"
        for name in (SLICES, INCREMENTS):
            vars(store).pop(name, None)
        if NUM_GRAPHS in vars(store):
            visit(f"{prefix}.num_graphs", vars(store)[NUM_GRAPHS])
        for name, value in list(fields_of(store).items()):
            if isinstance(value, CONSTANTS) or holds(value, Tensor | Data | HeteroData):
                fields_of(store)[name] = map_leaves(value, visit, f"{prefix}.{name}")
            else:
                del fields_of(store)[name]
    return result

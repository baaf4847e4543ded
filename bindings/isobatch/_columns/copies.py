"""Copies that users' code cannot reach."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from isobatch._columns.rules import COUNTING_INDICES


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "__torch_function__") and hasattr(value, "detach")


def is_pyg_graph(item: Any) -> bool:
    pyg = sys.modules.get("torch_geometric.data.data")
    return pyg is not None and isinstance(item, pyg.BaseData)


def _name_in(key: Any) -> Any:
    """A dict's key without its node or edge type."""
    return key[-1] if isinstance(key, tuple) and key else key


def copy_object(value: Any) -> Any:
    if _is_tensor(value):
        return value.detach().clone()
    is_plain_array = type(value) is np.ndarray and not value.dtype.hasobject
    return value.copy("K") if is_plain_array else copy.deepcopy(value)


def _copy_nested(value: Any) -> Any:
    """`deepcopy` would refuse tensors with a history, and copy all the storage under a view."""
    if type(value) in (list, tuple):
        return type(value)(map(_copy_nested, value))
    if type(value) is dict:
        return {key: _copy_nested(part) for key, part in value.items()}
    return copy_object(value)


def _copy_values(values: Mapping[Any, Any], exclude: frozenset[str]) -> dict[Any, Any]:
    result = dict(values)
    for key, value in result.items():
        if not exclude or _name_in(key) not in exclude or key in COUNTING_INDICES:
            try:
                result[key] = _copy_nested(value)
            except (TypeError, RecursionError):
                continue  # A table cannot hold it, as the error of a later step says.
        elif _is_tensor(value):
            result[key] = value.detach()  # This keeps its shape, which may count the nodes.
    return result


def copy_graph(item: Any, exclude: frozenset[str]) -> Any:
    """The graph as it is now, whatever is done to it later. Other items pass unchanged."""
    if isinstance(item, Mapping):
        return _copy_values(item, exclude)
    if is_pyg_graph(item):
        item = copy.copy(item)
        for store in item.stores:
            store.update(_copy_values(store.to_dict(), exclude))
    return item

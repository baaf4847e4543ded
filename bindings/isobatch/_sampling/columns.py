"""Reads the value of a key as a native column, or else gathers its rows in Python."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isobatch._native import Column, Offsets
from isobatch._reading.tensors import flat_column, is_dense


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        return value
    if not value.dtype.isnative or any(step < 0 or step % value.itemsize for step in value.strides):
        value = np.ascontiguousarray(value, value.dtype.newbyteorder("="))
    with warnings.catch_warnings():
        # A read-only array, such as a mapped file, is only read.
        warnings.simplefilter("ignore", UserWarning)
        return torch.from_numpy(value)


def native_column(value: Any, axis: int, rows: int) -> Column | None:
    """None for whatever is more than plain CPU memory."""
    value = _as_tensor(value)
    if not isinstance(value, Tensor) or value.requires_grad:
        return None
    return flat_column(value.detach(), axis, Offsets.uniform(1, rows))


def _gather_tensor(value: Tensor, axis: int, fill: Tensor, ids: Tensor) -> Tensor:
    shape = [len(ids) if index == axis else size for index, size in enumerate(value.shape)]
    blank = fill.to(value.device, value.dtype)
    if value.shape[axis] == 0:
        return blank.expand(shape).clone()
    ids = ids.to(value.device)
    is_real = (ids >= 0).view([-1 if index == axis else 1 for index in range(value.dim())])
    return torch.where(is_real, value.index_select(axis, ids.clamp(min=0)), blank)


def _gather_objects(value: Any, blank: Any, ids: Tensor) -> list[Any]:
    return [value[row] if row >= 0 else blank for row in ids.tolist()]


def gatherer(name: str, value: Any, axis: int, fill: Tensor, blank: Any) -> Callable[[Tensor], Any]:
    """From ids to rows. The id -1 gives `fill` in a tensor, and `blank` in a list."""
    value = _as_tensor(value)
    if isinstance(value, Tensor):
        if not is_dense(value):
            raise TypeError(
                f"'{name}' is sparse, nested or quantised, so its size cannot be fixed. Convert it "
                "to a dense tensor, or list its key in exclude_keys"
            )
        plain = value.as_tensor() if hasattr(value, "as_tensor") else value
        return partial(_gather_tensor, plain, axis, fill)
    if isinstance(value, list | tuple | np.ndarray):
        return partial(_gather_objects, value, blank)
    return lambda ids: value[ids.clamp(min=0)]

"""Checks on users' arguments."""

import math
import numbers
import operator
from collections.abc import Iterable
from enum import Enum
from typing import Any, TypeAlias

import numpy as np

Fill: TypeAlias = int | float | tuple["Fill", ...]


def fits_int64(value: int) -> bool:
    # Not `in range(...)`, which older versions of torch.compile try to unroll.
    return -(2**63) <= value < 2**63


def _at_least(name: str, value: Any, least: int) -> int:
    try:
        if isinstance(value, bool):
            raise TypeError
        result = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if result < least:
        raise ValueError(f"{name} must be at least {least}, not {result}")
    return result


def seed(name: str, value: Any) -> int:
    """Any size will do, such as that of `torch.initial_seed()`. The result fits int64."""
    return _at_least(name, value, 0) % 2**63


def count(name: str, value: Any, least: int = 0) -> int:
    result = _at_least(name, value, least)
    if not fits_int64(result):
        raise ValueError(f"{name} is {result}, which is too large to allocate")
    return result


def graph_budget(name: str, value: Any) -> int:
    result = count(name, value, least=-(2**63))
    if result < 2:
        raise ValueError(f"{name} counts the padding graph, so it must be at least 2, not {result}")
    return result


def pad_value(name: str, value: Any) -> int | float:
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if isinstance(value, numbers.Integral) and fits_int64(int(value)):
        return int(value)
    return float(value)


def fill(name: str, value: Any) -> Fill:
    """A tensor, array or list becomes nested tuples, which need no PyTorch and never change."""
    values = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(values, list | tuple):
        return pad_value(name, values)
    rows = tuple(fill(name, part) for part in values)
    if not rows or len({np.shape(row) for row in rows}) > 1:
        raise ValueError(f"{name} must have rows of one length, and at least one, not {value!r}")
    return rows


def graphs_per_batch(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"graphs_per_batch must be a number, not {value!r}")
    if not 1 <= float(value) < math.inf:
        raise ValueError(f"graphs_per_batch must be at least 1, not {value}")
    return float(value)


def keys(name: str, value: Iterable[str] | None) -> frozenset[str]:
    if isinstance(value, str):
        raise TypeError(f"{name} takes a list of keys: write [{value!r}]")
    return frozenset(() if value is None else value)


def member(name: str, value: Any, enumeration: type[Enum]) -> None:
    if not isinstance(value, enumeration):
        choices = ", ".join(str(choice) for choice in enumeration)
        raise TypeError(f"{name} must be one of {choices}, not {value!r}")

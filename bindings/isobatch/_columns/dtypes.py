"""PyTorch's rules for mixing dtypes, without PyTorch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from isobatch._base.warnings import warn
from isobatch._native import Column, Offsets

OFFSET_DTYPES = frozenset(
    {"int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "float32", "float64"}
)
NATIVE_DTYPES = OFFSET_DTYPES | {"bool", "uint64", "float16", "bfloat16", "complex64", "complex128"}


def carrier(dtype: str) -> np.dtype[Any]:
    """The NumPy dtype that holds the values' bits."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)


def numpy_dtype(dtype: str, label: str) -> np.dtype[Any]:
    """The NumPy dtype that gives the values their meaning."""
    if dtype != "bfloat16":
        return np.dtype(dtype)
    try:
        import ml_dtypes
    except ImportError:
        raise ValueError(
            f"'{label}' is bfloat16, which NumPy lacks. Install ml_dtypes, as JAX does"
        ) from None
    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def promoted(first: str, second: str) -> str:
    """As `torch.promote_types`: an integer never widens a float, as it does in NumPy."""
    if first == second:
        return first
    inexact = [name for name in (first, second) if "float" in name or "complex" in name]
    if len(inexact) == 1:
        return inexact[0]
    names = ("float32" if name == "bfloat16" else name for name in (first, second))
    return np.promote_types(*names).name


def warn_if_rounded(values: NDArray[Any], target: str, label: str) -> None:
    """For values that take the dtype of other graphs'."""
    if values.dtype.kind not in "iu" or "int" in target:
        return
    with np.errstate(all="ignore"):
        held = _converted(_converted(values, values.dtype.name, target), target, "complex128").real
        changed = ~np.isfinite(held) | (held.astype(values.dtype) != values)
    if changed.any():
        warn(
            f"'{label}' is {target} in some graphs, which cannot hold the integer "
            f"{values[changed][0]} of another, so that is rounded. Give it one dtype in all"
        )


def cast(values: NDArray[Any], source: str, target: str, label: str) -> NDArray[Any]:
    """From one carrier to another, where `target` is promoted from `source`."""
    if source == target:
        return values
    if source != "bfloat16":
        warn_if_rounded(values, target, label)
    with np.errstate(over="ignore"):
        return _converted(values, source, target)


def _converted(values: NDArray[Any], source: str, target: str) -> NDArray[Any]:
    if source == "bfloat16":
        values = (values.astype(np.uint32) << 16).view(np.float32)
    if target != "bfloat16":
        return values.astype(target)
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)  # Half to even.


def column_of(values: NDArray[Any], dtype: str, axis: int, offsets: Offsets) -> Column:
    """`values` holds the graphs end to end along `axis`."""
    value_type = (dtype, values.shape[:axis], values.shape[axis + 1 :])
    data = np.ascontiguousarray(values, carrier(dtype)).reshape(-1).view(np.uint8)
    return Column.from_bytes(value_type, offsets, data)


def cast_column(column: Column, dtype: str, label: str) -> Column:
    source, before, _ = column.type
    return column_of(
        cast(column.to_numpy(), source, dtype, label), dtype, len(before), column.offsets
    )

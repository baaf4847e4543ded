"""The values that a sample's rows are taken from: native columns, or else gathered in Python."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from isobatch._base.checks import Fill
from isobatch._base.options import FixedSizeOptions
from isobatch._columns.block import ValueType, label
from isobatch._native import Column, DimensionKind, Offsets
from isobatch._reading.tensors import flat_column, is_dense
from isobatch._sampling.schema import SampleDimension, SampleField, SampleSchema, Supplied
from isobatch._schema.fills import flattened, pad_value_of, spread

_OWN_TYPES = {Supplied.Ids: ("int64", (), ()), Supplied.Ends: ("int64", (2,), ())}


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        return value
    if not value.dtype.isnative or any(step < 0 or step % value.itemsize for step in value.strides):
        value = np.ascontiguousarray(value, value.dtype.newbyteorder("="))
    with warnings.catch_warnings():
        # A read-only array, such as a mapped file, is only read.
        warnings.simplefilter("ignore", UserWarning)
        return torch.from_numpy(value)


def _native_column(value: Any, axis: int, rows: int) -> Column | None:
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


def _gather_by(
    name: str, value: Any, axis: int, fill: Tensor, blank: Any
) -> Callable[[Tensor], Any]:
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


class SampleColumns:
    """The values behind one `SampleSchema`."""

    def __init__(self, schema: SampleSchema, options: FixedSizeOptions | None) -> None:
        self.schema = schema
        self.native: list[Column | None] = []
        self.types: list[ValueType] = []
        self.finishers: list[tuple[int, Callable[[Tensor], Any]]] = []
        self.fills: list[Fill | None] = []
        self.blanks: list[tuple[int, SampleField, Tensor]] = []
        """The fields of seeds or links that have a fill, which their repeated rows take."""
        for index, spec in enumerate(schema.specs):
            dimension, column = schema.dimensions[spec.dimension], None
            if not isinstance(spec.value, Supplied):
                column = _native_column(spec.value, spec.axis, dimension.rows)
            fill = spec.fill
            if dimension.kind == DimensionKind.Own and fill is not None:
                self.blanks.append((index, spec, _fill_tensor(spec, fill)))
                fill = None
            if column is None and not isinstance(spec.value, Supplied):
                self.finishers.append((index, _gatherer(spec, fill, dimension, options)))
                fill = -1
            elif spec.finish is not None:
                self.finishers.append((index, spec.finish))
            self.native.append(column)
            own = spec.value if isinstance(spec.value, Supplied) else Supplied.Ids
            self.types.append(_OWN_TYPES[own] if column is None else column.type)
            name = label(spec.store, spec.key)
            self.fills.append(None if fill is None else flattened(fill, name, self.types[-1]))

    def signature(self) -> dict[str, Any]:
        """By key: what decides its shape and dtype in a batch."""
        found: dict[str, Any] = {
            label(spec.store, spec.key): (spec.dimension, _row_type(spec), value_type)
            for spec, value_type in zip(self.schema.specs, self.types, strict=True)
        }
        for store, constants in self.schema.constants.items():
            for key, value in constants.items():
                is_tensor = isinstance(value, Tensor)
                found[label(store, key)] = (value.dtype, list(value.shape)) if is_tensor else None
        return found


def _row_type(spec: SampleField) -> Any:
    if not isinstance(spec.value, Tensor):
        return None
    return spec.value.dtype, [n for axis, n in enumerate(spec.value.shape) if axis != spec.axis]


def _fill_tensor(spec: SampleField, fill: Any) -> Tensor:
    shape = tuple(getattr(spec.value, "shape", (1,)))
    value_type = "", shape[: spec.axis], shape[spec.axis + 1 :]
    return torch.tensor(spread(fill, label(spec.store, spec.key), value_type))


def _gatherer(
    spec: SampleField, fill: Any, dimension: SampleDimension, options: FixedSizeOptions | None
) -> Callable[[Tensor], Any]:
    is_sparse = getattr(spec.value, "layout", None) == torch.sparse_coo
    if is_sparse and options is None and dimension.kind == DimensionKind.Nodes:
        # Without a budget there is no padding, so every id is a node's.
        return lambda ids: spec.value.index_select(spec.axis, ids.to(spec.value.device))
    blank = None
    if options is not None:
        fill = pad_value_of(options, dimension.kind) if fill is None else fill
        blank = options.pad_graph_defaults.get(spec.key)
    name = label(spec.store, spec.key)
    return _gather_by(name, spec.value, spec.axis, _fill_tensor(spec, fill or 0), blank)

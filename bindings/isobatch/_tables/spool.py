"""`.npy` files that are written before their shape is known."""

from array import array
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isobatch._columns.block import ValueType
from isobatch._columns.dtypes import carrier, cast
from isobatch._native import Column, Offsets

_HEADER_BYTES = 512
"""Room for any shape, and a multiple of the 64 that NumPy aligns values to."""


def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    text = f"{{'descr': '{carrier(dtype).str}', 'fortran_order': False, 'shape': {shape}, }}"
    length = _HEADER_BYTES - 10
    return b"\x93NUMPY\x01\x00" + length.to_bytes(2, "little") + f"{text:{length - 1}}\n".encode()


class _Spool:
    """A file that grows. It is not open between calls, so an abandoned one needs no closing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.write_bytes(bytes(_HEADER_BYTES))

    def _append(self, values: NDArray[Any]) -> None:
        with self.path.open("ab") as file:
            file.write(values.reshape(-1).view(np.uint8).data)

    def _seal(self, dtype: str, shape: tuple[int, ...]) -> None:
        with self.path.open("r+b") as file:
            file.write(_header(dtype, shape))


class OffsetsSpool(_Spool):
    """Collects one dimension's offsets in a file."""

    def __init__(self, path: Path, earlier_graphs: int) -> None:
        """The graphs that came before had no rows."""
        super().__init__(path)
        self._count, self._total = earlier_graphs + 1, 0
        with path.open("r+b") as file:
            file.truncate(_HEADER_BYTES + 8 * self._count)

    def add(self, sizes: Offsets) -> None:
        self._append(self._total + np.cumsum(sizes.sizes()))
        self._count += len(sizes)
        self._total += sizes.total

    def finish(self) -> Offsets:
        self._seal("int64", (self._count,))
        return Offsets.view(np.load(self.path, mmap_mode="r"))


class ValuesSpool(_Spool):
    """Collects one field's values in a file, part after part.

    That is the final order, unless the rows are not the first axis, as in `edge_index`, or a later
    part widened the dtype.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._runs: list[tuple[str, array[int]]] = []
        """The rows of each part, in runs of one dtype."""

    def add(self, column: Column) -> None:
        if column.offsets.total == 0:
            return
        if not self._runs or self._runs[-1][0] != column.type[0]:
            self._runs.append((column.type[0], array("q")))
        self._runs[-1][1].append(column.offsets.total)
        self._append(column.to_numpy())

    def finish(self, value_type: ValueType, label: str) -> None:
        dtype, before, after = value_type
        total = sum(sum(rows) for _, rows in self._runs)
        if prod(before) > 1 or any(written != dtype for written, _ in self._runs):
            self._rearrange(dtype, prod(before), total, prod(after), label)
        self._seal(dtype, (*before, total, *after))

    def _rearrange(self, dtype: str, planes: int, total: int, row_size: int, label: str) -> None:
        row_bytes, done = row_size * carrier(dtype).itemsize, 0
        rearranged = self.path.with_suffix(".rearranged")
        with self.path.open("rb") as source, rearranged.open("wb") as target:
            source.seek(_HEADER_BYTES)
            for written, parts in self._runs:
                for rows in parts:
                    for plane in range(planes):
                        data = source.read(rows * row_size * carrier(written).itemsize)
                        target.seek(_HEADER_BYTES + (plane * total + done) * row_bytes)
                        values = np.frombuffer(data, carrier(written))
                        target.write(cast(values, written, dtype, label).data)
                    done += rows
        rearranged.replace(self.path)

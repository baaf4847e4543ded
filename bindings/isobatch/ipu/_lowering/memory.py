"""PyTorch's storages, which change, in terms of device tensors, which do not."""

import math

from isobatch._simulator import DeviceTensor
from isobatch.ipu._lowering.program import Program
from isobatch.ipu._trace import Value


def _memory_order(value: Value) -> list[int] | None:
    """The dimensions, outermost first, if the view has each element of its storage once."""
    dims = range(len(value.shape))
    moving = iter(sorted((d for d in dims if value.shape[d] != 1), key=lambda d: -value.strides[d]))
    order = [d if value.shape[d] == 1 else next(moving) for d in dims]
    size = 1
    for d in reversed(order):
        if value.shape[d] != 1 and value.strides[d] != size:
            return None
        size *= value.shape[d]
    return order if size == value.storage_size and value.offset == 0 else None


class Memory:
    """Knows which device tensor each storage holds now."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._contents: dict[int, tuple[Value, DeviceTensor]] = {}
        """Each storage, as one view that covers it."""

    def __contains__(self, storage: int) -> bool:
        return storage in self._contents

    def load(self, value: Value, type: str) -> DeviceTensor:
        """`type` is for a tensor without elements."""
        p = self._program
        if 0 in value.shape:
            return p.full(value.shape, 0, type)
        held, data = self._contents[value.storage]
        if held == value:
            return data
        view: DeviceTensor = p.call(
            "strided", self._flat(value.storage), value.shape, value.strides, value.offset
        )
        return view

    def store(self, value: Value, data: DeviceTensor) -> None:
        p = self._program
        if 0 in value.shape:
            return
        if _memory_order(value) is not None:
            self._contents[value.storage] = value, data
            return
        size = value.storage_size
        if value.storage not in self._contents and data in p.uniform:
            flat = p.full([size], p.uniform[data], data.type)
        else:
            old = (
                self._flat(value.storage) if value.storage in self else p.full([size], 0, data.type)
            )
            type = "int64" if "int64" in (old.type, data.type) else data.type
            flat = p.call(
                "overwritten", p.cast(old, type), value.strides, value.offset, p.cast(data, type)
            )
        self._contents[value.storage] = (
            Value(value.storage, size, (size,), (1,), 0, value.dtype),
            flat,
        )

    def _flat(self, storage: int) -> DeviceTensor:
        p = self._program
        held, data = self._contents[storage]
        order = _memory_order(held)
        assert order is not None
        arranged = p.permute(data, order)
        # A view of a transposed view would be resolved one element at a time, at each use.
        if arranged is not data and data not in p.uniform:
            arranged = p.call("copy", arranged)
        return p.reshape(arranged, [math.prod(held.shape)])

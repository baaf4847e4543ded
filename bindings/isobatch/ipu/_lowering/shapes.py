"""Operators that make tensors from numbers, or join them."""

from functools import partial
from typing import Any

import numpy as np

from isobatch._simulator import DeviceTensor
from isobatch.ipu._lowering.program import Operand, Program, type_for
from isobatch.ipu._lowering.rules import rule
from isobatch.ipu._trace import Value


def _filled(value: float, p: Program, out: Value, *_: Any, **__: Any) -> DeviceTensor:
    return p.full(out.shape, value, type_for(out.dtype, value))


rule("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")(
    partial(_filled, 0)
)
rule("zero", "zeros", "zeros_like", "new_zeros", "_efficientzerotensor")(partial(_filled, 0))
rule("ones", "ones_like", "new_ones")(partial(_filled, 1))


@rule("fill", "full", "full_like", "new_full", "scalar_tensor", "prims.fill")
def _full(p: Program, out: Value, *args: Any, **_: Any) -> DeviceTensor:
    return _filled(args[-1], p, out)


@rule("arange")
def _arange(p: Program, out: Value, *bounds: float, **_: Any) -> DeviceTensor:
    start = bounds[0] if len(bounds) > 1 else 0
    step = bounds[2] if len(bounds) > 2 else 1
    values = start + step * np.arange(out.shape[0])
    return p.constant(values, type_for(out.dtype, values[0], values[-1]))


@rule("prims.iota")
def _iota(p: Program, out: Value, length: int, *, start: int, step: int, **_: Any) -> DeviceTensor:
    return _arange(p, out, start, start + length * step, step)


@rule("cat", "prims.cat")
def _cat(p: Program, out: Value, parts: list[Operand], dim: int = 0) -> Any:
    parts = [part for part in parts if 0 not in part.shape]
    type = type_for(out.dtype, *parts)
    joined = p.call("concat", [p.cast(part, type) for part in parts], dim % len(out.shape))
    # In one piece, it costs its users one region each instead of one for every row.
    return p.call("copy", joined)


@rule("repeat")
def _repeat(p: Program, out: Value, x: Operand, repeats: list[int]) -> Any:
    data = p.reshape(x.data, (1,) * (len(repeats) - len(x.shape)) + x.shape)
    for dim, times in enumerate(repeats):
        data = p.call("repeat", data, times, dim)
    return p.call("copy", data)

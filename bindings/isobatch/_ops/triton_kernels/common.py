"""What the kernels share: their launch, the checks of their indices, and the order of floats."""

from contextlib import nullcontext
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from isobatch._compat.dispatch import assert_async
from isobatch._ops.segments import positions, widened

TILE = 1024
"""The elements that one program holds at a time."""


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    if all(grid):
        device = next(x.device for x in arguments if isinstance(x, Tensor))
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            # A backward pass recomputes values and compares them, so each must round alike.
            kernel[grid](*arguments, **constants, enable_fp_fusion=False)


def dense(x: Tensor) -> Tensor:
    """In float32 or float64, and as a kernel addresses it."""
    return widened(x.detach()).resolve_neg().contiguous()


def block_of(count: int, most: int, least: int = 1) -> int:
    return max(min(int(triton.next_power_of_2(count)), most), least)


def checked(op: str, index: Tensor, length: int, size: int) -> Tensor:
    """As int64. A kernel would follow a wrong index out of its memory."""
    if index.shape != (length,) or index.dtype not in (torch.int32, torch.int64):
        raise ValueError(
            f"{op}: expected {length} indices of int32 or int64, not {list(index.shape)} of "
            f"{index.dtype}"
        )
    if length > 0:
        assert_async(
            (index.clamp(0, size - 1) == index).all() & (size > 0),
            f"{op}: an index is out of range",
        )
    return index.long().contiguous()


def grouped(op: str, index: Tensor, length: int, size: int) -> tuple[Tensor, Tensor]:
    """The rows by segment, and where each segment begins among them."""
    segments, order = checked(op, index, length, size).int().sort(stable=True)
    return order, torch.searchsorted(segments, positions(size + 1, index).int())


def checked_offsets(op: str, ptr: Tensor, rows: int, size: int) -> Tensor:
    if ptr.shape != (size + 1,):
        raise ValueError(f"{op}: ptr has {ptr.numel()} entries, but there are {size} segments")
    bounds = torch.cat([ptr.new_zeros(1), ptr, ptr.new_full((1,), rows)])
    assert_async((bounds.diff() >= 0).all(), f"{op}: ptr must ascend, within the rows")
    return ptr.long().contiguous()


def key_dtype(x: Tensor) -> torch.dtype:
    return torch.int64 if x.dtype == torch.float64 else torch.int32


@triton.jit
def key_of(x, NAN: tl.constexpr):
    """Integers in the order of the floats, in which the zeros tie. `NAN` is a NaN's key."""
    x = tl.where(x == 0, tl.zeros_like(x), x)
    if x.dtype == tl.float64:
        bits = x.to(tl.int64, bitcast=True)
        key = tl.where(bits < 0, bits ^ 0x7FFFFFFFFFFFFFFF, bits)
    else:
        bits = x.to(tl.int32, bitcast=True)
        key = tl.where(bits < 0, bits ^ 0x7FFFFFFF, bits)
    return tl.where(x != x, tl.full(x.shape, NAN, key.dtype), key)


@triton.jit
def block(axis: tl.constexpr, SIZE: tl.constexpr):
    """This program's positions along an axis of the grid."""
    return tl.program_id(axis).to(tl.int64) * SIZE + tl.arange(0, SIZE)

"""PyTorch's side of a native column."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex, Index

from isobatch._base.checks import Fill
from isobatch._columns.block import FieldSpec, Special
from isobatch._columns.dtypes import NATIVE_DTYPES, warn_if_rounded
from isobatch._compat.dlpack import BRIDGE
from isobatch._native import Column, InvalidGraphError, Offsets
from isobatch._reading.memory import owner_of

_NATIVE_DTYPES = frozenset(getattr(torch, name) for name in NATIVE_DTYPES)
# Any other dtype, such as a float8, is copied as integers of its width.
_CARRIERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def flat_column(tensor: Tensor, axis: int, offsets: Offsets) -> Column | None:
    """None unless `tensor` is plain CPU memory. It is copied only if its rows are scattered."""
    if type(tensor) is not Tensor or not is_dense(tensor) or not tensor.is_cpu:
        return None
    column = BRIDGE.read_flat(tensor, axis, offsets, owner_of(tensor))
    if column is None and not tensor.is_contiguous():
        copy = tensor.contiguous()
        return BRIDGE.read_flat(copy, axis, offsets, copy)
    return column


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (
        tensor.is_nested or tensor.is_quantized or tensor.is_meta
    )


def _plain(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    if isinstance(tensor, Index | EdgeIndex):
        tensor = tensor.as_tensor()
    tensor = tensor.detach().as_subclass(Tensor).to("cpu", dtype)
    tensor = tensor.resolve_conj().resolve_neg().contiguous()
    return tensor if dtype in _NATIVE_DTYPES else tensor.view(_CARRIERS[dtype.itemsize])


def _check_shapes(
    tensors: dict[int, Tensor], axis: int | None, label: str, name: Callable[[int], int]
) -> None:
    first, model = next(iter(tensors.items()))
    if axis is not None and not -model.dim() <= axis < model.dim():
        raise InvalidGraphError(
            f"graph {name(first)}: '{label}' has the shape {list(model.shape)}, so it cannot be "
            f"joined along dimension {axis}"
        )

    def fixed_part(tensor: Tensor) -> list[int]:
        free = None if axis is None else axis % model.dim()
        return [-1 if index == free else size for index, size in enumerate(tensor.shape)]

    for position, tensor in tensors.items():
        if fixed_part(tensor) != fixed_part(model):
            rule = "be equal" if axis is None else f"differ in dimension {axis} only"
            raise InvalidGraphError(
                f"graph {name(position)}: '{label}' has the shape {list(tensor.shape)}, but "
                f"{list(model.shape)} in graph {name(first)}. The shapes must {rule}"
            )


def read_irregular(
    values: list[Any], axis: int | None, label: str, name: Callable[[int], int]
) -> tuple[Column | None, Special | None]:
    """Reads dense tensors that differ in dtype, or are more than plain CPU memory.

    An empty tensor does not decide the dtype, and `tensor([])` stands for no rows of any shape.
    """
    tensors = {position: value for position, value in enumerate(values) if value is not None}
    if axis is not None:
        tensors = {p: t for p, t in tensors.items() if t.shape != (0,)} or tensors
    _check_shapes(tensors, axis, label, name)
    deciding = [tensor for tensor in tensors.values() if tensor.numel()] or list(tensors.values())
    try:
        dtype = reduce(torch.promote_types, dict.fromkeys(tensor.dtype for tensor in deciding))
    except RuntimeError as error:
        position = next(p for p, t in tensors.items() if t.dtype != deciding[0].dtype)
        raise InvalidGraphError(
            f"graph {name(position)}: '{label}' is {tensors[position].dtype}, but "
            f"{deciding[0].dtype} in other graphs. Give it one dtype"
        ) from error
    for tensor in deciding if dtype.is_floating_point else ():
        if not tensor.is_floating_point() and tensor.device.type == "cpu":
            warn_if_rounded(tensor.numpy(), str(dtype).removeprefix("torch."), label)
    plain = [_plain(tensors[p], dtype) if p in tensors else None for p in range(len(values))]
    model = deciding[0]
    cls = Tensor if isinstance(model, torch.nn.Parameter) else type(model)
    is_special = cls is not Tensor or not model.is_cpu or dtype not in _NATIVE_DTYPES
    special = Special(cls, dtype, model.device) if is_special else None
    return BRIDGE.read_pieces(plain, axis), special


def restore(tensor: Tensor, special: Special) -> Tensor:
    """Undoes `read_irregular` on a collated tensor."""
    if special.dtype not in _NATIVE_DTYPES:
        tensor = tensor.view(special.dtype)
    tensor = tensor.to(special.device)
    if issubclass(special.cls, Index | EdgeIndex):
        return special.cls(tensor)  # type: ignore[no-any-return]
    cls: type[Tensor] = special.cls
    return tensor.as_subclass(cls)


def encode_fill(value: Fill, spec: FieldSpec) -> Fill:
    """The pad value of a special field, as the native code must write it."""
    if isinstance(value, tuple):
        return tuple(encode_fill(part, spec) for part in value)
    special, label = spec.special, spec.label
    if special is None or special.dtype in _NATIVE_DTYPES:
        return value
    element = torch.tensor([value], dtype=torch.float64).to(special.dtype)
    if abs(value) > torch.finfo(special.dtype).max and not element.to(torch.complex64).isinf():
        raise ValueError(f"'{label}' is {special.dtype}, which cannot hold the pad value {value}")
    return element.view(_CARRIERS[special.dtype.itemsize]).item()

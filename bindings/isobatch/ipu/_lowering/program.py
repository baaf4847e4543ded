"""A device graph under construction, with PyTorch's types and broadcasting."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from isobatch._simulator import DeviceGraph, DeviceTensor
from isobatch.ipu._lowering.rules import NotLowerable
from isobatch.ipu._options import Options

INT32 = torch.iinfo(torch.int32)
# An int64 tensor is held in 32 bits for as long as its values are known to fit.
_TYPES = {
    torch.bool: "bool",
    torch.float16: "float16",
    torch.float32: "float32",
    torch.float64: "float32",
    **dict.fromkeys([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64], "int32"),
}
_VIEWS = ("reshape", "permute", "slice", "repeat", "strided")


def narrow_type(dtype: torch.dtype) -> str:
    if dtype not in _TYPES:
        raise NotLowerable(f"the device has no {dtype}")
    return _TYPES[dtype]


def wide_type(dtype: torch.dtype) -> str:
    """The type that holds any result of integer arithmetic."""
    return "int64" if dtype == torch.int64 else narrow_type(dtype)


class Operand(NamedTuple):
    """A device tensor with PyTorch's dtype."""

    data: DeviceTensor
    dtype: torch.dtype
    strides: tuple[int, ...]
    """PyTorch's, which show the dimensions that were expanded."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape


def type_for(dtype: torch.dtype, *operands: Any) -> str:
    """The type for an operator that only picks among its operands' values."""
    for x in operands if dtype == torch.int64 else ():
        if isinstance(x, Operand):
            if x.data.type not in ("bool", "int32"):
                return "int64"
        elif not INT32.min <= x <= INT32.max:
            return "int64"
    return narrow_type(dtype)


class Check(NamedTuple):
    """A scalar that the host compares with its bounds after each run."""

    tensor: DeviceTensor
    low: float
    high: float
    problem: str
    """With `{}` for the value."""


class Program:
    """Builds device operators. No tensor changes once made, so equal calls are built once."""

    def __init__(self, options: Options) -> None:
        self.graph = DeviceGraph(options.target, options.num_tiles, options.bytes_per_tile)
        self.checks: dict[Check, str] = {}
        """With the name of the operator that first asked for each."""
        self.uniform: dict[DeviceTensor, float] = {}
        """The tensors that are known to hold one number."""
        self._built: dict[Any, Any] = {}

    def call(self, method: str, *args: Any) -> Any:
        """A method of `DeviceGraph`."""
        key = (method, *[_key_of(x) for x in args])
        if key not in self._built:
            result = self._built[key] = getattr(self.graph, method)(*args)
            if method in _VIEWS and args[0] in self.uniform:
                self.uniform[result] = self.uniform[args[0]]
        return self._built[key]

    def _tensor(self, method: str, *args: Any) -> DeviceTensor:
        result: DeviceTensor = self.call(method, *args)
        return result

    def constant(self, values: Any, type: str) -> DeviceTensor:
        array = _as_array(values, type)
        flat = array.ravel().tolist()
        if type.startswith("float"):
            return self._tensor("reals", type, array.shape, flat)
        return self._tensor("integers", type, array.shape, flat)

    def full(self, shape: Sequence[int], value: float, type: str) -> DeviceTensor:
        scalar = self.constant(value, type)
        self.uniform[scalar] = _as_array(value, type).item()
        return self.expand(scalar, shape)

    def cast(self, x: Any, type: str) -> DeviceTensor:
        """`x` is an `Operand`, a device tensor or a number."""
        x = x.data if isinstance(x, Operand) else x
        if not isinstance(x, DeviceTensor):
            return self.full((), x, type)
        if x.type == type:
            return x
        if x in self.uniform:
            return self.full(x.shape, self.uniform[x], type)
        return self._tensor("cast", x, type)

    def reshape(self, x: DeviceTensor, shape: Sequence[int]) -> DeviceTensor:
        return x if x.shape == tuple(shape) else self._tensor("reshape", x, shape)

    def flatten(self, x: DeviceTensor) -> DeviceTensor:
        return self.reshape(x, [math.prod(x.shape)])

    def with_dimension(self, x: DeviceTensor) -> DeviceTensor:
        return x if x.shape else self.flatten(x)

    def permute(self, x: DeviceTensor, order: Sequence[int]) -> DeviceTensor:
        return x if list(order) == sorted(order) else self._tensor("permute", x, order)

    def move(self, x: DeviceTensor, source: int, destination: int) -> DeviceTensor:
        order = [d for d in range(len(x.shape)) if d != source]
        order.insert(destination, source)
        return self.permute(x, order)

    def slice(self, x: DeviceTensor, dim: int, begin: int, end: int) -> DeviceTensor:
        return x if (begin, end) == (0, x.shape[dim]) else self._tensor("slice", x, begin, end, dim)

    def expand(self, x: DeviceTensor, shape: Sequence[int]) -> DeviceTensor:
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        for dim, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
            if size != wanted:
                x = self._tensor("repeat", x, wanted, dim)
        return x

    def unary(self, op: str, x: DeviceTensor) -> DeviceTensor:
        return self._tensor("unary", op, x)

    def binary(self, op: str, x: DeviceTensor, y: Any) -> DeviceTensor:
        """`y` takes the type of `x`."""
        return self._tensor("binary", op, x, self.cast(y, x.type))

    def select(self, condition: DeviceTensor, x: DeviceTensor, y: Any) -> DeviceTensor:
        return self._tensor("select", condition, x, self.cast(y, x.type))

    def reduce(self, op: str, x: DeviceTensor, dims: Sequence[int] | None = None) -> DeviceTensor:
        return self._tensor("reduce", op, x, list(range(len(x.shape))) if dims is None else dims)

    def require(self, x: DeviceTensor, low: float, high: float, problem: str) -> None:
        """Makes a run fail unless all of `x` is within the bounds, which may be infinite."""
        for op, bound in (("min", low), ("max", high)):
            if math.isfinite(bound) and 0 not in x.shape:
                extreme = self.reduce(op, x) if x.shape else x
                self.checks.setdefault(Check(extreme, low, high, problem), self.graph.name)

    def narrowed(self, x: DeviceTensor) -> DeviceTensor:
        if x.type == "int64":
            self.require(x, INT32.min, INT32.max, "the integer {} does not fit in 32 bits")
        return self.cast(x, "int32")

    def index(self, x: DeviceTensor) -> DeviceTensor:
        """For the device's operators, which check its range as they use it."""
        return self.narrowed(self.flatten(x))

    def gather(self, x: DeviceTensor, index: DeviceTensor, no_row: bool = False) -> DeviceTensor:
        """Rows of a matrix. With `no_row`, the index -1 gives zeros."""
        return self._tensor("gather", x, index, no_row)

    def scatter(
        self, x: DeviceTensor, index: DeviceTensor, count: int, how: str, no_row: bool = False
    ) -> DeviceTensor:
        """Reduces rows by segment. With `no_row`, the index -1 leaves a row out."""
        return self._tensor("scatter", x, index, count, how, no_row)


def _as_array(values: Any, type: str) -> NDArray[Any]:
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values).astype(type)


def _key_of(argument: Any) -> Any:
    """Tells 0.0 from -0.0, and takes NaN for itself."""
    if isinstance(argument, list | tuple):
        return tuple(map(_key_of, argument))
    return repr(argument) if isinstance(argument, float) else argument

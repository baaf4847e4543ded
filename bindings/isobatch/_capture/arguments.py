"""Takes a step's arguments apart into tensors, which a replay refills, and Python values."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric import EdgeIndex, Index
from torch_geometric.data import Data, HeteroData

from isobatch._capture.state import SCALARS, is_same
from isobatch._collation.marks import HOP_SIZES, NUM_REAL, REAL_ROWS, REPEATS, TOO_WIDE, WIDTHS
from isobatch._compat.graph_parts import put_together, taken_apart
from isobatch._masks.padding import StaticError
from isobatch._reading.chunk import holds

Convert = Callable[[str, Any], Any]
_COUNTS = (NUM_REAL, REAL_ROWS, HOP_SIZES, REPEATS)
_USES = (
    "add", "array", "bool", "contains", "eq", "float", "floordiv", "format", "ge", "getitem", "gt",
    "index", "int", "iter", "le", "len", "lt", "mul", "ne", "radd", "rmul", "rsub", "rtruediv",
    "str", "sub", "truediv",
)  # fmt: skip


class Withheld:
    """Stands for a Python value that differs between batches. Any use of it is an error."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise StaticError(
            f"the step uses {self._name}, a Python value that differs between batches, and a "
            "replay would keep the first. Inside the step, use tensors and their masks, such as "
            "batch.graphs_mask.sum(). Call unpad and to_data_list outside it"
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


for _use in _USES:
    setattr(Withheld, f"__{_use}__", Withheld._refuse)


def _is_constant(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_constant, value))
    return isinstance(value, SCALARS)


def mapped(name: str, value: Any, tensor: Convert, other: Convert, field: Convert) -> Any:
    """A copy with each part converted. `field` takes the Python values of batches."""
    if isinstance(value, Tensor) and not isinstance(value, Parameter):
        return tensor(name, value)
    if isinstance(value, Data | HeteroData):
        stores, attributes = taken_apart(value)
        for key, (_, fields, marks) in stores.items():
            owner = name if key is None else f"{name}[{key!r}]"
            for part, x in fields.items():
                fields[part] = mapped(f"{owner}.{part}", x, tensor, field, field)
            for part, x in marks.items():
                marks[part] = (other if part in (WIDTHS, TOO_WIDE) else field)(f"{owner}.{part}", x)
        return put_together(type(value), stores, attributes)
    is_container = isinstance(value, Mapping | list | tuple)
    if not (is_container and holds(value, Tensor | Data | HeteroData | Withheld)):
        return other(name, value)
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    parts = {key: mapped(f"{name}[{key!r}]", x, tensor, other, field) for key, x in items}
    if isinstance(value, defaultdict):
        return type(value)(value.default_factory, parts)
    if isinstance(value, Mapping):
        return type(value)(parts)  # type: ignore[call-arg]
    return getattr(value, "_make", type(value))(parts.values())


class _Result(torch.autograd.Function):
    """A copy of a result. A gradient that reaches it would be lost, so it is an error."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> NoReturn:
        raise StaticError(
            "a gradient cannot pass back into a captured step. Call backward() inside the step"
        )


class Arguments:
    """Those of one call."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        """Each once, however often it was passed."""
        self.shapes: dict[str, tuple[torch.Size, torch.dtype, int]] = {}
        """With its position in `tensors`."""
        self.values: dict[str, Any] = {}
        self.fields: dict[str, Any] = {}
        names = ["batch"] if len(args) == 1 else [f"args[{i}]" for i in range(len(args))]
        self._given = dict(zip(names, args, strict=True)), kwargs
        self._positions: dict[int, int] = {}
        self._convert(self._note, self.values.setdefault, self.fields.setdefault)

    def _convert(self, *converters: Convert) -> list[dict[str, Any]]:
        return [{k: mapped(k, x, *converters) for k, x in part.items()} for part in self._given]

    def _note(self, name: str, x: Tensor) -> None:
        if x.layout != torch.strided or x.is_nested:
            raise StaticError(
                f"{name} is sparse or nested, and so has no fixed size. Use an edge_index, or "
                "leave the field out with the loader's exclude_keys"
            )
        if x.requires_grad:
            raise StaticError(
                f"{name} records gradients, but a captured step works on a copy. Pass it detached, "
                "and call requires_grad_() inside the step"
            )
        position = self._positions.setdefault(id(x), len(self.tensors))
        if position == len(self.tensors):
            self.tensors.append(x.as_tensor() if isinstance(x, EdgeIndex | Index) else x)
        self.shapes[name] = x.shape, x.dtype, position

    @property
    def is_fully_masked(self) -> bool:
        counts = [count for name, count in self.fields.items() if name.endswith(NUM_REAL)]
        return bool(counts) and not any(counts)

    def loose_tensors(self) -> dict[str, int]:
        """The positions of those that are no field of a batch."""
        return {name: x[2] for name, x in self.shapes.items() if "." not in name}

    def check_shapes(self, first: "Arguments") -> None:
        if self.shapes == first.shapes:
            return
        names = self.shapes | first.shapes
        name = next(x for x in names if self.shapes.get(x) != first.shapes.get(x))
        now, then = (_described(x.shapes.get(name)) for x in (self, first))
        if now == then:
            raise StaticError(
                f"the arguments up to {name} are ordered, or shared, differently from those of the "
                "first call. Pass the same fields each time, and clone a tensor that is given twice"
            )
        raise StaticError(
            f"{name} is {now}, but was {then} in the first call. A captured step takes one shape: "
            "use a fixed-size loader, such as FixedSizeDataLoader, and call capture_step once for "
            "each budget"
        )

    def varying_fields(self, first: "Arguments", known: set[str]) -> set[str]:
        """Those beyond `known` that cannot be taken for constants."""
        return {
            name
            for name in (self.fields.keys() | first.fields.keys()) - known
            if name.endswith(_COUNTS)
            or not _is_constant(self.fields.get(name))
            or not is_same(self.fields.get(name), first.fields.get(name))
        }

    def call(self, function: Callable[..., Any], tensors: list[Tensor], varying: set[str]) -> Any:
        """Calls it with these tensors in place of the arguments' own."""
        args, kwargs = self._convert(
            lambda name, _: tensors[self.shapes[name][2]],
            lambda _, x: x,
            lambda name, x: Withheld(name) if name in varying else x,
        )
        return function(*args.values(), **kwargs)

    def delivered(self, result: Any) -> Any:
        """A copy that the next call leaves alone, with this call's values for those withheld."""

        def copied(_: str, x: Tensor) -> Tensor:
            return _Result.apply(x.detach().requires_grad_()) if x.requires_grad else x.clone()

        def restored(name: str, x: Any) -> Any:
            if isinstance(x, Withheld):
                return self.fields.get(x._name)
            if holds(getattr(x, "__dict__", None), Tensor) and not isinstance(x, torch.nn.Module):
                raise StaticError(
                    f"{name} is a {type(x).__name__}, whose tensors the next call would overwrite. "
                    "Return tensors, or tuples, lists, dictionaries or graphs of them"
                )
            return x

        return mapped("the step's result", result, copied, restored, restored)


def _described(shape: tuple[torch.Size, torch.dtype, int] | None) -> str:
    return "missing" if shape is None else f"{list(shape[0])} of {shape[1]}"

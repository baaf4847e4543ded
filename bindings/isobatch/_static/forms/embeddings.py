"""Fused forms of embeddings, and of sums of one for each column.

PyTorch's backward pass of an embedding calls an operator for each row.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding, Module, ModuleList

from isobatch._compat.modules import children_of, only_runs_forward
from isobatch._compat.references import assigns_globals, references_of
from isobatch._ops.embedding import embedding_sum
from isobatch.nn._fusion import can_fuse, is_like, is_unwatched

_PURE_NAMES = {("enumerate",), ("len",), ("range",), ("sum",), ("zip",)}
# With fewer, PyTorch's call is cheaper.
_LEAST_LOOKUPS = 128


def _is_plain(table: Any) -> bool:
    return not (
        table.padding_idx is not None or table.max_norm or table.scale_grad_by_freq or table.sparse
    )


def _can_look_up(index: Any) -> bool:
    return (
        is_unwatched(index)
        and index.dtype in (torch.int64, torch.int32)
        and index.numel() >= _LEAST_LOOKUPS
    )


def _summed(weights: list[Tensor], index: Tensor, relu: bool) -> Tensor | None:
    """Row i is the sum of `weights[k][index[i, k]]`."""
    first, sizes = weights[0], [weight.shape[0] for weight in weights]
    if not (
        can_fuse(first) and all(is_like(w, first) and w.shape[1] == first.shape[1] for w in weights)
    ):
        return None
    if sum(sizes) > index.numel():
        return None  # Passes over the tables would cost more than the lookups.
    out: Tensor = embedding_sum(first if len(weights) == 1 else torch.cat(weights), index, sizes)
    return out.relu() if relu else out


def embedding(module: Any, relu: bool, index: Any = None, **others: Any) -> Tensor | None:
    if others or not (_can_look_up(index) and _is_plain(module) and index.dim() == 1):
        return None
    return _summed([module.weight], index[:, None], relu)


class _Sum:
    """Stands for a sum of embeddings, each of one column."""

    def __init__(self, terms: list[tuple[Any, int]]) -> None:
        self.terms = terms

    def __add__(self, other: Any) -> "_Sum":
        return self if type(other) is int and other == 0 else _Sum(self.terms + other.terms)

    __radd__ = __add__

    def __iadd__(self, other: Any) -> "_Sum":
        self.terms = (self + other).terms
        return self


class _Column:
    def __init__(self, number: int) -> None:
        self.number = number


class _Columns:
    """Stands for a matrix of indices."""

    def __init__(self, index: Tensor) -> None:
        self.shape, self.size, self.dim = index.shape, index.size, index.dim

    def __getitem__(self, key: tuple[slice, int]) -> _Column:
        rows, column = key
        if rows != slice(None) or type(column) is not int:
            raise TypeError("only whole columns are summed")
        return _Column(range(self.shape[1])[column])


class _Tables:
    """Stands for a module that holds embeddings, or for one of them."""

    __slots__ = ("_module",)

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._module, name)
        if type(value) is int:
            return value
        if not isinstance(value, Embedding | ModuleList):
            raise TypeError(f"{name} is no embedding")
        return _Tables(value)

    def __len__(self) -> int:
        return len(self._module)

    def __getitem__(self, position: int) -> "_Tables":
        return _Tables(self._module[position])

    def __iter__(self) -> Iterator["_Tables"]:
        return map(_Tables, self._module)

    def __call__(self, column: _Column) -> _Sum:
        table = self._module
        is_stock = vars(table).get("_stock_class", type(table)) is Embedding
        if not (is_stock and only_runs_forward(table) and _is_plain(table)):
            raise TypeError("this embedding does more than look up")
        return _Sum([(table.weight, column.number)])


def may_sum_embeddings(module: Module) -> bool:
    """Whether it holds only embeddings, and its `forward` can safely be run on stand-ins."""
    parts = [part for part in module.modules() if part is not module and not children_of(part)]
    forward = vars(module).get("_stock_class", type(module)).forward
    return (
        len(parts) > 1
        and all(isinstance(part, Embedding) for part in parts)
        and inspect.isfunction(forward)
        and len(inspect.signature(forward).parameters) == 2
        and not assigns_globals(forward.__code__)
        and all(
            use.scope == "global"
            and use.path in _PURE_NAMES
            and use.path[0] not in forward.__globals__
            for use in references_of(forward.__code__)
        )
    )


def sum_of_embeddings(module: Any, relu: bool, index: Any = None, **others: Any) -> Tensor | None:
    """Finds out on stand-ins whether the module's own `forward` is such a sum, as OGB's are."""
    # Dynamo cannot follow the stand-ins. Each table then takes its own fused form.
    if others or torch.compiler.is_compiling() or not _can_look_up(index) or index.dim() != 2:
        return None
    try:
        stock = vars(module)["_stock_class"]
        weights, columns = zip(*stock.forward(_Tables(module), _Columns(index)).terms, strict=True)
    except Exception:
        return None
    is_whole = columns == tuple(range(index.shape[1]))
    return _summed(list(weights), index if is_whole else index[:, columns], relu)

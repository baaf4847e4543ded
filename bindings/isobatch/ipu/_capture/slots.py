"""Fixed slots for rows whose number depends on the data, as a search or `x[mask]` makes them.

A dimension of slots is known by its size, and a mask tells which slots are used. The empty ones
hold anything. So an operator that is applied row by row needs no change, an index is made harmless
where it is empty, and a sum takes zeros there. Any other operator that would see them is refused.

That is wrong if the model computes with the size, or makes another dimension that happens to have
it. Either shows when it is captured again with other sizes, which `agreement.py` does.
"""

import math
from collections.abc import Callable, Container, Iterator
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from isobatch._compat.dispatch import assert_async
from isobatch._compat.tracing import OpOverload, named_arguments, tree_leaves, tree_map_only
from isobatch._ops.neighbors import neighbor_slots
from isobatch._ops.points import most_samples, samples_of
from isobatch._ops.segments import with_extra_row
from isobatch._ops.slots import placed
from isobatch.ipu._trace import CallSite

aten = torch.ops.aten
Form = Callable[..., Any]

ADVICE = "Use make_static with a fixed-size loader, or mask with torch.where instead of filtering"
_MASKS = (torch.bool, torch.uint8)
_GATHERS = ("aten.index_select", "aten.gather")
_SCATTERS = ("aten.index_add", "aten.scatter", "aten.scatter_add", "aten.scatter_reduce")
_BY_SEGMENT = ("dense_batch", "quantile", "segment_product", "segment_reduce", "sort_pool")
_REDUCTIONS = (
    *(f"aten.{name}" for name in ("addmm", "all", "amax", "amin", "any", "bmm", "mm", "sum")),
    *("isobatch.interpolate_backward", "isobatch.spline_weighting_backward"),
)
# These mix the rows of a dimension that they keep.
_ORDERED = ("aten.cumprod", "aten.cumsum", "aten.flip", "aten.roll", "aten.sort")


class Rows(NamedTuple):
    """One dimension of slots."""

    mask: Tensor
    maker: str
    is_prefix: bool = True
    """Whether the used slots come first, so that each has the number that it has on the CPU."""
    parent: int | None = None
    """The size of the slots that were flattened into these."""


class Searches:
    """A model's searches for the k nearest points, from queries that have no slots."""

    were_met = False
    are_full = False
    """Whether each point must have all k neighbours, so that a search for them needs no slots."""


class Sizing(NamedTuple):
    """How one capture chooses its numbers of slots."""

    skipped: int
    """How many of the smallest sizes it passes over."""
    searches: Searches


class Slots:
    """Gives the recorder other forms of the operators that make slots, or that must skip them."""

    def __init__(self, sizing: Sizing, sizes: set[int], refuse: Callable[[str], NoReturn]) -> None:
        """`sizes` grows to hold every dimension of the model's own tensors."""
        self._sizing, self._sizes, self._refuse = sizing, sizes, refuse
        self._rows: dict[int, Rows] = {}
        self._selections: dict[Any, Tensor] = {}

    def __bool__(self) -> bool:
        return bool(self._rows)

    def __str__(self) -> str:
        return ", ".join(f"{rows.maker} has {size} slots" for size, rows in self._rows.items())

    def masks_of(self, x: Tensor) -> list[tuple[int, Tensor]]:
        """Each of its dimensions that has slots, with their mask."""
        return [(d, self._rows[size].mask) for d, size in enumerate(x.shape) if size in self._rows]

    def form_of(self, op: OpOverload, args: Any, site: CallSite, key_of: Form) -> Form | None:
        """What to run in its place, unwatched. `key_of` tells a tensor's present contents."""
        name = str(op.overloadpacket)
        if name == "isobatch.neighbors":
            return self._neighbors
        if name == "isobatch.farthest_points" and args[5] is None:
            return partial(self._farthest_points, op)
        if name == "aten.nonzero":
            return partial(self._nonzero, key_of)
        if name in ("aten.index", "aten.index_put") and _selects(args):
            return partial(self._subscript, op, key_of)
        if not any(self.masks_of(x) for x in _tensors(args)):
            return None
        if name in ("isobatch.neighbor_slots", "isobatch.farthest_points"):
            return partial(self._among_used, op)
        if name in ("aten.index", "aten.index_put") and not _has_mask(args[1]):
            return partial(self._subscript, op, key_of)
        if name in _GATHERS or name in _SCATTERS:
            return partial(self._gather if name in _GATHERS else self._scatter, op)
        if op.namespace == "isobatch" and name[9:].removesuffix("_backward") in _BY_SEGMENT:
            return partial(self._by_segment, op)
        if name in ("aten.cat", "aten.stack"):
            return self._cat if name == "aten.cat" else op
        if name in ("aten.view", "aten._unsafe_view") and not site.is_backward:
            return partial(self._view, op)
        if name == "isobatch.interpolate":
            return op  # Its neighbours come from a search among the used rows.
        return partial(self._reduce, op) if name in _REDUCTIONS else None

    def check(self, op: OpOverload, args: Any, results: Any) -> None:
        """For an operator without a form: it must keep its operands' slots, and not mix them."""
        name = str(op.overloadpacket)
        if name == "aten.arange":
            self._require_numbered(results.shape[0])
        if name == "aten.slice":  # The first rows of something else are not those of the slots.
            for dim, _ in self.masks_of(results):
                if results.shape[dim] != args[0].shape[dim]:
                    self._refuse_to_show(results.shape[dim])
        for x in () if name.startswith("aten.new_") else _tensors(args):
            for size in {x.shape[d] for d, _ in self.masks_of(x)}:
                if any(y.shape.count(size) < x.shape.count(size) for y in _tensors(results)):
                    self._refuse_to_show(size)

    def check_order(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> None:
        name = str(op.overloadpacket)
        if name in _ORDERED:
            given = named_arguments(op, args, kwargs)
            dims = given.get("dims", [given.get("dim", 0)])
            for d, _ in self.masks_of(args[0]):
                if not dims or d in dims or d - args[0].dim() in dims:
                    self._refuse_to_show(args[0].shape[d])

    def _refuse_to_show(self, size: int) -> NoReturn:
        self._refuse(
            f"would see the empty slots of {self._rows[size].maker}, whose shape depends on the "
            f"data. {ADVICE}"
        )

    def _require_numbered(self, size: int) -> None:
        if size in self._rows and not self._rows[size].is_prefix:
            self._refuse_to_show(size)

    def _new_size(self, least: int) -> int:
        """A prime, so that no product has it. Nor does a sum of it meet a known size."""
        sizes = (
            size
            for size in count(max(least, 2))
            if all(size % d for d in range(2, math.isqrt(size) + 1))
            and self._sizes.isdisjoint([size, *[size + other for other in self._sizes]])
        )
        return next(islice(sizes, self._sizing.skipped, None))

    def _add(self, rows: Rows) -> None:
        size = rows.mask.shape[0]
        if size in self._rows:  # Edges and their weights are joined alike, one after the other.
            problem = f"two kinds of rows that depend on the data have {size} slots"
            assert_async((rows.mask == self._rows[size].mask).all(), problem)
        self._rows.setdefault(size, rows)
        self._sizes.add(size)

    def _filled(self, x: Tensor, value: Any) -> Tensor:
        for dim, mask in self.masks_of(x):
            x = torch.where(mask.view(-1, *[1] * (x.dim() - 1 - dim)), x, value)
        return x

    def _parked(self, index: Tensor, row: int) -> Tensor:
        """An index that was expanded stays so, for the lowering to see."""
        dims = zip(index.shape, index.stride(), strict=True)
        kept = [slice(None if stride or size in self._rows else 1) for size, stride in dims]
        return self._filled(index[tuple(kept)], row).expand(index.shape)

    def _rows_of(self, table: Tensor, dim: int, index: Tensor, row: int) -> Tensor:
        """An index into a dimension, which may have slots itself, with `row` where it is empty."""
        size = table.shape[dim] if table.dim() > 0 else 1
        self._require_numbered(size)
        if size in self._rows:
            is_used = (index >= 0) & (index < self._rows[size].mask.sum())
            problem = f"an index is negative, or beyond the rows of {self._rows[size].maker}"
            assert_async(self._filled(is_used, True).all(), problem)
        return self._parked(index, row)

    def _gather(self, op: OpOverload, x: Tensor, dim: int, index: Tensor, **kwargs: Any) -> Any:
        return op(x, dim, self._rows_of(x, dim, index, 0), **kwargs)

    def _scatter(
        self, op: OpOverload, x: Tensor, dim: int, index: Tensor, *rest: Any, **kwargs: Any
    ) -> Any:
        rows = self._rows_of(x, dim, index, x.shape[dim])
        return _through_extra_row(x, dim, lambda longer: op(longer, dim, rows, *rest, **kwargs))

    def _subscript(self, op: OpOverload, key_of: Form, x: Tensor, given: Any, *rest: Any) -> Any:
        indices: list[Tensor | None] = []
        for index in given:
            if index is not None and index.dtype in _MASKS:
                indices += self._selection(key_of, index).unbind(1)
            else:
                indices.append(None if index is None else self._rows_of(x, len(indices), index, 0))
        used = [(d, i) for d, i in enumerate(indices) if i is not None and self.masks_of(i)]
        if not (rest and used):
            return op(x, indices, *rest)
        (dim, index), *_ = used
        size = x.shape[dim]
        indices[dim] = self._parked(torch.where(index < 0, index + size, index), size)
        return _through_extra_row(x, dim, lambda longer: op(longer, indices, *rest))

    def _by_segment(self, op: OpOverload, *args: Any) -> Any:
        given = named_arguments(op, args, {})
        if given["index"] is None:
            self._require_numbered(given["x"].shape[0])
            return op(*args)
        size = given["size"]
        self._require_numbered(size)
        given |= {"index": self._filled(given["index"], size), "size": size + 1}
        if "grad" in given:
            return op(*(given | {"grad": with_extra_row(given["grad"], 0)}).values())
        return tree_map_only(Tensor, lambda x: x[:size].clone(), op(*given.values()))

    def _reduce(self, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        def neutral(x: Tensor) -> Tensor:
            name = op.overloadpacket.__name__
            if x.dtype == torch.bool or name not in ("amax", "amin"):
                return self._filled(x, x.new_full((), name in ("all", "amin")))
            most = math.inf if x.is_floating_point() else min(torch.iinfo(x.dtype).max, 2**31 - 1)
            return self._filled(x, x.new_full((), most if name == "amin" else -most))

        return op(*tree_map_only(Tensor, neutral, args), **kwargs)

    def _cat(self, parts: list[Tensor], dim: int = 0) -> Any:
        sizes = [x.shape[dim] for x in parts if x.shape != (0,)]
        found = [self._rows[size] for size in sizes if size in self._rows]
        result = aten.cat(parts, dim)
        if found and len(sizes) > 1:
            masks = [
                self._rows[n].mask if n in self._rows else torch.ones(n, dtype=torch.bool)
                for n in sizes
            ]
            is_prefix = found[0].is_prefix and self._rows.keys().isdisjoint(sizes[:-1])
            self._add(Rows(torch.cat(masks), found[0].maker, is_prefix))
        return result

    def _view(self, op: OpOverload, x: Tensor, shape: list[int]) -> Any:
        """Follows slots that are flattened with later dimensions, as `Linear` does, and back."""
        result, ((dim, mask), *others) = op(x, shape), self.masks_of(x)
        size, rows = x.shape[dim], self._rows[x.shape[dim]]
        if _places(x, self._rows) <= _places(result, self._rows):
            return result
        if others or result.dim() <= dim or result.shape[:dim] != x.shape[:dim]:
            self._refuse_to_show(size)
        if result.shape[dim] % size == 0:
            mask = mask[:, None].expand(-1, result.shape[dim] // size).flatten()
            self._add(rows._replace(mask=mask, parent=size))
        elif rows.parent != result.shape[dim]:
            self._refuse_to_show(size)
        return result

    def _among_used(self, op: OpOverload, *args: Any) -> Any:
        """A search or a sampling of points that are in slots themselves."""
        given = named_arguments(op, args, {})
        is_search = "y" in given
        for points in ("x", "y") if is_search else ("x",):
            size, suffix = given[points].shape[0], f"_{points}" if is_search else ""
            if size in self._rows:
                self._require_numbered(size)
                used, batch, mask = (
                    self._rows[size].mask,
                    *[given[name + suffix] for name in ("batch", "mask")],
                )
                given[f"mask{suffix}"] = used if mask is None else used & mask
                if batch is not None:
                    given[f"batch{suffix}"] = self._filled(batch, self._filled(batch, 0).amax())
        return op(*given.values())

    def _neighbors(self, x: Tensor, y: Tensor, *rest: Any) -> Any:
        edge_index, used = self._among_used(neighbor_slots.native, x, y, *rest)
        is_nearest = rest[5] is None
        searches, may_be_full = self._sizing.searches, is_nearest and not self.masks_of(y)
        searches.were_met |= may_be_full
        if may_be_full and searches.are_full:
            assert_async(used.all(), f"a point has too few neighbours for this model. {ADVICE}")
            self._sizes.add(used.shape[0])
            return edge_index
        rows, used = _compacted(used, self._new_size(used.shape[0]))
        self._add(Rows(used, "a nearest-neighbour search" if is_nearest else "a radius search"))
        return edge_index.index_select(1, rows)

    def _farthest_points(self, op: OpOverload, x: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
        batch, mask, start, ratio, _, most = rest
        if batch is None and mask is None and not self.masks_of(x):
            exact = samples_of(x.shape[0], ratio)
            index, used = op(x, None, None, start, ratio, exact, most)
            assert_async(used.all(), "fps: a point is not finite")
            return index, used
        size = self._new_size(most_samples(x.shape[0], ratio, start.shape[0]))
        index, used = self._among_used(op, x, batch, mask, start, ratio, size, most)
        self._add(Rows(used, "fps"))
        return index, used

    def _nonzero(self, key_of: Form, x: Tensor) -> Tensor:
        for size in x.shape:
            self._require_numbered(size)
        return self._selection(key_of, x).clone()

    def _selection(self, key_of: Form, x: Tensor) -> Tensor:
        """One mask gives one dimension, wherever it is used, and in the backward pass too."""
        key = key_of(x)
        if key not in self._selections:
            is_kept = self._filled(x != 0, False).flatten()
            flat, used = _compacted(is_kept, self._new_size(x.numel()))
            columns = [flat // math.prod(x.shape[d + 1 :]) % n for d, n in enumerate(x.shape)]
            self._selections[key] = torch.stack(columns, 1)
            self._add(Rows(used, "a mask"))
        return self._selections[key]


def _tensors(values: Any) -> Iterator[Tensor]:
    return (x for x in tree_leaves(values) if isinstance(x, Tensor))


def _through_extra_row(x: Tensor, dim: int, write: Callable[[Tensor], Tensor]) -> Tensor:
    """Lets `write` send the empty slots to an extra row of `x`, which is then dropped."""
    result = write(torch.cat([x, x.narrow(dim, 0, 1)], dim))
    return result.narrow(dim, 0, x.shape[dim]).clone(memory_format=torch.contiguous_format)


def _places(x: Tensor, sizes: Container[int]) -> set[tuple[int, int]]:
    """For each dimension of such a size: the elements of the dimensions before it, and the size."""
    return {(math.prod(x.shape[:d]), size) for d, size in enumerate(x.shape) if size in sizes}


def _has_mask(indices: list[Tensor | None]) -> bool:
    return any(index is not None and index.dtype in _MASKS for index in indices)


def _selects(args: Any) -> bool:
    """Whether a subscript has a mask, other than in `x[mask] = number`."""
    is_fill = len(args) > 2 and args[2].numel() == 1 and all(i is None for i in args[1][:-1])
    return _has_mask(args[1]) and not is_fill


def _compacted(is_kept: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The numbers of the kept rows, and then zeros, with the mask of the former."""
    slots = torch.where(is_kept, is_kept.cumsum(0) - 1, size)
    rows = placed(torch.arange(is_kept.shape[0]), slots, size, 0)
    return rows, torch.arange(size) < is_kept.sum()

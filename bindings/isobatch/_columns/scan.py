"""The one pass over a dataset, for its sizes, for a snapshot or to write a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from typing import Any, Protocol, TypeVar

from isobatch._base.warnings import progress

_PART_BYTES = 16 << 20
_FIRST_ITEMS, _MOST_ITEMS = 16, 1024
_BATCHED_READ = 128


class _Columns(Protocol):
    """A block or a chunk."""

    @property
    def size(self) -> int: ...

    @property
    def num_bytes(self) -> int: ...


_Part = TypeVar("_Part", bound=_Columns)


def is_indexed(dataset: Any) -> bool:
    """Whether it is read as `dataset[i]`, and not by iterating."""
    # Every IterableDataset inherits a `__getitem__` that only raises.
    is_stream = any(base.__name__ == "IterableDataset" for base in type(dataset).__mro__)
    return (
        not is_stream
        and isinstance(dataset, Sized)
        and hasattr(dataset, "__getitem__")
        and (not isinstance(dataset, Mapping) or 0 in dataset)
    )


def items_of(
    dataset: Any,
    limit: int | None = None,
    get_items: Callable[[Any, Sequence[int]], list[Any]] | None = None,
) -> Iterator[Any]:
    """The first `limit` items. `get_items` reads several at once."""
    if not is_indexed(dataset):
        return islice(dataset.values() if isinstance(dataset, Mapping) else dataset, limit)
    indices = range(len(dataset))[:limit]
    if get_items is None:
        return (dataset[index] for index in indices)
    groups = (list(indices[first:][:_BATCHED_READ]) for first in indices[::_BATCHED_READ])
    return (item for group in groups for item in get_items(dataset, group))


def fitting(part: _Columns, most: int) -> int:
    """How many graphs like these take a few megabytes."""
    return max(1, min(most, _PART_BYTES * part.size // max(part.num_bytes, 1)))


def read_in_parts(
    items: Iterator[Any], read: Callable[[list[Any], range], _Part]
) -> Iterator[_Part]:
    """`read` turns some items and their numbers into columns."""
    first, count = 0, _FIRST_ITEMS
    while some := list(islice(items, count)):
        part = read(some, range(first, first + len(some)))
        yield part
        first, count = first + len(some), fitting(part, min(8 * count, _MOST_ITEMS))


def with_progress(
    parts: Iterator[_Part], dataset: Any, label: str, show: bool | None, limit: int | None = None
) -> Iterator[_Part]:
    try:
        total: int | None = len(range(len(dataset))[:limit])
    except TypeError:
        total = limit
    with progress(total, label, show) as bar:
        for part in parts:
            yield part
            bar.update(part.size)

"""Tells the norms and functions inside a message-passing layer which edges it works on."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from isobatch._masks.padding import Level, Padding, current


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    found: list[Tensor] = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, (tuple, list)):
            found += _tensors(value)
    return found


def given_edges(padding: Padding, arguments: Iterable[Any]) -> Level | None:
    """The level of the one `edge_index` among a layer's arguments."""
    levels = [padding.level_of_edges(x) for x in _tensors(arguments)]
    found = [level for level in levels if level is not None]
    return found[0] if len(found) == 1 else None


def _is_returned(level: Level, outputs: list[Tensor]) -> bool:
    rows = level.mask.shape
    return len([x for x in outputs if x is level.edge_index or x.shape[:1] == rows]) > 0


class TracksEdges:
    """Edges that the layer makes, as by adding loops, are forgotten unless it returns them."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        padding = current()
        if padding is None:
            return super().__call__(*args, **kwargs)  # type: ignore[misc]
        outer, count = padding.layer_edges, len(padding.levels)
        padding.layer_edges = given_edges(padding, [*args, *kwargs.values()])
        out = super().__call__(*args, **kwargs)  # type: ignore[misc]
        outputs = _tensors([out])
        kept = [x for x in padding.levels[count:] if x.ends is None or _is_returned(x, outputs)]
        padding.layer_edges, padding.levels = outer, [*padding.levels[:count], *kept]
        return out

    def propagate(self, edge_index: Any, *args: Any, **kwargs: Any) -> Any:
        padding = current()
        level = None if padding is None else padding.level_of_edges(edge_index)
        if padding is None or level is None:
            return super().propagate(edge_index, *args, **kwargs)  # type: ignore[misc]
        outer, padding.layer_edges = padding.layer_edges, level
        out = super().propagate(edge_index, *args, **kwargs)  # type: ignore[misc]
        padding.layer_edges = outer
        return out

"""The nodes of the largest graph, which a fixed-size batch carries for layers that need it."""

from typing import Any

from isobatch._collation.marks import NUM_REAL, TOO_WIDE, WIDTHS
from isobatch._columns.block import StoreKey, noun_of
from isobatch._compat.stores import stores_of
from isobatch._native import OverSizeError


def max_graph_nodes(batch: Any) -> dict[StoreKey, int]:
    """A batch's width, by node type. Where it is missing, only the node budget is safe.

    A graph that is wider than its budget says is an error here, and not in the loader, because it
    harms no model without a dense batch.
    """
    marks = vars(stores_of(batch)[None])
    if TOO_WIDE in marks:
        raise OverSizeError(marks[TOO_WIDE])
    return dict(marks.get(WIDTHS, ()))


def mark_if_wider(batch: Any) -> Any:
    """Keeps the mark true of a batch that may hold a wider graph than its budget says."""
    stores = stores_of(batch)
    marks = vars(stores[None])
    widths = dict(marks[WIDTHS])
    for key, width in widths.items():
        widest = max(stores[key]["ptr"].diff()[: marks[NUM_REAL]].tolist(), default=0)
        if widest > width:
            widths[key] = widest
            marks[TOO_WIDE] = (
                f"a graph has {widest} {noun_of(key, 'nodes')}, but the budget's max_graph_nodes "
                f"is {width}, and a layer needs a dense batch of that width. Raise it, or plan "
                "the budget on all splits"
            )
    marks[WIDTHS] = tuple(widths.items())
    return batch

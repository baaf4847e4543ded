"""Decides what the padding of each field holds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from isobatch._base import checks
from isobatch._base.checks import Fill
from isobatch._base.options import FixedSizeOptions
from isobatch._base.warnings import WarnOnce
from isobatch._columns.block import FieldSpec, ValueType
from isobatch._native import DimensionKind
from isobatch._schema.layout import Layout, example


def spread(fill: Any, label: str, value_type: ValueType, rows: int = 1) -> NDArray[Any]:
    """A fill for one row, or for all `rows` of one graph, as an array of those rows."""
    _, before, after = value_type
    values, shape = np.array(fill), (*before, rows, *after)
    if len(after) < values.ndim < len(shape):
        values = np.expand_dims(values, -1 - len(after))
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        whole = f", or {list(shape)} for a whole graph" if rows > 1 else ""
        raise ValueError(
            f"the fill of '{label}' has the shape {list(np.shape(fill))}. Give it the shape of a "
            f"row, {[*before, *after]}{whole}"
        ) from None


def flattened(fill: Fill, label: str, value_type: ValueType, rows: int = 1) -> Fill:
    """As native code takes it: a number, or the elements of those rows in order."""
    if not isinstance(fill, tuple):
        return fill
    return tuple(spread(fill, label, value_type, rows).ravel().tolist())


def pad_value_of(options: FixedSizeOptions, kind: DimensionKind) -> float:
    """What pads a field without a fill of its own."""
    by_kind = {
        DimensionKind.Nodes: options.node_pad_value,
        DimensionKind.Edges: options.edge_pad_value,
        DimensionKind.Graphs: options.graph_pad_value,
    }
    return by_kind.get(kind, 0)


def fill_of(
    layout: Layout, index: int, spec: FieldSpec, options: FixedSizeOptions, warnings: WarnOnce
) -> Fill | None:
    """The field's own fill, else its entry of `pad_graph_defaults`; None for its level's."""
    placement = layout.placements[index]
    level = layout.dimensions[placement.level]
    fill = layout.override(spec).fill
    if fill is not None:
        return flattened(fill, spec.label, spec.type, level.rows_per_graph)
    if spec.name not in options.pad_graph_defaults:
        return None
    try:
        if level.kind != DimensionKind.Graphs:
            remedy = example(spec, fill=0)
            raise ValueError(f"it is not a field of whole graphs. Pad it as in {remedy}")
        default = checks.fill(f"the fill of '{spec.label}'", options.pad_graph_defaults[spec.name])
        return flattened(default, spec.label, spec.type, level.rows_per_graph)
    except (TypeError, ValueError) as error:
        text = f"pad_graph_defaults[{spec.name!r}] is not used: {error}"
        warnings.warn(f"pad_graph_defaults {spec.name}", text)
        return None

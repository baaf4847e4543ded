"""Padding with a geometry: the fills that give padding edges a length, and padding graphs a cell.

Spare nodes lie in turn at the origin and at that length along the first axis, and the native
collator joins one of each by every padding edge.
"""

import math
from typing import Any

import numpy as np

from isobatch._base import checks
from isobatch._base.checks import Fill
from isobatch._columns.block import FieldSpec
from isobatch._columns.rules import names_shifts
from isobatch._native import DimensionKind
from isobatch._schema.layout import Layout

POSITIONS = ("pos", "positions")
_CELLS = ("box", "cell", "lattice")


def checked_length(value: Any) -> float | None:
    if value is None:
        return None
    length = checks.pad_value("padding_edge_length", value)
    if isinstance(value, bool) or not 0 < length < math.inf:
        raise ValueError(f"padding_edge_length must be a number above 0, not {value!r}")
    return float(length)


def _is_position(layout: Layout, index: int, spec: FieldSpec) -> bool:
    dtype, before, after = spec.type
    is_matrix = "float" in dtype and not before and len(after) == 1 and after[0] > 0
    return spec.name in POSITIONS and is_matrix and layout.level_of(index) == layout.nodes.get(None)


def check_positions(layout: Layout) -> None:
    if layout.structure.is_hetero:
        raise ValueError("padding_edge_length needs homogeneous graphs")
    found = [spec for index, spec in layout.tensor_fields() if _is_position(layout, index, spec)]
    if layout.node_types and not found:
        raise ValueError(
            "padding_edge_length places the padding nodes, so the graphs need 'pos' or "
            "'positions', as floats of the shape [nodes, dimensions]"
        )
    for spec in found:
        if layout.override(spec).fill is not None:
            raise ValueError(
                f"padding_edge_length decides the fill of '{spec.label}': give it none"
            )


def geometric_fill(layout: Layout, index: int, spec: FieldSpec, length: float) -> Fill | None:
    """None for a field that has no part in the geometry."""
    level = layout.dimensions[layout.level_of(index)]
    _, before, after = spec.type
    if _is_position(layout, index, spec):
        return (*[0.0] * after[0], length, *[0.0] * (after[0] - 1))
    if level.kind == DimensionKind.Graphs and spec.name in _CELLS:
        side = math.isqrt(values := level.rows_per_graph * math.prod(before + after))
        edge = math.ceil(2 * length)
        return tuple((edge * np.eye(side)).ravel().tolist()) if side * side == values else edge
    is_plain = not layout.placements[index].offset_by
    return 0 if level.kind == DimensionKind.Edges and names_shifts(spec.name) and is_plain else None

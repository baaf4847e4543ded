"""The sizes behind the DATA argument."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from isobatch import _native
from isobatch._base.options import FixedSizeOptions
from isobatch._cli.readers import check_cutoff, graphs_of, kind_of
from isobatch._cli.sizes_csv import read_sizes_csv
from isobatch._cli.tu_folder import read_tu_sizes
from isobatch._columns import conform
from isobatch._native import DimensionKind
from isobatch._schema.levels import padded_layout
from isobatch._schema.planner import Demand, demands_of, planned_options
from isobatch._tables.reader import absolute
from isobatch._tables.table import blocks_of

_INDEX = 8
OVERHEAD = {DimensionKind.Nodes: _INDEX + 1, DimensionKind.Edges: 2 * _INDEX + 1}
"""Besides its features, a node has an entry in `batch`, and an edge two in `edge_index`. Each has
one in a mask."""


@dataclass(frozen=True)
class SizedData:
    """All that planning needs to know of the data."""

    name: str
    sizes: NDArray[np.int64]
    """The nodes and edges of each graph, of all types together."""
    demands: list[Demand]
    graph_bytes: int
    batch_bytes: int
    options: Callable[[_native.Options], FixedSizeOptions]
    lines: NDArray[np.int64] | None = None
    """Where each graph is, in a CSV file."""
    edge_length: float | None = None
    """That of padding edges, for atoms."""


def _homogeneous(
    name: str,
    sizes: NDArray[np.int64],
    feature_bytes: Sequence[int],
    lines: NDArray[np.int64] | None = None,
) -> SizedData:
    """`feature_bytes` are those of a node, an edge and a graph."""
    demands = [
        Demand(
            kind.name,
            kind,
            _native.Offsets.from_sizes(np.ascontiguousarray(column)),
            int(kind == DimensionKind.Nodes),
            features + overhead,
        )
        for (kind, overhead), column, features in zip(
            OVERHEAD.items(), sizes.T, feature_bytes[:2], strict=True
        )
    ]

    def options(planned: _native.Options) -> FixedSizeOptions:
        slots = planned.slots["Nodes"], planned.slots["Edges"], planned.num_graphs
        return FixedSizeOptions(*slots, max_graph_nodes=demands[0].sizes.largest)

    return SizedData(name, sizes, demands, feature_bytes[2] + _INDEX + 1, _INDEX, options, lines)


def _read_graphs(data: str, name: str, exclude: list[str], cutoff: float | None) -> SizedData:
    with graphs_of(data, exclude, cutoff=cutoff) as graphs:
        blocks = blocks_of(graphs, frozenset(exclude), "Reading sizes", None, cut=False)
        parts = [block.sizes_only() for block in blocks]
    if not parts:
        raise ValueError(f"{data}: there are no graphs")
    block = conform.join(parts, sizes_only=True)
    # Models of atoms need padding with a geometry, and so a second spare node.
    length = None if cutoff is None else 2 * cutoff
    layouts = [padded_layout(block, {}, length, sizes_only=True)]
    demands, graph_bytes, batch_bytes = demands_of(layouts, [block])
    if not demands:
        raise ValueError(f"{data}: these graphs have no nodes or edges to plan a budget for")
    sizes = np.zeros((block.size, 2), dtype=np.int64)
    for demand in demands:
        if demand.kind in OVERHEAD:
            sizes[:, int(demand.kind == DimensionKind.Edges)] += demand.sizes.sizes()
    options = partial(planned_options, layouts, [block])
    return SizedData(name, sizes, demands, graph_bytes, batch_bytes, options, edge_length=length)


def read_source(data: str, exclude: list[str], cutoff: float | None = None) -> SizedData:
    kind, path = kind_of(data), Path(data)
    if kind != "atoms":
        check_cutoff(data, cutoff)
    if kind == "csv":
        if exclude:
            raise ValueError(f"{data}: a CSV file has no keys to --exclude; omit it")
        sizes, lines = read_sizes_csv(path)
        return _homogeneous(path.name, sizes, (0, 0, 0), lines)
    if kind == "tu" and not exclude:  # Its one-hot labels may not fit in memory.
        return _homogeneous(*read_tu_sizes(path))
    name = "Generated molecules" if kind == "demo" else absolute(path).name
    return _read_graphs(data, name, exclude, cutoff)

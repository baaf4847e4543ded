"""The sizes behind the DATA argument."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from isobatch import _native
from isobatch._cli.sizes_csv import read_sizes_csv
from isobatch._cli.tu_folder import read_tu_folder
from isobatch._collation.levels import padded_layout
from isobatch._collation.planning import Demand, demands_of, planned_options
from isobatch._molecules import generate_molecules
from isobatch._native import DimensionKind
from isobatch._options import FixedSizeOptions
from isobatch._storage.format import MANIFEST
from isobatch._storage.reader import absolute, open_stored

DEMO_GRAPHS = 8192
_INDEX = 8
OVERHEAD = {DimensionKind.Nodes: _INDEX + 1, DimensionKind.Edges: 2 * _INDEX + 1}
"""Besides its features, a node has an entry in `batch`, and an edge two in `edge_index`. Each has
one in a mask."""


@dataclass(frozen=True)
class Source:
    name: str
    sizes: NDArray[np.int64]
    """The nodes and edges of each graph, of all types together."""
    demands: list[Demand]
    graph_bytes: int
    batch_bytes: int
    options: Callable[[_native.Options], FixedSizeOptions]
    lines: NDArray[np.int64] | None = None
    """Where each graph is, in a CSV file."""


def _homogeneous(
    name: str,
    sizes: NDArray[np.int64],
    feature_bytes: tuple[int, int, int],
    lines: NDArray[np.int64] | None = None,
) -> Source:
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
        return FixedSizeOptions(planned.slots["Nodes"], planned.slots["Edges"], planned.num_graphs)

    return Source(name, sizes, demands, feature_bytes[2] + _INDEX + 1, _INDEX, options, lines)


def _read_table(folder: Path) -> Source:
    block = open_stored(folder).block
    layouts = [padded_layout(block, {}, sizes_only=True)]
    demands, graph_bytes, batch_bytes = demands_of(layouts, [block])
    if not demands:
        raise ValueError(f"{folder}: these graphs have no nodes or edges to plan a budget for")
    sizes = np.zeros((block.size, 2), dtype=np.int64)
    for demand in demands:
        if demand.kind in OVERHEAD:
            sizes[:, int(demand.kind == DimensionKind.Edges)] += demand.sizes.sizes()
    options = partial(planned_options, layouts)
    return Source(folder.name, sizes, demands, graph_bytes, batch_bytes, options)


def read_source(data: str) -> Source:
    if data == "demo":
        arrays, bounds = generate_molecules(DEMO_GRAPHS, seed=0)
        sizes = np.stack([np.diff(bounds["x"]), np.diff(bounds["edge_index"])], axis=1)
        node, edge, graph = (arrays[key][0].nbytes for key in ("x", "edge_attr", "y"))
        return _homogeneous("Generated molecules", sizes, (node, edge, graph))
    path = Path(data)
    if (path / MANIFEST).exists():
        return _read_table(absolute(path))
    if path.is_dir():
        tu = read_tu_folder(path)
        return _homogeneous(tu.name, tu.sizes, (tu.node_bytes, tu.edge_bytes, tu.graph_bytes))
    if not path.exists():
        raise ValueError(
            f"{path}: no such file or folder. DATA is a table, a TU folder, a CSV file or 'demo'"
        )
    sizes, lines = read_sizes_csv(path)
    return _homogeneous(path.name, sizes, (0, 0, 0), lines)

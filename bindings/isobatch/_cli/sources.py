"""The sizes behind the DATA argument."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from isobatch._cli.sizes_csv import read_sizes_csv
from isobatch._cli.tu_folder import read_tu_folder
from isobatch._molecules import generate_molecules

_DEMO_GRAPHS = 8192


@dataclass(frozen=True)
class Source:
    name: str
    sizes: NDArray[np.int64]
    """The nodes and edges of each graph."""
    node_bytes: int = 0
    edge_bytes: int = 0
    graph_bytes: int = 0
    lines: NDArray[np.int64] | None = None
    """Where each graph is, in a CSV file."""


def read_source(data: str) -> Source:
    if data == "demo":
        arrays, bounds = generate_molecules(_DEMO_GRAPHS, seed=0)
        sizes = np.stack([np.diff(bounds["x"]), np.diff(bounds["edge_index"])], axis=1)
        node, edge, graph = (arrays[key][0].nbytes for key in ("x", "edge_attr", "y"))
        return Source("Generated molecules", sizes, node, edge, graph)
    path = Path(data)
    if path.is_dir():
        tu = read_tu_folder(path)
        return Source(tu.name, tu.sizes, tu.node_bytes, tu.edge_bytes, tu.graph_bytes)
    if not path.exists():
        raise ValueError(
            f"{path}: no such file or folder. DATA is a TU folder, a CSV file or 'demo'"
        )
    sizes, lines = read_sizes_csv(path)
    return Source(path.name, sizes, lines=lines)

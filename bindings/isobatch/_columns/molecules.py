"""The arrays behind `GeneratedMolecules`. Nothing here needs PyTorch."""

from collections.abc import Iterator
from typing import Any

import numpy as np


def _bounds(sizes: Any) -> Any:
    return np.concatenate([[0], np.cumsum(sizes)])


def generate_molecules(count: int, seed: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """By key: all graphs' values end to end, and where each graph begins."""
    rng = np.random.default_rng(seed)
    nodes = np.clip(rng.lognormal(3.15, 0.42, count).round(), 2, 222).astype(np.int64)
    node_bounds = _bounds(nodes)
    graph = np.repeat(np.arange(count), nodes)
    local = np.arange(len(graph)) - node_bounds[graph]

    # Every atom but the first bonds to one just before it, and some close a ring as well.
    step = np.minimum(rng.integers(1, 4, len(graph)), local)
    children = np.flatnonzero(local > 0)
    closers = np.flatnonzero((local >= 5) & (rng.random(len(graph)) < 0.145))
    source = np.concatenate([children, closers])
    target = np.concatenate([children - step[children], closers - 5])
    order = np.argsort(source, kind="stable")
    source, target = source[order], target[order]

    atoms = rng.integers(0, 8, len(graph))
    copies = rng.random(len(graph)) < rng.choice([0.0, 0.45], count)[graph]
    for position in range(1, int(nodes.max())):
        chosen = node_bounds[:-1][nodes > position] + position
        chosen = chosen[copies[chosen]]
        atoms[chosen] = atoms[chosen - step[chosen]]
    bonds = np.bincount(graph[source], minlength=count)
    alike = np.bincount(graph[source], atoms[source] == atoms[target], minlength=count)

    pairs = np.stack([local[source], local[target]])
    tensors = {
        "x": np.column_stack([atoms, rng.integers(0, 4, (len(graph), 8))]),
        "edge_index": np.stack([pairs, pairs[::-1]], axis=2).reshape(2, -1),
        "edge_attr": np.repeat(rng.integers(0, 3, (len(source), 3)), 2, axis=0),
        "y": (alike > 0.3 * bonds).astype(np.float32)[:, None],
    }
    edge_bounds = _bounds(2 * bonds)
    slices = {"x": node_bounds, "edge_index": edge_bounds, "edge_attr": edge_bounds}
    return tensors, {**slices, "y": np.arange(count + 1)}


def molecule_dicts(count: int, seed: int) -> Iterator[dict[str, Any]]:
    """The same graphs, one at a time."""
    arrays, bounds = generate_molecules(count, seed)
    for graph in range(count):
        rows = {key: slice(*starts[graph : graph + 2]) for key, starts in bounds.items()}
        yield {
            key: array[:, rows[key]] if key == "edge_index" else array[rows[key]]
            for key, array in arrays.items()
        }

"""Reads graphs from an .npz file that holds their sizes, and each field end to end."""

import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isobatch._columns.rules import E_KEYS, N_KEYS

_COUNTS = {"node": "num_nodes", "edge": "num_edges"}
_UNREADABLE = (ValueError, EOFError, RuntimeError, MemoryError, SyntaxError, TokenError)


def _load(path: Path, exclude: Collection[str]) -> tuple[dict[str, NDArray[Any]], set[str]]:
    """The arrays, and the keys of those that were not read."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            unread = set(archive).intersection(exclude).difference(_COUNTS.values())
            return {key: np.asarray(archive[key]) for key in archive if key not in unread}, unread
    except (*_UNREADABLE, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path}: this is not a whole .npz file of plain arrays: {error}"
        ) from None


def _bounds(path: Path, arrays: dict[str, NDArray[Any]]) -> dict[str, NDArray[np.int64]]:
    """Where each graph begins, by level. It takes the counts out of `arrays`."""
    if "num_nodes" not in arrays:
        raise ValueError(f"{path}: it has no array 'num_nodes', with each graph's number of nodes")
    count = arrays["num_nodes"].size
    bounds = {"graph": np.arange(count + 1)}
    for level, key in _COUNTS.items():
        sizes = arrays.pop(key, None)
        if sizes is None:
            continue
        if sizes.shape != (count,) or sizes.dtype.kind not in "iu" or (sizes < 0).any():
            raise ValueError(f"{path}: '{key}' must hold a count for each of the {count:,} graphs")
        bounds[level] = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])
    return bounds


def _level(path: Path, key: str, rows: int, bounds: dict[str, NDArray[np.int64]]) -> str:
    fitting = [level for level, starts in bounds.items() if starts[-1] == rows]
    known = {"node": N_KEYS, "edge": E_KEYS, "graph": {"y"}}
    named = [level for level in fitting if level in key or key in known[level]]
    if len(named) == 1 or len(fitting) == 1:
        return (named or fitting)[0]
    totals = ", ".join(f"{starts[-1]:,} {level}s" for level, starts in bounds.items())
    remedy = "put 'node', 'edge' or 'graph' in its name" if fitting else "mend it, or --exclude it"
    if not fitting and "edge" in key and "edge" not in bounds:
        remedy = "add the array 'num_edges', with each graph's number of edges"
    raise ValueError(f"{path}: '{key}' has {rows:,} rows, and there are {totals}; {remedy}")


def _check_indices(
    path: Path, key: str, indices: NDArray[Any], starts: NDArray[Any], nodes: NDArray[Any]
) -> None:
    wrong = np.argwhere((indices < 0) | (indices >= np.repeat(nodes, np.diff(starts))))
    if len(wrong):
        graph = np.searchsorted(starts, wrong[0, -1], side="right") - 1
        raise ValueError(
            f"{path}: '{key}' holds {indices[tuple(wrong[0])]} in graph {graph}, which has "
            f"{nodes[graph]} nodes. Each graph numbers its own nodes from 0"
        )


def read_npz_graphs(path: Path, exclude: Collection[str]) -> Iterator[dict[str, Any]]:
    arrays, unread = _load(path, exclude)
    bounds = _bounds(path, arrays)
    columns, has_x = [], False
    for key, array in arrays.items():
        axis = -1 if "index" in key or key == "face" else 0
        if array.ndim == 0:
            raise ValueError(
                f"{path}: '{key}' is one value; repeat it for each graph, or --exclude it"
            )
        if key == "edge_index" and array.shape[:-1] != (2,):
            shape = list(array.shape)
            raise ValueError(f"{path}: '{key}' has the shape {shape}; give it the shape [2, edges]")
        level = _level(path, key, array.shape[axis], bounds)
        if array.dtype.kind in "US" and (level != "graph" or array.ndim != 1):
            raise ValueError(f"{path}: '{key}' is text, so it must have one entry for each graph")
        if axis == -1 and array.dtype.kind in "iu":
            array = array.astype(np.int64)  # What fits one graph's ids may not fit a batch's.
        if key in ("edge_index", "face") and array.dtype.kind == "i":
            _check_indices(path, key, array, bounds[level], np.diff(bounds["node"]))
        has_x |= key == "x" and level == "node"
        columns.append((key, array, axis, bounds[level].tolist()))
    for graph, nodes in enumerate(np.diff(bounds["node"]).tolist()):
        item: dict[str, Any] = {} if has_x else {"num_nodes": nodes}
        item |= dict.fromkeys(unread, "")  # So that they are not warned of as unknown keys.
        for key, array, axis, starts in columns:
            rows = slice(starts[graph], starts[graph + 1])
            is_text = array.dtype.kind in "US"
            item[key] = array[graph].item() if is_text else array[(..., rows) if axis else rows]
        yield item

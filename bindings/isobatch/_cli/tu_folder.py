"""Reads a TU dataset, or only its sizes, as PyG's `TUDataset` would load it."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isobatch._base.warnings import warn
from isobatch._cli.text_files import error_at, parse_integer, read_text, shown

_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_FLOAT_BYTES = 4
_LABEL_BYTES = 8
_MAX_ONE_HOT = 2**30
_MAX_SKIPPED = 100_000
"""A graph number this far above the count of nodes is taken for a slip."""


class _File:
    """Reads the rows of one text file, which are its lines that are not blank."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = read_text(path).split("\n")
        self._numbers = [number for number, line in enumerate(lines, 1) if line.strip(" \t,;")]
        self._raw = [lines[number - 1] for number in self._numbers]

    def __len__(self) -> int:
        return len(self._raw)

    def error(self, row: int, text: str) -> ValueError:
        after_last = self._numbers[-1] + 1 if self._numbers else 1
        return error_at(self.path, self._numbers[row] if row < len(self) else after_last, text)

    def cells(self, row: int) -> list[str]:
        return _SEPARATOR.split(self._raw[row].strip().rstrip(",;").strip().replace('"', ""))

    def integers(self, what: str, width: int | None, least: int | None) -> NDArray[np.int64]:
        width = width or (len(self.cells(0)) if self._raw else 1)
        try:
            if self._raw:
                with warnings.catch_warnings():
                    # NumPy 1 cuts a fraction off, and only warns.
                    warnings.simplefilter("error", DeprecationWarning)
                    values = np.loadtxt(self._raw, np.int32, delimiter=",", comments=None, ndmin=2)
                if values.shape[1] == width and (least is None or values.min() >= least):
                    return values.astype(np.int64)
        except (ValueError, OverflowError):
            pass  # The slow way takes other spellings, and finds the line at fault.
        rows = [self._parse(row, what, width, least) for row in range(len(self))]
        return np.array(rows, dtype=np.int64).reshape(len(self), width)

    def floats(self) -> NDArray[np.float32]:
        if not self._raw:
            return np.empty((0, 1), np.float32)
        try:
            return np.loadtxt(self._raw, np.float32, delimiter=",", comments=None, ndmin=2)
        except ValueError:
            width = len(self.cells(0))
            return np.array(
                [self._parse_floats(row, width) for row in range(len(self))], np.float32
            )

    def _cells_of_width(self, row: int, width: int) -> list[str]:
        cells = self.cells(row)
        if len(cells) != width:
            raise self.error(row, f"the line has {len(cells)} value(s), but must have {width}")
        return cells

    def _parse_floats(self, row: int, width: int) -> list[float]:
        if ";" in self._raw[row].strip().rstrip(";") and "," in self._raw[row]:
            raise self.error(row, "the line has decimal commas; write points")
        cells = self._cells_of_width(row, width)
        try:
            return list(map(float, cells))
        except ValueError:
            raise self.error(row, f"{shown(self._raw[row])} is not a list of numbers") from None

    def _parse(self, row: int, what: str, width: int, least: int | None) -> list[int]:
        cells = self._cells_of_width(row, width)
        try:
            return [parse_integer(cell, least) for cell in cells]
        except ValueError as error:
            raise self.error(row, f"{what} {error}") from None

    def require_rows(self, count: int, what: str, other: Path) -> None:
        if len(self) != count:
            text = f"the file has {len(self):,} rows, but {other.name} has {count:,} {what}"
            raise self.error(min(len(self), count), text)


def find_files(folder: Path) -> tuple[str, dict[str, Path]]:
    """The dataset's name, and its files by part: "a", "graph_indicator" and so on."""
    for place in (folder, folder / "raw"):
        files = [path for path in place.glob("*") if not path.name.startswith(".")]
        names = sorted(f.name[: -len("_A.txt")] for f in files if f.name.lower().endswith("_a.txt"))
        if len(names) > 1:
            raise ValueError(
                f"{place}: there are several datasets here ({', '.join(names)}); give each a folder"
            )
        if names:
            prefix = names[0].lower() + "_"
            own = [
                f for f in files if f.name.lower().startswith(prefix) and f.suffix.lower() == ".txt"
            ]
            parts = {path.stem[len(prefix) :].lower(): path for path in own}
            if "graph_indicator" not in parts:
                raise ValueError(f"{place}: {names[0]}_graph_indicator.txt is missing")
            return names[0], parts
    raise ValueError(f"{folder}: this is not a TU folder: it has no NAME_A.txt or raw/NAME_A.txt")


def _graph_of_each_node(file: _File) -> NDArray[np.int64]:
    graph = file.integers("the graph number", 1, least=1)[:, 0]
    if len(graph) == 0:
        raise file.error(0, "the file is empty")
    steps = np.diff(graph, prepend=0)
    for row in np.flatnonzero(steps < 0)[:1]:
        raise file.error(
            row,
            f"graph {graph[row]} follows graph {graph[row - 1]}, but the numbers must not fall; "
            "sort the nodes by graph, in every file that lists or numbers them",
        )
    for row in np.flatnonzero(graph > len(graph) + _MAX_SKIPPED)[:1]:
        text = f"graph {graph[row]} would leave over {_MAX_SKIPPED:,} graphs without nodes"
        raise file.error(row, f"{text}; number the graphs 1, 2, 3 and so on")
    return graph - 1


def _count_graphs(graph: NDArray[np.int64], targets: dict[str, _File]) -> int:
    """Graphs without nodes at the end show only in the files that have a row for each graph."""
    numbered = int(graph[-1]) + 1
    for file in targets.values():
        # With a row for each node, the file may just as well hold the nodes' targets.
        if numbered < len(file) != len(graph):
            warn(
                f"{file.path}: the file has {len(file):,} rows, but the last graph with nodes is "
                f"{numbered:,}. The rest are read as graphs without nodes; remove these rows to "
                "leave them out, as TUDataset does"
            )
            return len(file)
    return numbered


def _read_edges(file: _File, graph: NDArray[np.int64], indicator: Path) -> NDArray[np.int64]:
    if len(file) == 0:
        warn(f"{file.path}: the file is empty, so no graph has an edge")
    ends = file.integers("a node number", 2, least=1) - 1
    for row in np.flatnonzero((ends >= len(graph)).any(axis=1))[:1]:
        text = (
            f"node {ends[row].max() + 1} does not exist: {indicator.name} has {len(graph):,} nodes"
        )
        raise file.error(row, text)
    owners = graph[ends]
    for row in np.flatnonzero(owners[:, 0] != owners[:, 1])[:1]:
        first, second = owners[row] + 1
        raise file.error(
            row, f"by {indicator.name}, this edge joins the graphs {first} and {second}"
        )
    return ends


class _Folder:
    """The files of a dataset, checked against each other."""

    def __init__(self, folder: Path) -> None:
        self.name, parts = find_files(folder)
        indicator, edges = _File(parts["graph_indicator"]), _File(parts["a"])
        graph = _graph_of_each_node(indicator)
        ends = _read_edges(edges, graph, indicator.path)
        # PyG drops self-loops, sorts the edges, and adds up the features of repeated ones.
        self.kept = ends[:, 0] != ends[:, 1]
        keys, self.merged = np.unique(ends[self.kept] @ [len(graph), 1], return_inverse=True)
        self.edge_index = np.stack(np.divmod(keys, len(graph)))
        self.files: dict[str, dict[str, _File]] = {}
        """By level, then "attributes" or "labels"."""
        for level in ("node", "edge", "graph"):
            paths = {kind: parts.get(f"{level}_{kind}") for kind in ("attributes", "labels")}
            self.files[level] = {kind: _File(path) for kind, path in paths.items() if path}
        graphs = _count_graphs(graph, self.files["graph"])
        owners = graph, graph[self.edge_index[0]]
        self.sizes = np.stack([np.bincount(owner, minlength=graphs) for owner in owners], axis=1)
        for level, count, other in (
            ("node", len(graph), indicator),
            ("edge", len(edges), edges),
            ("graph", graphs, indicator),
        ):
            files = self.files[level]
            for file in files.values():
                file.require_rows(count, f"{level}s", other.path)
            self.files[level] = files if count else {}


def read_tu_sizes(folder: Path) -> tuple[str, NDArray[np.int64], list[int]]:
    """The name, each graph's nodes and edges, and the feature bytes of a node, edge and graph."""
    tu = _Folder(folder)
    return tu.name, tu.sizes, [_bytes_as_loaded(*level) for level in tu.files.items()]


def _bytes_as_loaded(level: str, files: dict[str, _File]) -> int:
    """By default PyG one-hot encodes node and edge labels, and leaves their attributes out."""
    if level == "graph" and "attributes" in files:
        return _FLOAT_BYTES * len(files["attributes"].cells(0))
    if "labels" not in files:
        return 0
    labels = files["labels"].integers("a label", None, least=None)
    if level == "graph":
        return _LABEL_BYTES * int(labels.shape[1])
    return _FLOAT_BYTES * int((labels.max(axis=0) - labels.min(axis=0) + 1).sum())


def _features(files: dict[str, _File], attributes: bool) -> NDArray[np.float32] | None:
    parts = [files["attributes"].floats()] if attributes and "attributes" in files else []
    if file := files.get("labels"):
        for labels in file.integers("a label", None, least=None).T:
            classes = int(np.ptp(labels)) + 1
            if classes * len(labels) > _MAX_ONE_HOT:
                text = f"the labels span {classes:,} classes, too many to one-hot encode"
                raise file.error(int(labels.argmax()), text)
            parts.append((labels[:, None] - labels.min() == np.arange(classes)).astype(np.float32))
    return np.concatenate(parts, axis=1) if parts else None


def _targets(files: dict[str, _File]) -> NDArray[Any] | None:
    values: NDArray[Any]
    if "attributes" in files:
        values = files["attributes"].floats()
    elif "labels" in files:
        labels = files["labels"].integers("a label", None, least=None)
        values = np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    else:
        return None
    return values[:, 0] if values.shape[1] == 1 else values


def read_tu_graphs(folder: Path, attributes: bool) -> Iterator[dict[str, Any]]:
    tu = _Folder(folder)
    if attributes and not any("attributes" in tu.files[level] for level in ("node", "edge")):
        warn(f"{folder}: --attributes changes nothing: it has no node or edge attributes")
    x, listed = (_features(tu.files[level], attributes) for level in ("node", "edge"))
    y, edge_attr = _targets(tu.files["graph"]), None
    if listed is not None:
        edge_attr = np.zeros((tu.edge_index.shape[1], listed.shape[1]), np.float32)
        np.add.at(edge_attr, tu.merged, listed[tu.kept])
    starts = (tu.sizes.cumsum(axis=0) - tu.sizes).tolist()
    for graph, ((node, edge), (nodes, edges)) in enumerate(
        zip(starts, tu.sizes.tolist(), strict=True)
    ):
        yield {
            **({"num_nodes": nodes} if x is None else {"x": x[node : node + nodes]}),
            "edge_index": tu.edge_index[:, edge : edge + edges] - node,
            "edge_attr": None if edge_attr is None else edge_attr[edge : edge + edges],
            "y": None if y is None else y[graph : graph + 1],
        }

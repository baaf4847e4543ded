"""Reads the sizes of a TU dataset, as PyG's `TUDataset` would load it."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from isobatch._cli.text_files import error_at, parse_integer, read_text

_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_FLOAT_BYTES = 4
_LABEL_BYTES = 8


@dataclass(frozen=True)
class TuSizes:
    name: str
    sizes: NDArray[np.int64]
    node_bytes: int
    edge_bytes: int
    graph_bytes: int


class _File:
    """The lines that are not blank."""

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
                values = np.loadtxt(self._raw, np.int32, delimiter=",", comments=None, ndmin=2)
                if values.shape[1] == width and (least is None or values.min() >= least):
                    return values.astype(np.int64)
        except (ValueError, OverflowError):
            pass  # The slow way takes other spellings, and finds the line at fault.
        rows = [self._parse(row, what, width, least) for row in range(len(self))]
        return np.array(rows, dtype=np.int64).reshape(len(self), width)

    def _parse(self, row: int, what: str, width: int, least: int | None) -> list[int]:
        cells = self.cells(row)
        if len(cells) != width:
            raise self.error(row, f"the line has {len(cells)} value(s), but must have {width}")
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
            raise ValueError(f"{place}: there are several datasets here ({', '.join(names)})")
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
    for row in np.flatnonzero((steps < 0) | (steps > 1))[:1]:
        raise file.error(
            row,
            f"graph {graph[row]} follows graph {graph[row] - steps[row]}, but graphs must be "
            "numbered 1, 2, 3 and so on, with the nodes of each together",
        )
    return graph - 1


def _count_edges(file: _File, graph: NDArray[np.int64], indicator: Path) -> NDArray[np.int64]:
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
    # PyG drops self-loops and repeated edges.
    ends = ends[ends[:, 0] != ends[:, 1]]
    sources = np.unique(ends[:, 0] * len(graph) + ends[:, 1]) // len(graph)
    return np.bincount(graph[sources], minlength=graph[-1] + 1)


def read_tu_folder(folder: Path) -> TuSizes:
    name, parts = find_files(folder)
    indicator, edges = _File(parts["graph_indicator"]), _File(parts["a"])
    graph = _graph_of_each_node(indicator)
    sizes = np.stack([np.bincount(graph), _count_edges(edges, graph, indicator.path)], axis=1)
    row_bytes = {}
    for level, count, other in (
        ("node", len(graph), indicator),
        ("edge", len(edges), edges),
        ("graph", len(sizes), indicator),
    ):
        files = {
            kind: _File(path)
            for kind in ("labels", "attributes")
            if (path := parts.get(f"{level}_{kind}"))
        }
        for file in files.values():
            file.require_rows(count, f"{level}s", other.path)
        row_bytes[level] = _bytes_as_loaded(level, files) if count else 0
    return TuSizes(name, sizes, *row_bytes.values())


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

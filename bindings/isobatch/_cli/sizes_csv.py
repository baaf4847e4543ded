"""Reads a CSV file of graph sizes."""

import csv
import re
import unicodedata
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from isobatch._cli.text_files import error_at, parse_integer, read_text, shown

MAX_GRAPHS = 50_000_000

_DELIMITERS = ",;\t| "
_HEADER_WITHIN = 100
_NAMES = {
    "num_nodes": re.compile(r"(n|num|number|numberof|no|noof)?(nodes?|vertices)(count)?"),
    "num_edges": re.compile(r"(n|num|number|numberof|no|noof)?edges?(count)?"),
    "count": re.compile(r"counts?|(n|num|numberof)graphs|graphcount"),
    "frequency": re.compile(r"freq|frequency"),
}
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|mean|average", re.IGNORECASE)
# Even a multigraph has fewer edges than this between two nodes, on average.
_MAX_PARALLEL_EDGES = 10_000


def _plain(cell: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold())


def _meaning(cell: str) -> str | None:
    text = _plain(re.sub(r"[(\[].*?[)\]]", "", cell))
    return next((name for name, pattern in _NAMES.items() if pattern.fullmatch(text)), None)


def _rows(lines: list[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = [line.strip() + "\n" for line in lines]
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")


class _Header(NamedTuple):
    """Which columns of the file hold what."""

    line: int
    delimiter: str
    cells: list[str]


def _as_header(lines: list[str], index: int, delimiters: str) -> _Header | None:
    for delimiter in delimiters:
        cells: list[str] = next(_rows([lines[index][:100_000]], delimiter), [])
        if {"num_nodes", "num_edges"} <= set(map(_meaning, cells)):
            return _Header(index + 1, delimiter, cells)
    return None


def _find_header(path: Path, lines: list[str]) -> _Header:
    """A title may mention nodes and edges too, so the last of adjacent candidates is the header."""
    filled = [
        index for index, line in enumerate(lines[:_HEADER_WITHIN]) if line.strip(_DELIMITERS + "\n")
    ]
    for delimiters in (_DELIMITERS[:-1], " "):
        candidates = (_as_header(lines, index, delimiters) for index in filled)
        adjacent = list(takewhile(bool, dropwhile(lambda header: header is None, candidates)))
        if adjacent and adjacent[-1] is not None:
            return adjacent[-1]
    if not filled:
        raise error_at(path, 1, "the file is empty")
    raise error_at(
        path,
        filled[0] + 1,
        "no header names both num_nodes and num_edges (and optionally count); the file starts "
        f"with {shown(lines[filled[0]].strip())}",
    )


def _find_columns(path: Path, header: _Header) -> dict[str, int]:
    columns = {}
    for name in _NAMES:
        matches = [i for i, cell in enumerate(header.cells) if _meaning(cell) == name]
        matches = [i for i in matches if _plain(header.cells[i]) == _plain(name)] or matches
        if len(matches) > 1 and name != "frequency":
            raise error_at(path, header.line, f"two columns mean {name}; keep one")
        if matches:
            columns[name] = matches[0]
    if columns.pop("frequency", None) is not None and "count" not in columns:
        text = (
            "if the column 'frequency' counts graphs, name it 'count'; if not, rename or remove it"
        )
        raise error_at(path, header.line, text)
    return columns


class _RowParser:
    """Reads the rows of one file."""

    def __init__(self, header: _Header, columns: dict[str, int]) -> None:
        self._header = header
        self._columns = columns
        self._width = max(i for i, cell in enumerate(header.cells) if cell.strip()) + 1
        self._labelled = 0 not in columns.values()
        # A row may lack its last cells, unless an earlier gap could have shifted the sizes.
        self._may_be_short = max(columns.values()) < len(columns)

    def __call__(self, cells: list[str]) -> list[int] | None:
        """None for blank rows, comments, and the header again, as joined files have it."""
        if self._labelled and cells and cells[0].startswith("# "):
            return None
        try:
            return self._parse(cells)
        except ValueError:
            # "#DIV/0!" and "#N/A" are a spreadsheet's errors, not comments.
            is_comment = not self._labelled or not "".join(cells[1:]).strip()
            if not "".join(cells).strip() or (is_comment and re.match(r"#(?!\S*[!?/])", cells[0])):
                return None
            if list(map(_plain, cells)) == list(map(_plain, self._header.cells)):
                return None
            raise

    def _parse(self, cells: list[str]) -> list[int]:
        count, width = len(cells), self._width
        if count != width and (
            "".join(cells[len(self._header.cells) :]).strip()
            or (count < width and not self._may_be_short)
        ):
            raise ValueError(f"the row has {count} values, but the header has {width}")
        if self._labelled and _SUMMARY.fullmatch(cells[0].strip(" :")):
            raise ValueError("this looks like a summary and not a graph; remove the row")
        values = []
        for name, position in self._columns.items():
            try:
                values.append(parse_integer(cells[position] if position < count else ""))
            except ValueError as error:
                raise ValueError(f"{name} {error}") from None
        if values[1] > _MAX_PARALLEL_EDGES * values[0] ** 2:
            raise ValueError(f"a graph of {values[0]} nodes cannot have {values[1]:,} edges")
        return values

    def check_line_breaks(self, cells: list[str]) -> None:
        """A cell may hold line breaks, but a stray quote must not swallow rows."""
        for inner in (line for cell in cells for line in cell.split("\n")[1:]):
            parts = inner.split(self._header.delimiter)
            if all(i < len(parts) and parts[i].strip().isdecimal() for i in self._columns.values()):
                raise ValueError(
                    "a quote opens here and swallows the rows below; close or remove it"
                )


def read_sizes_csv(path: Path) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The nodes and edges of each graph, and the line that it is on."""
    lines = [line + "\n" for line in read_text(path).split("\n")]
    header = _find_header(path, lines)
    parse = _RowParser(header, _find_columns(path, header))
    reader = _rows(lines[header.line :], header.delimiter)
    rows: list[tuple[int, int, int, int]] = []
    line, total = header.line + 1, 0
    try:
        for cells in reader:
            last_line = header.line + reader.line_num
            if last_line > line:
                parse.check_line_breaks(cells)
            if values := parse(cells):
                count = values[2] if len(values) > 2 else 1
                rows.append((values[0], values[1], count, line))
                total += count
                if total > MAX_GRAPHS:
                    raise ValueError(
                        f"that makes {total:,} graphs, but the limit is {MAX_GRAPHS:,}"
                    )
            line = last_line + 1
    except (ValueError, csv.Error) as error:
        raise error_at(path, line, str(error)) from None
    if total == 0:
        raise error_at(path, header.line, "there are no graphs below the header")
    table = np.array(rows, dtype=np.int64)
    return np.repeat(table[:, :2], table[:, 2], axis=0), np.repeat(table[:, 3], table[:, 2])

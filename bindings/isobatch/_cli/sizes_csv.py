"""Reads a CSV file of graph sizes."""

import csv
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from isobatch._cli.text_files import error_at, parse_integer, read_text, shown

MAX_GRAPHS = 50_000_000

_DELIMITERS = ",;\t| "
_HEADER_WITHIN = 100
_NAMES = {
    "num_nodes": re.compile(r"(n|num|number|numberof|no|noof)?(nodes?|vertices)(count)?"),
    "num_edges": re.compile(r"(n|num|number|numberof|no|noof)?edges?(count)?"),
    "count": re.compile(r"counts?|freq|frequency|(n|num|numberof)graphs|graphcount"),
}
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|mean|average", re.IGNORECASE)


def _column_name(cell: str) -> str | None:
    text = re.sub(r"[(\[].*?[)\]]", "", unicodedata.normalize("NFKC", cell)).casefold()
    text = re.sub(r"[\W_]", "", text)
    return next((name for name, pattern in _NAMES.items() if pattern.fullmatch(text)), None)


def _rows(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    if delimiter == " ":
        lines = [line.strip() + "\n" for line in lines]
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str | None]]:
    """A title may mention nodes and edges, so a header split at spaces is the last resort."""
    for delimiters in (_DELIMITERS[:-1], " "):
        for index, line in enumerate(lines[:_HEADER_WITHIN]):
            for delimiter in delimiters:
                names = list(map(_column_name, next(_rows([line[:100_000]], delimiter), [])))
                if "num_nodes" not in names or "num_edges" not in names:
                    continue
                for name in _NAMES:
                    if names.count(name) > 1:
                        raise error_at(path, index + 1, f"two columns mean {name}; keep one")
                return index, delimiter, names
    first = next((index for index, line in enumerate(lines) if line.strip()), None)
    if first is None:
        raise error_at(path, 1, "the file is empty")
    raise error_at(
        path,
        first + 1,
        "no header names both num_nodes and num_edges (and optionally count); the file starts "
        f"with {shown(lines[first].strip())}",
    )


def _parse_row(cells: list[str], columns: dict[str, int], width: int) -> list[int]:
    if any(cell.strip() for cell in cells[width:]):
        raise ValueError(f"the row has {len(cells)} values, but the header has {width}")
    if width > len(columns) and any(_SUMMARY.fullmatch(cell.strip(" :")) for cell in cells):
        raise ValueError("this looks like a summary and not a graph; remove the row")
    values = []
    for name, position in columns.items():
        try:
            values.append(parse_integer(cells[position] if position < len(cells) else ""))
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
    if values[0] == 0 < values[1]:
        raise ValueError(f"a graph without nodes cannot have {values[1]} edges")
    return values


def _is_not_data(cells: list[str], names: list[str | None]) -> bool:
    """Blank rows, comments, and the header again, as joined files have it."""
    filled = [cell for cell in cells if cell.strip()]
    if not filled or (len(filled) == 1 and filled[0].startswith("#")):
        return True
    return list(map(_column_name, cells)) == names


def read_sizes_csv(path: Path) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The nodes and edges of each graph, and the line that it is on."""
    lines = [line + "\n" for line in read_text(path).split("\n")]
    header, delimiter, names = _find_header(path, lines)
    columns = {name: names.index(name) for name in _NAMES if name in names}
    rows: list[list[int]] = []
    reader = _rows(lines[header + 1 :], delimiter)
    line, total = header + 2, 0
    try:
        for cells in reader:
            try:
                values = _parse_row(cells, columns, len(names))
            except ValueError as error:
                if not _is_not_data(cells, names):
                    raise error_at(path, line, str(error)) from None
            else:
                rows.append([values[0], values[1], values[2] if "count" in columns else 1, line])
                total += rows[-1][2]
            if total > MAX_GRAPHS:
                raise error_at(
                    path, line, f"that makes {total:,} graphs, but the limit is {MAX_GRAPHS:,}"
                )
            line = header + 2 + reader.line_num  # type: ignore[attr-defined]
    except csv.Error as error:
        raise error_at(path, line, f"the row cannot be read: {error}") from None
    if total == 0:
        raise error_at(path, header + 1, "there are no graphs below the header")
    table = np.array(rows, dtype=np.int64)
    return np.repeat(table[:, :2], table[:, 2], axis=0), np.repeat(table[:, 3], table[:, 2])

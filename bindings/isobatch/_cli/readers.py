"""Chooses the reader for a command's source of graphs."""

import pkgutil
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from isobatch._base.warnings import warn
from isobatch._cli.atoms_file import format_of, read_atoms
from isobatch._cli.npz_file import read_npz_graphs
from isobatch._cli.tu_folder import read_tu_graphs
from isobatch._columns.molecules import molecule_dicts
from isobatch._tables.format import MANIFEST
from isobatch._tables.table import GraphTable

_DEMO_GRAPHS = 8192
_PYTHON_NAME = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_CHOICES = "a table, a TU folder, an .npz, .xyz or .db file, MODULE:NAME or 'demo'"


def kind_of(source: str) -> Literal["demo", "table", "tu", "npz", "atoms", "csv", "python"]:
    path = Path(source)
    if source == "demo":
        return "demo"
    if path.is_dir():
        return "table" if (path / MANIFEST).exists() else "tu"
    if path.exists() and format_of(path):
        return "atoms"
    if path.exists():
        return "npz" if path.suffix.lower() == ".npz" else "csv"
    if _PYTHON_NAME.fullmatch(source):
        return "python"
    raise ValueError(
        f"{source}: no such file or folder. Give {_CHOICES}; plan also takes a CSV file of sizes"
    )


def check_cutoff(source: str, cutoff: float | None) -> None:
    if cutoff is not None and kind_of(source) != "atoms":
        raise ValueError(
            f"{source}: --cutoff is for an .xyz or .db file, and this is none; omit it"
        )
    if cutoff is None and kind_of(source) == "atoms":
        warn(f"{source}: without --cutoff, the structures have no edges")


def _imported(name: str) -> Any:
    sys.path.insert(0, "")  # As `python -m` does.
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{name}: {error}") from None
    return found() if callable(found) else found


@contextmanager
def graphs_of(
    source: str, exclude: Collection[str], attributes: bool = False, cutoff: float | None = None
) -> Iterator[Iterable[Any]]:
    """Yields the graphs. Items of a wrong type, found as they are read, are the source's fault."""
    kind, path = kind_of(source), Path(source)
    if kind == "csv":
        raise ValueError(f"{source}: this kind of file cannot be converted. Give {_CHOICES}")
    if attributes and kind != "tu":
        raise ValueError(f"{source}: --attributes is for a TU folder, and this is none; omit it")
    check_cutoff(source, cutoff)
    try:
        yield {
            "demo": lambda: molecule_dicts(_DEMO_GRAPHS, seed=0),
            "table": lambda: GraphTable.open(path),
            "tu": lambda: read_tu_graphs(path, attributes),
            "npz": lambda: read_npz_graphs(path, exclude),
            "atoms": lambda: read_atoms(path, cutoff, exclude),
            "python": lambda: _imported(source),
        }[kind]()
    except TypeError as error:
        raise ValueError(f"{source}: {error}") from None

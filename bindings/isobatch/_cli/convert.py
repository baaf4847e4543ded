"""`isobatch convert`."""

import pkgutil
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from isobatch._cli.npz_file import read_npz_graphs
from isobatch._cli.report import as_bytes
from isobatch._cli.sources import DEMO_GRAPHS
from isobatch._cli.tu_folder import read_tu_graphs
from isobatch._molecules import molecule_dicts
from isobatch._storage.format import MANIFEST
from isobatch._table import GraphTable

_PYTHON_NAME = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def _imported(name: str) -> Any:
    sys.path.insert(0, "")  # As `python -m` does.
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{name}: {error}") from None
    return found() if callable(found) else found


def _graphs(source: str, exclude: list[str], attributes: bool) -> Iterable[Any]:
    path = Path(source)
    is_table = (path / MANIFEST).exists()
    if source != "demo" and path.is_dir() and not is_table:
        return read_tu_graphs(path, attributes)
    if attributes:
        raise ValueError(f"{source}: --attributes is for a TU folder, and this is none")
    if source == "demo":
        return molecule_dicts(DEMO_GRAPHS, seed=0)
    if is_table:
        return GraphTable.open(path)
    if path.is_file() and path.suffix.lower() == ".npz":
        return read_npz_graphs(path, exclude)
    if _PYTHON_NAME.fullmatch(source):
        return _imported(source)  # type: ignore[no-any-return]
    problem = "this kind of file cannot be converted" if path.exists() else "no such file or folder"
    raise ValueError(
        f"{source}: {problem}. SOURCE is a TU folder, an .npz file, a table, MODULE:NAME or 'demo'"
    )


def convert(source: str, target: str, exclude: list[str], attributes: bool) -> int:
    try:
        table = GraphTable.write(target, _graphs(source, exclude, attributes), exclude_keys=exclude)
    except TypeError as error:
        raise ValueError(f"{source}: {error}") from None
    print(f"Wrote {len(table):,} graphs, {as_bytes(table.nbytes)}")
    return 0

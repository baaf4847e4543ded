"""Extended XYZ files and ASE databases, as a stream of graphs."""

import io
import sqlite3
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import cache
from itertools import islice
from lzma import LZMAError
from pathlib import Path
from typing import Any

import numpy as np

from isobatch._base.warnings import warn
from isobatch._cli.text_files import error_at, shown
from isobatch._native import periodic_pairs

_COMPRESSED = (".gz", ".bz2", ".xz")
_ROWS_AT_ONCE = 256
Frames = Iterator[tuple[str, Any]]
"""ASE's `Atoms`, each after the words that name it in an error."""


def format_of(path: Path) -> str | None:
    name = path.stem if path.suffix in _COMPRESSED else path.name
    if Path(name).suffix.lower() in (".xyz", ".extxyz"):
        return "xyz"
    return "db" if path.suffix.lower() == ".db" else None


def _parsed(where: str, lines: list[str]) -> Any:
    from ase.io import read

    try:
        return read(io.StringIO("".join(lines)), format="extxyz")
    except Exception as error:  # ASE raises whatever its parsing runs into.
        cause = f"unknown symbol {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{where}: ASE cannot read it: {cause or type(error).__name__}") from None


def _xyz_frames(path: Path) -> Frames:
    """ASE's own loop stops in silence at an empty line, and names no frame in an error."""
    from ase.io.formats import open_with_compression

    with io.TextIOWrapper(open_with_compression(str(path), "rb"), "utf-8-sig") as text:
        lines, frame = enumerate(text, 1), 0
        for number, line in lines:
            count = line.strip()
            if not count:
                continue
            if not count.isdecimal() or len(count) > 9:
                problem = f"frame {frame} must begin with its number of atoms, not {shown(count)}"
                raise error_at(path, number, problem)
            body = [part for _, part in islice(lines, int(count) + 1)]
            where = f"{path}:{number}: frame {frame}"
            if len(body) <= int(count):
                raise ValueError(f"{where} has {count} atoms, but the file ends before them")
            yield where, _parsed(where, [line, *body])
            frame += 1


def _database_frames(path: Path) -> Frames:
    from ase.db import connect

    # ASE would write its tables into any other database.
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as file:
        file.execute("SELECT id FROM systems LIMIT 1")
    database, last = connect(path, type="db", use_lock_file=False), 0
    # ASE fetches a whole selection at once.
    while rows := list(database.select(f"id>{last}", limit=_ROWS_AT_ONCE, sort="id")):
        for row in rows:
            atoms, last = row.toatoms(), row.id
            atoms.info = {**row.data, **row.key_value_pairs}
            yield f"{path}: the row with the id {row.id}", atoms


@cache
def _plain_name(name: str) -> str:
    """One by which the loaders do not take it for indices."""
    plain = "surface" if name == "face" else name.replace("index", "idx").replace("batch", "group")
    if plain != name:
        warn(f"{name!r} is stored as {plain!r}, since a loader would offset it by its name")
    return plain


def _column(name: str, value: Any, is_of_atoms: bool) -> Any:
    """One row for each atom, or one for the whole structure."""
    from ase.stress import voigt_6_to_full_3x3_stress

    if isinstance(value, str):
        return value
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return array.tolist()
    if is_of_atoms:
        return array
    if "stress" in name or "virial" in name:
        array = voigt_6_to_full_3x3_stress(array) if array.shape == (6,) else array
        array = array.reshape(3, 3) if array.size == 9 else array
    # A label that happens to be whole is written without a point.
    is_label = any(word in name for word in ("energy", "stress", "virial"))
    return array.astype(np.float64 if is_label else array.dtype)[None]


def _graph_of(atoms: Any, cutoff: float | None, exclude: Collection[str]) -> dict[str, Any]:
    from ase.outputs import all_outputs

    graph = {
        "z": atoms.numbers.astype(np.int64),
        "pos": atoms.positions,
        "cell": atoms.cell.array[None],
        "pbc": atoms.pbc[None],
    }
    if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
        raise ValueError("a position or the cell is not finite")
    if cutoff is not None:
        cell, pbc = atoms.cell.array.ravel().tolist(), atoms.pbc.tolist()
        graph["edge_index"], graph["shifts"] = periodic_pairs(atoms.positions, cell, pbc, cutoff)
    arrays = {k: x for k, x in atoms.arrays.items() if k not in ("numbers", "positions")}
    for given, value in (
        *arrays.items(),
        *atoms.info.items(),
        *getattr(atoms.calc, "results", {}).items(),
    ):
        if given in exclude:
            graph.setdefault(given, 0)
            continue
        name = _plain_name(given)
        if name in graph:
            raise ValueError(f"it has a value {given!r} of its own, but that key is taken")
        is_of_atoms = getattr(all_outputs.get(given), "shapespec", ())[:1] == ("natoms",)
        is_of_atoms = (is_of_atoms or "forces" in given) and np.shape(value)[:1] == (len(atoms),)
        graph[name] = _column(name, value, is_of_atoms or value is arrays.get(given))
    return graph


def _graphs(frames: Frames, cutoff: float | None, exclude: Collection[str]) -> Iterator[Any]:
    first: dict[str, Any] | None = None
    for where, atoms in frames:
        try:
            graph = _graph_of(atoms, cutoff, exclude)
        except ValueError as error:
            raise ValueError(f"{where}: {error}") from None
        shapes = {
            k: getattr(x, "shape", (0, "text"))[1:] for k, x in graph.items() if k != "edge_index"
        }
        first = shapes if first is None else first
        for key in sorted((shapes.keys() | first.keys()) - {*exclude}):
            if shapes.get(key) != first.get(key):
                problem = f"has {key!r} in another shape than"
                if key not in shapes or key not in first:
                    problem = f"has {'' if key in shapes else 'no '}{key!r}, unlike"
                raise ValueError(
                    f"{where} {problem} the first. Correct it, or pass --exclude {key}"
                )
        yield graph


def read_atoms(path: Path, cutoff: float | None, exclude: Collection[str]) -> Iterator[Any]:
    """With a `cutoff`, the graphs get `edge_index` and `shifts`."""
    try:
        import ase  # noqa: F401
    except ImportError:
        raise ValueError(f"{path}: reading it needs ASE: pip install 'isobatch[ase]'") from None
    frames = _xyz_frames(path) if format_of(path) == "xyz" else _database_frames(path)
    try:
        yield from _graphs(frames, cutoff, exclude)
    except UnicodeDecodeError:
        raise ValueError(f"{path}: this is not UTF-8 text; save it as that") from None
    except sqlite3.Error as error:
        raise ValueError(f"{path}: this is not an ASE database: {error}") from None
    except (EOFError, LZMAError, zlib.error) as error:
        raise ValueError(f"{path}: it cannot be unpacked: {error}") from None

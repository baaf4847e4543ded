"""Opens a table. The native reader checks and maps the files."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isobatch import _native
from isobatch._columns.block import Block
from isobatch._columns.encoded import DECODING_ERRORS, EncodedObjects
from isobatch._native import InvalidTableError
from isobatch._tables.format import MANIFEST, manifest_checksum
from isobatch._tables.structure import StructureReader


@dataclass(frozen=True, slots=True)
class StoredTable:
    """A table on disk, mapped into memory."""

    folder: Path
    manifest: dict[str, Any]
    checksum: str
    """Of the manifest as it was read, whatever that says of itself."""
    sizes: list[_native.Offsets]
    """For each of the manifest's dimensions."""
    block: Block


def absolute(path: str | os.PathLike[str]) -> Path:
    """The same folder after a change of directory, and in other processes."""
    if not os.fspath(path):
        raise ValueError("the path of a table cannot be empty")
    return Path(os.path.realpath(Path(path).expanduser()))


def open_stored(folder: Path) -> StoredTable:
    mapped = _native.open_table(folder)
    try:
        manifest = json.loads(mapped.manifest)
        objects = [
            EncodedObjects(column, str(folder / entry["values"]))
            for entry, column in zip(manifest["objects"], mapped.objects, strict=True)
        ]
        block = StructureReader(manifest, mapped.sizes, mapped.columns, objects).read()
        checksum = manifest_checksum(manifest)
    except DECODING_ERRORS as error:
        reason = error if type(error) is ValueError else repr(error)
        raise InvalidTableError(
            f"{folder / MANIFEST}: its structure is damaged: {reason}"
        ) from None
    if block.size == 0:
        raise InvalidTableError(f"{folder / MANIFEST}: num_graphs must be at least 1")
    return StoredTable(folder, manifest, checksum, mapped.sizes, block)

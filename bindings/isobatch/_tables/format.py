"""What the writer and the reader of a table agree on. Version 1 can never change."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

FORMAT = "isobatch.table"
VERSION = 1
MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 16 << 20
_READ_BYTES = 1 << 18

OWN_FILE = re.compile(r"[a-z0-9_]{1,40}\.[0-9a-f]{16}\.npy")
"""The names that `file_name` gives. A writer removes no other file."""


def file_name(label: str, checksum: str) -> str:
    """A name that depends on the content, so that a new table's files can lie beside the old."""
    stem = re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_")[-40:] or "field"
    return f"{stem}.{checksum[:16]}.npy"


def file_checksum(path: Path, bar: Any = None) -> str:
    digest, buffer = hashlib.sha256(), memoryview(bytearray(_READ_BYTES))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            digest.update(buffer[:count])
            if bar is not None:
                bar.update(count)
    return digest.hexdigest()


def manifest_checksum(manifest: Mapping[str, Any]) -> str:
    """It covers the files' checksums, so it identifies the whole table."""
    rest = {key: value for key, value in manifest.items() if key != "checksum"}
    text = json.dumps(rest, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()

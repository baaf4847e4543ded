"""Writes a stream of blocks as a table, holding one block at a time."""

import json
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from isobatch._base.warnings import progress
from isobatch._columns import conform
from isobatch._columns.block import TENSOR_FORMS, Block, CountKey, FieldSpec, Structure
from isobatch._columns.dtypes import OFFSET_DTYPES
from isobatch._columns.encoded import EncodedObjects, encode, text_column
from isobatch._native import Column, DimensionKind, InvalidTableError, Offsets
from isobatch._schema.layout import Layout
from isobatch._schema.levels import stored_layout
from isobatch._tables import format as spelling
from isobatch._tables.reader import StoredTable, open_stored
from isobatch._tables.spool import OffsetsSpool, ValuesSpool
from isobatch._tables.structure import SPECIAL_CLASSES, describe
from isobatch._tables.transaction import replacing

_TEXT = ("uint8", (), ())


def write_table(
    folder: Path, blocks: Iterable[Block], show: bool | None
) -> tuple[StoredTable, type | None]:
    """Returns the table, and the class of its graphs if they had one."""
    with replacing(folder) as staged:
        writer = _Writer(staged)
        for block in blocks:
            writer.add(block)
        cls = writer.finish(show).cls
        try:
            open_stored(staged)
        except InvalidTableError as error:
            reason = str(error).removeprefix(f"{staged / spelling.MANIFEST}: ")
            raise ValueError(f"these graphs exceed the limits of a table: {reason}") from None
    return open_stored(folder), None if isinstance(cls, str) else cls


def _remedy(spec: FieldSpec) -> str:
    return f"Make it a plain dense tensor, or {spec.exclusion}"


def _require_storable(spec: FieldSpec) -> None:
    reason = None
    if spec.form == "foreign":
        reason = "is not a dense tensor (it is sparse, nested or an empty dict)"
    elif spec.lanes is None or (spec.lanes and spec.type[0] not in OFFSET_DTYPES):
        reason = "has offsets that are not integers of at least 0, or a dtype that cannot take them"
    elif spec.special and spec.special.class_name not in SPECIAL_CLASSES:
        reason = f"is a {spec.special.class_name}"
    if reason is not None:
        raise ValueError(f"'{spec.label}' {reason}, so a table cannot store it. {_remedy(spec)}")


def _texts(block: Block, spec: FieldSpec, objects: Any) -> Column:
    if isinstance(objects, EncodedObjects):
        return objects.texts
    texts: list[bytes] = []
    try:
        for value in objects:
            texts.append(encode(value))
    except (TypeError, ValueError, RecursionError) as error:
        what = error if isinstance(error, TypeError) else "too long a number or too deep a nesting"
        raise TypeError(
            f"graph {block.id(len(texts))}: '{spec.label}' holds {what}, which a table cannot "
            f"store without pickle. {_remedy(spec)}"
        ) from None
    return text_column(texts)


def _as_text(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


class _Writer:
    """Appends blocks to scratch files, and turns those into a table."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._scratch = (folder / f"{number}.part" for number in count())
        self._size = 0
        self._model: Block | None = None
        """The sizes of one graph that has a row in each field that has had any."""
        self._values: dict[Any, ValuesSpool] = {}
        self._lengths: dict[Any, OffsetsSpool] = {}
        self._counts: dict[CountKey, OffsetsSpool] = {}
        self._files: dict[str, str] = {}

    def add(self, block: Block) -> None:
        block = self._conform(block)
        for spec, value in zip(block.structure.fields, block.values, strict=True):
            if spec.form == "count":
                continue
            column = value if spec.form in TENSOR_FORMS else _texts(block, spec, value)
            if spec[:2] not in self._values:
                self._start_field(spec)
            self._values[spec[:2]].add(column)
            self._lengths[spec[:2]].add(column.offsets)
        for key in dict.fromkeys(block.structure.count_keys()):
            if key not in self._counts:
                self._counts[key] = OffsetsSpool(next(self._scratch), self._size)
            self._counts[key].add(block.counts[key])
        self._size += block.size

    def _start_field(self, spec: FieldSpec) -> None:
        """The graphs so far lacked its type, so they have no rows, or None as their object."""
        is_tensor = spec.form in TENSOR_FORMS
        values = self._values[spec[:2]] = ValuesSpool(next(self._scratch))
        lengths = OffsetsSpool(next(self._scratch), self._size if is_tensor else 0)
        self._lengths[spec[:2]] = lengths
        step = 1 << 16
        for first in range(0, 0 if is_tensor else self._size, step):
            nones = text_column([encode(None)] * min(step, self._size - first))
            values.add(nones)
            lengths.add(nones.offsets)

    def _conform(self, block: Block) -> Block:
        """Widens the structure so far by the block's, as `GraphTable.from_dataset` would."""
        seen = set()
        if self._model is not None:
            structure = conform.merge([self._model, block])
            model = conform.align(self._model, structure, sizes_only=True)
            seen = {i for i, v in enumerate(model.values) if isinstance(v, Offsets) and v.total}
            block = conform.align(block, structure)
        values: list[Any] = []
        for index, spec in enumerate(block.structure.fields):
            _require_storable(spec)
            has_rows = spec.form in TENSOR_FORMS and (index in seen or block.lengths(index).total)
            values.append(Offsets.uniform(1, 1 if has_rows else 0))
        self._model = Block(block.structure, 1, values, {})
        return block

    def finish(self, show: bool | None) -> Structure:
        if self._model is None:
            raise ValueError("a table needs at least one graph")
        structure = self._model.structure
        if not structure.fields:
            raise ValueError("the graphs hold nothing to store")
        lengths = {key: spool.finish() for key, spool in self._lengths.items()}
        counts = {key: spool.finish() for key, spool in self._counts.items()}
        values = [lengths.get(spec[:2]) for spec in structure.fields]
        layout = stored_layout(replace(self._model, size=self._size, values=values, counts=counts))
        total = sum(spool.path.stat().st_size for spool in self._values.values())
        with progress(total >> 20, "Finishing files", show, unit="MiB") as self._bar:
            manifest = self._manifest(layout)
        manifest["checksum"] = spelling.manifest_checksum(manifest)
        for leftover in self._folder.glob("*.part"):
            leftover.unlink()
        text = json.dumps(manifest, indent=1, ensure_ascii=False) + "\n"
        (self._folder / spelling.MANIFEST).write_text(text, encoding="utf-8")
        return structure

    def _manifest(self, layout: Layout) -> dict[str, Any]:
        fields = layout.structure.fields
        return {
            "format": spelling.FORMAT,
            "version": spelling.VERSION,
            "num_graphs": self._size,
            "dimensions": [self._dimension(layout, d) for d in range(len(layout.dimensions))],
            "fields": [self._field(layout, index) for index in layout.placements],
            "objects": [self._object(spec) for spec in fields if spec.form == "object"],
            "structure": describe(layout),
            "files": self._files,
        }

    def _keep(self, spool: OffsetsSpool | ValuesSpool, label: str) -> str:
        if spool.path.suffix == ".part":
            checksum = spelling.file_checksum(spool.path)
            spool.path = spool.path.replace(self._folder / spelling.file_name(label, checksum))
            self._files[spool.path.name] = checksum
        return spool.path.name

    def _keep_values(self, spec: FieldSpec) -> str:
        spool = self._values[spec[:2]]
        size = spool.path.stat().st_size
        spool.finish(spec.type if spec.form in TENSOR_FORMS else _TEXT, spec.label)
        name = self._keep(spool, spec.label)
        self._bar.update(size >> 20)
        return name

    def _dimension(self, layout: Layout, index: int) -> dict[str, Any]:
        dimension = layout.dimensions[index]
        entry = {"name": _as_text(dimension.name), "kind": dimension.kind.name.lower()}
        if dimension.kind == DimensionKind.Graphs or dimension.source is None:
            return {**entry, "rows_per_graph": dimension.rows_per_graph}
        if isinstance(dimension.source, int):
            spool = self._lengths[layout.structure.fields[dimension.source][:2]]
        else:
            spool = self._counts[dimension.source]
        return {**entry, "offsets": self._keep(spool, f"{dimension.name} offsets")}

    def _field(self, layout: Layout, index: int) -> dict[str, Any]:
        spec, placement = layout.structure.fields[index], layout.placements[index]
        dtype, before, after = spec.type
        return {
            "name": _as_text(spec.label),
            "dtype": dtype,
            "shape": [*before, None, *after],
            "dimension": placement.level,
            "offset_by": list(placement.offset_by),
            "check_range": bool(placement.check_range),
            "values": self._keep_values(spec),
        }

    def _object(self, spec: FieldSpec) -> dict[str, Any]:
        return {
            "name": _as_text(spec.label),
            "offsets": self._keep(self._lengths[spec[:2]], f"{spec.label} offsets"),
            "values": self._keep_values(spec),
        }

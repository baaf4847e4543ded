"""Brings blocks that were read apart under one structure."""

from collections.abc import Sequence
from typing import Any, NoReturn

from isobatch._columns.block import (
    TENSOR_FORMS,
    Block,
    FieldSpec,
    StoreKey,
    StoreSpec,
    Structure,
    describe_type,
    type_name,
)
from isobatch._columns.dtypes import cast_column, promoted
from isobatch._native import Column, InvalidGraphError, Offsets


def fail_on_missing_key(spec: FieldSpec, lacking: int, having: int | None) -> NoReturn:
    others = "other graphs have" if having is None else f"graph {having} has"
    raise InvalidGraphError(
        f"graph {lacking} has no '{spec.label}', but {others}. Give every graph the same keys, "
        f"or {spec.exclusion}"
    )


def _fail_on_conflict(block: Block, spec: FieldSpec, wanted: FieldSpec) -> NoReturn:
    def describe(field: FieldSpec) -> str:
        return describe_type(field.type) if field.form in TENSOR_FORMS else "not a dense tensor"

    found, expected = describe(spec), describe(wanted)
    if found == expected:
        found, expected = "of one kind", "of another (in class, device, gradients or offsets)"
    raise InvalidGraphError(
        f"graph {block.id(0)}: '{spec.label}' is {found}, but in the graphs read first it is "
        f"{expected}. Give it one dtype and shape in all graphs, or {spec.exclusion}"
    )


def _has_rows(block: Block, index: int) -> bool:
    return block.structure.fields[index].form not in TENSOR_FORMS or block.lengths(index).total > 0


def _merge_fields(known: FieldSpec, spec: FieldSpec) -> FieldSpec:
    if known.form not in TENSOR_FORMS or spec.form not in TENSOR_FORMS:
        return known
    return known._replace(
        type=(promoted(known.type[0], spec.type[0]), *known.type[1:]),
        lanes=spec.lanes if known.lanes == () else known.lanes,
        checked=known.checked or spec.checked,
        single=known.single and spec.single,
        special=known.special or spec.special,
        records_gradients=known.records_gradients or spec.records_gradients,
    )


def merge(blocks: Sequence[Block]) -> Structure:
    """The union of the blocks' types, with dtypes that hold all of their values."""
    first = blocks[0].structure
    if all(block.structure == first for block in blocks):
        return first
    stores: dict[StoreKey, StoreSpec] = {}
    fields: dict[tuple[Any, ...], FieldSpec] = {}
    seen_rows = set()
    for block in blocks:
        for store in block.structure.stores:
            if store.key not in stores or store.counted > stores[store.key].counted:
                stores[store.key] = store
        for index, spec in enumerate(block.structure.fields):
            key, has_rows = spec[:2], _has_rows(block, index)
            if key not in fields or (has_rows and key not in seen_rows):
                fields[key] = spec
            elif has_rows:
                fields[key] = _merge_fields(fields[key], spec)
            if has_rows:
                seen_rows.add(key)
    roles = ("graph", "global", "node", "edge")
    ordered = sorted(stores.values(), key=lambda store: roles.index(store.role))
    return first._replace(stores=tuple(ordered), fields=tuple(fields.values()))


def _no_rows(wanted: FieldSpec, size: int, sizes_only: bool) -> Any:
    if wanted.form in TENSOR_FORMS:
        return Offsets.uniform(size, 0) if sizes_only else Column.empty(wanted.type, size)
    return None if wanted.form == "count" else [None] * size


def _convert(block: Block, index: int, wanted: FieldSpec, sizes_only: bool) -> Any:
    spec, value = block.structure.fields[index], block.values[index]
    if spec.form not in TENSOR_FORMS or wanted.form not in TENSOR_FORMS:
        if spec.form != wanted.form:
            _fail_on_conflict(block, spec, wanted)
        return value
    if not _has_rows(block, index):
        return _no_rows(wanted, block.size, sizes_only)
    dtype = wanted.type[0]
    if (
        spec.type[1:] != wanted.type[1:]
        or promoted(spec.type[0], dtype) != dtype
        or spec.lanes not in ((), wanted.lanes)
        or (spec.special or wanted.special) != wanted.special
        or spec.records_gradients > wanted.records_gradients
    ):
        _fail_on_conflict(block, spec, wanted)
    return value if sizes_only or spec.type[0] == dtype else cast_column(value, dtype, spec.label)


def _check_for_extras(block: Block, structure: Structure) -> None:
    if block.structure.is_hetero != structure.is_hetero:
        raise InvalidGraphError(
            f"graph {block.id(0)} is a {block.structure.class_name}, but the graphs read first "
            f"are of the class {structure.class_name}"
        )
    stores = {spec.store for spec in structure.fields}
    keys = {spec[:2] for spec in structure.fields}
    for spec in block.structure.fields:
        if spec[:2] in keys or spec.form == "count":
            continue
        if spec.store is not None and spec.store not in stores:
            raise InvalidGraphError(
                f"the type '{type_name(spec.store)}' appears near graph {block.id(0)}, but not in "
                "the graphs read first, which fixed the shape of a batch. Give those graphs empty "
                "tensors of that type, or read them all with GraphTable.from_dataset"
            )
        raise InvalidGraphError(
            f"graph {block.id(0)} has '{spec.label}', but the graphs read first do not. Give "
            f"every graph the same keys, or {spec.exclusion}"
        )


def align(block: Block, structure: Structure, *, sizes_only: bool = False) -> Block:
    """The same graphs under `structure`. A type that they lack has zero rows."""
    if block.structure == structure:
        return block
    _check_for_extras(block, structure)
    positions = {spec[:2]: index for index, spec in enumerate(block.structure.fields)}
    present = {None, *(spec.store for spec in block.structure.fields)}
    values, originals = [], {}
    for target, wanted in enumerate(structure.fields):
        index = positions.get(wanted[:2])
        if index is None:
            if wanted.store in present and wanted.form != "count":
                fail_on_missing_key(wanted, block.id(0), None)
            values.append(_no_rows(wanted, block.size, sizes_only))
            continue
        values.append(_convert(block, index, wanted, sizes_only))
        if index in block.originals:
            originals[target] = block.originals[index]
    zeros = Offsets.uniform(block.size, 0)
    counts = {key: block.counts.get(key, zeros) for key in structure.count_keys()}
    return Block(structure, block.size, values, counts, block.ids, originals, block.left_out)


def join(blocks: Sequence[Block], *, sizes_only: bool = False) -> Block:
    structure = merge(blocks)
    return Block.concat([align(block, structure, sizes_only=sizes_only) for block in blocks])

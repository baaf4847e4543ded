"""Catches features that do not line up with their graph's nodes or edges."""

from isobatch._base.field import Fields
from isobatch._columns.block import Block
from isobatch._native import InvalidGraphError
from isobatch._schema.layout import Layout, example, unpadded_layout
from isobatch._schema.level_names import FEATURE_LEVELS


def features_of(layout: Layout) -> list[tuple[int, int]]:
    """The fields that must be as long as a dimension, each with that dimension."""
    pairs = []
    for index, spec in layout.tensor_fields():
        wanted = layout.override(spec).level
        if wanted is None and spec.form == "rows" and not layout.structure.has_hooks:
            wanted = FEATURE_LEVELS.get(spec.name)  # type: ignore[assignment]
        dimension = {"node": layout.nodes, "edge": layout.edges}.get(wanted or "", {}).get(
            spec.store
        )
        if dimension is not None:
            pairs.append((index, dimension))
    return pairs


def _lines_up(block: Block, overrides: Fields) -> bool:
    layout = unpadded_layout(block.structure, overrides)
    return all(
        block.lengths(index).first_difference(layout.dimensions[level].sizes(block)) is None
        for index, level in features_of(layout)
    )


def schema_basis(block: Block, whole: Block, overrides: Fields) -> Block:
    """The graphs to infer the schema of `block` from, which was selected from `whole`.

    Splits of one dataset get one schema, unless a split was taken to leave damaged graphs out.
    """
    return whole if whole is not block and _lines_up(whole, overrides) else block


def check_features(
    layout: Layout, block: Block, features: list[tuple[int, int]]
) -> list[tuple[str, str]]:
    """Raises for a few graphs that are out of line, and returns a warning if most are.

    The first is damaged data. The second is what transforms such as `AddSelfLoops` leave behind.
    """
    warnings = []
    for index, level in features:
        dimension = layout.dimensions[level]
        lengths, sizes = block.lengths(index), dimension.sizes(block)
        position = lengths.first_difference(sizes)
        if position is None:
            continue
        spec, found, wanted = block.structure.fields[index], lengths.sizes(), sizes.sizes()
        text = (
            f"graph {block.id(position)}: '{spec.label}' has {found[position]} rows, but the graph "
            f"has {wanted[position]} {dimension.name}, so in a batch they do not line up. If it is "
            f"meant to have a length of its own, pass {example(spec, level='own')}"
        )
        if layout.override(spec).level or 2 * (found == wanted).sum() >= block.size:
            raise InvalidGraphError(text)
        warnings.append((f"length {spec.label}", text))
    return warnings

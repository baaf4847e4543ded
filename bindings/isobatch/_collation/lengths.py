"""Catches features that do not line up with their graph's nodes or edges."""

from isobatch._base.field import Fields
from isobatch._collation.layout import Layout, example, unpadded_layout
from isobatch._native import InvalidGraphError
from isobatch._reading.block import Block

_FEATURES = {"x": "node", "edge_attr": "edge", "edge_weight": "edge"}


def features_of(layout: Layout) -> list[tuple[int, int]]:
    """The fields that must be as long as a dimension, each with that dimension."""
    pairs = []
    for index, spec in layout.tensor_fields():
        wanted = layout.override(spec).level
        if wanted is None and spec.form == "rows" and not layout.structure.has_hooks:
            wanted = _FEATURES.get(spec.name)  # type: ignore[assignment]
        dimension = {"node": layout.nodes, "edge": layout.edges}.get(wanted or "", {}).get(
            spec.store
        )
        if dimension is not None:
            pairs.append((index, dimension))
    return pairs


def lines_up(block: Block, overrides: Fields) -> bool:
    layout = unpadded_layout(block.structure, overrides)
    return all(
        block.lengths(index).first_difference(layout.dimensions[level].sizes(block)) is None
        for index, level in features_of(layout)
    )


def check_features(
    layout: Layout, block: Block, features: list[tuple[int, int]]
) -> list[tuple[str, str]]:
    """Raises for a few graphs that are out of line, and returns a notice if most are.

    The first is damaged data. The second is what transforms such as `AddSelfLoops` leave behind.
    """
    notices = []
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
        notices.append((f"length {spec.label}", text))
    return notices

"""Joins a layout to the native collator, and its arrays to a PyG batch."""

from typing import Any

from isobatch import _native
from isobatch._collation.assembler import Assembler, PaddingStyle
from isobatch._collation.recipe import Selection
from isobatch._collation.widths import mark_if_wider
from isobatch._columns.block import Block, Indices
from isobatch._compat.dlpack import BRIDGE
from isobatch._native import Collated
from isobatch._schema.budget import Part
from isobatch._schema.layout import Layout, native_schema
from isobatch._schema.lengths import check_features, features_of
from isobatch._schema.settings import Settings
from isobatch._transforms.transformed import Transformed


class BlockCollator:
    """Makes PyG batches from blocks that have the layout's structure."""

    def __init__(
        self, layout: Layout, settings: Settings, padding: tuple[Part, PaddingStyle] | None = None
    ) -> None:
        part, style = padding or (None, None)
        self.layout, self._warnings = layout, settings.warnings
        # With padding, the native table checks every field against its level.
        self._features = [] if part else features_of(layout)
        self._schema = part.schema if part else native_schema(layout, {})
        self._widths = style.widths if style else {}
        self._assembler = assembler = Assembler(layout, settings.follow_batch, style)
        self.native = _native.Collator(
            self._schema, part.padding if part else None, assembler.recipe.outputs
        )
        self.build = assembler.build
        self.reads_selection = assembler.recipe.reads_selection
        is_plain = not any(spec.special for spec in layout.structure.fields)
        self.can_join = is_plain and not self.reads_selection
        """Whether `build` can take the arrays of several batches, joined by the collator."""

    def table(self, block: Block) -> _native.Table:
        """Checks the block, and readies it for native code."""
        self._check(block)
        return self.layout.native_table(self._schema, block)

    def transformed_table(self, transformed: Transformed, seed: int) -> _native.TransformedTable:
        self._check(transformed.block)
        return transformed.table(self.layout, self._schema, seed)

    def _check(self, block: Block) -> None:
        layout = self.layout
        self._warnings.warn_all(check_features(layout, block, self._features))
        for count, level in layout.matched_counts.items():
            dimension = layout.dimensions[level]
            position = block.counts[count].first_difference(dimension.sizes(block))
            if position is not None:
                given = block.counts[count].sizes()[position]
                raise _native.InvalidGraphError(
                    f"graph {block.id(position)}: __inc__ gives {given} for '{count[2][0]}', but "
                    f"in the graphs read first it gave the number of {dimension.name}. Read all "
                    "with GraphTable.from_dataset"
                )
        if any(block.counts["nodes", key].largest > width for key, width in self._widths.items()):
            build, self.can_join = self._assembler.build, False
            self.build = lambda values, num_real, selection: mark_if_wider(
                build(values, num_real, selection)
            )

    def run(self, table: _native.Table | _native.TransformedTable, graphs: Indices) -> Collated:
        return self.native.collate(BRIDGE, table, graphs)

    def finish(self, collated: Collated, block: Block, graphs: Indices) -> Any:
        is_trimmed = collated.trimmed_graphs > 0
        chosen = Selection(block, graphs, is_trimmed) if self.reads_selection else None
        return self.build(collated.arrays, collated.num_real_graphs, chosen)

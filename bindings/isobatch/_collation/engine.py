"""Joins a layout to the native collator."""

from typing import Any

from isobatch import _native
from isobatch._collation.assembler import Assembler, PaddingStyle
from isobatch._collation.layout import Layout, native_schema
from isobatch._collation.lengths import check_features, features_of
from isobatch._collation.recipe import Selection
from isobatch._collation.settings import Settings
from isobatch._compat.dlpack import BRIDGE
from isobatch._reading.block import Block, Indices

Collated = tuple[list[Any], int, int, tuple[int, list[int]] | None]
"""The arrays, the number of real graphs, the padding degree, and what was trimmed."""


class Engine:
    """Collates blocks that have the layout's structure."""

    def __init__(
        self,
        layout: Layout,
        settings: Settings,
        padding: tuple[_native.Padding, PaddingStyle] | None = None,
        schema: _native.Schema | None = None,
    ) -> None:
        self.layout = layout
        self._notices = settings.notices
        # With padding, the native table checks every field against its level.
        self._features = [] if padding else features_of(layout)
        self.schema = schema or native_schema(layout, {})
        native_padding, style = padding or (None, None)
        self._assembler = Assembler(layout, settings.follow_batch, style)
        self.reads_selection = self._assembler.recipe.reads_selection
        self.collator = _native.Collator(
            self.schema, native_padding, self._assembler.recipe.outputs
        )
        self.build = self._assembler.build
        is_plain = not any(spec.special for spec in layout.structure.fields)
        self.can_join = is_plain and not self.reads_selection
        """Whether `build` can take the arrays of several batches, joined by the collator."""

    def table(self, block: Block) -> _native.Table:
        layout = self.layout
        self._notices.give_all(check_features(layout, block, self._features))
        sizes = [dimension.sizes(block) for dimension in layout.dimensions]
        for count, dimension in layout.matched_counts.items():
            position = block.counts[count].first_difference(sizes[dimension])
            if position is not None:
                given = block.counts[count].sizes()[position]
                raise _native.InvalidGraphError(
                    f"graph {block.id(position)}: __inc__ gives {given} for '{count[2][0]}', but "
                    "in the graphs read first it gave the number of "
                    f"{layout.dimensions[dimension].name}. Read all with GraphTable.from_dataset"
                )
        columns = [block.values[index] for index in layout.placements]
        return _native.Table(self.schema, block.size, sizes, columns, block.ids)

    def run(self, table: _native.Table, graphs: Indices) -> Collated:
        return self.collator.collate(BRIDGE, table, graphs)

    def finish(self, collated: Collated, block: Block, graphs: Indices) -> Any:
        arrays, num_real, _, trimmed = collated
        chosen = Selection(block, graphs, trimmed is not None) if self.reads_selection else None
        return self.build(arrays, num_real, chosen)

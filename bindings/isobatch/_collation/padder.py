"""Collation into PyG batches of one shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from isobatch import _native
from isobatch._base.checks import Fill
from isobatch._base.options import FixedSizeOptions
from isobatch._base.stats import Tally
from isobatch._collation.assembler import PaddingStyle
from isobatch._collation.engine import Engine
from isobatch._collation.layout import Layout
from isobatch._collation.settings import Settings
from isobatch._collation.slots import PaddingRules as PaddingRules
from isobatch._collation.slots import Slots
from isobatch._native import DimensionKind
from isobatch._reading.block import Block, FieldSpec, Indices
from isobatch._reading.chunk import GRAPH, Chunk, rebuild
from isobatch._reading.conform import align
from isobatch._reading.tensors import carrier_value

_NO_GRAPHS = np.empty(0, dtype=np.int64)


class Padder(Slots):
    """Pads chunks of items under one schema, with an engine for each part of an item."""

    def __init__(
        self,
        sample: Chunk,
        layouts: Sequence[Layout],
        options: FixedSizeOptions,
        rules: PaddingRules,
        settings: Settings,
        *,
        complete: bool,
    ) -> None:
        """`complete` says that `sample` has the sizes of the whole dataset."""
        self._tree = sample.tree
        super().__init__(
            sample.blocks,
            layouts,
            options,
            rules,
            settings,
            complete=complete,
            names_parts=sample.tree != GRAPH,
        )
        self.engines: list[Engine] = []
        for layout, block, (schema, padding) in zip(
            layouts, sample.blocks, self.parts, strict=True
        ):
            specs = enumerate(layout.structure.fields)
            samples = {i: block.values[i][0] for i, spec in specs if spec.form == "object"}
            style = PaddingStyle(
                options.num_graphs, rules.add_masks, options.pad_graph_defaults, samples
            )
            self.engines.append(Engine(layout, settings, (padding, style), schema))

    def _fill(self, layout: Layout, index: int, spec: FieldSpec) -> Fill | None:
        options, placement = self.options, layout.placements[index]
        kind = layout.dimensions[placement.level].kind
        fill = super()._fill(layout, index, spec)
        if spec.special is None or placement.offset_by:
            return fill
        by_level = {
            DimensionKind.Nodes: options.node_pad_value,
            DimensionKind.Edges: options.edge_pad_value,
            DimensionKind.Graphs: options.graph_pad_value,
        }
        return carrier_value(
            by_level.get(kind, 0) if fill is None else fill, spec.special, spec.label
        )

    def has_layouts(self, tree: Any, layouts: Sequence[Layout]) -> bool:
        return tree == self._tree and [engine.layout for engine in self.engines] == list(layouts)

    def conform(self, chunk: Chunk, *, hollow: bool = False) -> Chunk:
        chunk.require_tree(self._tree)
        pairs = zip(chunk.blocks, self.engines, strict=True)
        return Chunk(chunk.tree, [align(b, e.layout.structure, hollow=hollow) for b, e in pairs])

    def sizes(self, chunk: Chunk) -> list[_native.Offsets]:
        return [limit.dimension.sizes(chunk.blocks[limit.part]) for limit in self.limits]

    def tables(self, chunk: Chunk) -> list[_native.Table]:
        return [e.table(block) for e, block in zip(self.engines, chunk.blocks, strict=True)]

    def fits(self, tables: Sequence[_native.Table], items: Indices) -> bool:
        return all(
            e.collator.fits(table, items) for e, table in zip(self.engines, tables, strict=True)
        )

    def collate(
        self, chunk: Chunk, tables: Sequence[_native.Table], items: Indices, tally: Tally
    ) -> Any:
        batches = []
        for part, engine in enumerate(self.engines):
            collated = engine.run(tables[part], items)
            batches.append(engine.finish(collated, chunk.blocks[part], items))
            self.observe(collated, tally, part)
        return batches[0] if self._tree == GRAPH else rebuild(self._tree, iter(batches))

    def empty_batch(self, tally: Tally) -> Any:
        blocks = [Block.without_graphs(engine.layout.structure) for engine in self.engines]
        chunk = Chunk(self._tree, blocks)
        return self.collate(chunk, self.tables(chunk), _NO_GRAPHS, tally)

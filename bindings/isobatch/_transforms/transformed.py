"""A block as native transforms will leave it."""

from collections import defaultdict, deque
from dataclasses import replace
from typing import Any

from isobatch import _native
from isobatch._columns import rules
from isobatch._columns.block import TENSOR_FORMS, Block, FieldSpec, ValueType
from isobatch._native import Column, Offsets, TransformedTable, UnsupportedError
from isobatch._schema.layout import Layout
from isobatch._transforms.steps import Step, native_transform

_NODES = ("nodes", None)
_PLACEHOLDER: ValueType = ("uint8", (), ())


def _is_plain(spec: FieldSpec) -> bool:
    return spec.form == "rows" and len(spec.path) == 1


def _require_covered(block: Block) -> None:
    structure = block.structure
    if structure.is_hetero or structure.has_hooks or structure.count_keys() != [_NODES]:
        raise UnsupportedError(
            "native transforms need homogeneous graphs with a number of nodes, that are batched by "
            "PyG's own rules"
        )
    for spec in structure.fields:
        if spec.form == "foreign" or spec.special or spec.records_gradients:
            raise UnsupportedError(f"'{spec.label}' is not a plain tensor on the CPU")


def _counted_by(block: Block) -> str:
    """The key that PyG finds the number of nodes by; none if the graphs state it."""
    fields = block.structure.fields
    keys = [spec.path[0] for spec in fields if _is_plain(spec)]
    if any(spec.form == "count" for spec in fields):
        return ""
    if block.structure.stores[0].guessed:
        return next((key for key in rules.COUNTING_INDICES if key in keys), "")
    return rules.node_count_key(keys) or ""


def _graphs_of(block: Block) -> _native.Graphs:
    placeholder = Column.empty(_PLACEHOLDER, block.size)
    attributes = [
        (spec.path[0], value if spec.form in TENSOR_FORMS else placeholder, not _is_plain(spec))
        for spec, value in zip(block.structure.fields, block.values, strict=True)
    ]
    return _native.Graphs(block.counts[_NODES], attributes, _counted_by(block))


class Transformed:
    """Stored graphs and the steps that they go through on their way into a batch.

    `block` has the fields, objects and sizes of the result, but no tensors.
    """

    def __init__(
        self,
        stored: Block,
        steps: list[Step],
        exclude: frozenset[str],
        *,
        exact: bool,
        like: "Transformed | None" = None,
    ) -> None:
        """Raises `UnsupportedError` if only the transforms' Python code can serve these graphs.

        Without `exact`, sizes that take work to find are bounds. `like` has the same graphs and
        steps, and lends its sizes.
        """
        _require_covered(stored)
        self.steps = steps
        self._graphs = _graphs_of(stored)
        self._chain = _native.Chain(list(map(native_transform, steps)))
        self.is_random = self._chain.is_random
        self._measured: tuple[Offsets, list[tuple[str, ValueType, Offsets]]] = (
            like._measured if like else self._chain.measure(self._graphs, exact)
        )
        whole = self._describe(stored)
        self.block = whole.without(exclude)
        fields = enumerate(whole.structure.fields)
        self._positions = [position for position, spec in fields if spec.path[0] not in exclude]

    def _describe(self, stored: Block) -> Block:
        nodes, attributes = self._measured
        store = stored.structure.stores[0]
        known: dict[str, deque[tuple[FieldSpec, Any]]] = defaultdict(deque)
        for spec, value in zip(stored.structure.fields, stored.values, strict=True):
            known[spec.path[0]].append((spec, value))
        fields, values = [], []
        for key, value_type, lengths in attributes:
            if known[key]:
                spec, value = known[key].popleft()
            elif key == "edge_index" or not (rules.names_indices(key) or "batch" in key):
                spec, value = rules.stock_spec(store, (key,), key, "rows", _empty(value_type)), None
            else:
                raise UnsupportedError(f"PyG would take the new '{key}' for indices")
            fields.append(spec._replace(type=value_type) if _is_plain(spec) else spec)
            values.append(lengths if spec.form in TENSOR_FORMS else value)
        if rules.node_count_key(spec.path[0] for spec in fields if _is_plain(spec)):
            store = store._replace(guessed=False)
        structure = stored.structure._replace(stores=(store,), fields=tuple(fields))
        return replace(stored, structure=structure, values=values, counts={_NODES: nodes})

    def table(self, layout: Layout, schema: _native.Schema, seed: int) -> TransformedTable:
        """What a collator for `block` takes in place of a native table."""
        dimensions = [
            self._positions[source]
            if isinstance(source, int)
            else (TransformedTable.ONE_ROW if source is None else TransformedTable.NODES)
            for source in (dimension.source for dimension in layout.dimensions)
        ]
        fields = [self._positions[index] for index in layout.placements]
        return TransformedTable(self._graphs, self._chain, seed % 2**64, schema, fields, dimensions)


def _empty(value_type: ValueType) -> Column:
    return Column.empty(value_type, 1)

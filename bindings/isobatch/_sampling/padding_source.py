"""Pads samples that a transform, a user's sampler or a feature store has made in PyG's form."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any

import numpy as np

from isobatch import _native
from isobatch._base.stats import StatsRecorder
from isobatch._columns.block import Indices, StoreKey, label
from isobatch._compat.stores import stores_of
from isobatch._native import DimensionKind, Filling, InvalidGraphError, Plan
from isobatch._sampling.collator import SampleBudget, SampleCollator
from isobatch._sampling.columns import SampleColumns
from isobatch._sampling.graph import GraphSizes, as_integers, as_pairs
from isobatch._sampling.indexed import Neighborhoods
from isobatch._sampling.inputs import Inputs, ListRows
from isobatch._sampling.pyg_form import MakeSample
from isobatch._sampling.schema import (
    HOP_KEYS,
    SampleDimension,
    SampleSchema,
    SchemaReader,
    Supplied,
)
from isobatch._sampling.source import SampleTask
from isobatch._sampling.unpadded_source import Made, UnpaddedSource
from isobatch._schema.settings import Settings

_TRIES_FOR_DISTINCT_SIZES = 8


def _given_hops(sample: Any, schema: SampleSchema) -> list[list[int]]:
    stores = stores_of(sample)
    return [
        [int(size) for size in stores[d.store].get(HOP_KEYS[d.kind], ())]
        for d in schema.dimensions
        if d.kind in HOP_KEYS
    ]


def _has_ties(sizes: GraphSizes, count: int) -> bool:
    """Whether a number of rows could be that of two levels."""
    nodes = sizes.num_nodes
    return count in nodes.values() or (
        None in nodes and sizes.num_edges.get(None) in (count, nodes[None])
    )


class PaddingSource(UnpaddedSource):
    """Pads samples that Python code makes. The first decides the keys and shapes of all."""

    def __init__(
        self,
        make: MakeSample,
        graph: Neighborhoods | None,
        inputs: Inputs,
        settings: Settings,
        *,
        mirrors: bool,
    ) -> None:
        """With `mirrors`, trimming keeps an edge and its reverse together."""
        super().__init__(make, graph, inputs, settings)
        self._mirrors = mirrors
        self._reader = SchemaReader(settings, of_samples=True)
        if self._graph is not None:
            self._reader.learn_from(self._graph.schema())
        self._first: SampleSchema | None = None
        self._num_hops: list[int] = []
        self._writing: tuple[SampleCollator, SampleColumns, dict[str, Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_writing": None}

    def prepare(self, batch_size: int) -> None:
        if self.count == 0:
            raise ValueError("there are no inputs, so there is no sample to take the shapes from")
        size = min(batch_size, self.count)
        for attempt in range(_TRIES_FOR_DISTINCT_SIZES):
            sample = self.sample((np.arange(size) + attempt * size) % self.count, attempt)
            if not _has_ties(GraphSizes.of(sample), size):
                break
        self._first = self._read(sample, size)[0]
        self._num_hops = [len(sizes) for sizes in _given_hops(sample, self._first)]
        self.disjoint |= any("batch" in store for store in sample.node_stores)

    def graph_sizes(self) -> GraphSizes:
        assert self._first is not None
        return self._first.sizes

    def _sizes_of(self, sample: Any) -> GraphSizes:
        """With the types in the order of the first sample."""
        sizes = GraphSizes.of(sample)
        if self._first is None:
            return sizes
        first = self._first.sizes
        for kind in ("num_nodes", "num_edges"):
            if odd := getattr(first, kind).keys() ^ getattr(sizes, kind).keys():
                raise InvalidGraphError(f"only some samples have the type {odd.pop()!r}")
        nodes = {key: sizes.num_nodes[key] for key in first.num_nodes}
        edges = {key: sizes.num_edges[key] for key in first.num_edges}
        return replace(first, num_nodes=nodes, num_edges=edges)

    def _read(self, sample: Any, count: int) -> tuple[SampleSchema, list[ListRows], dict[Any, int]]:
        sizes, inputs, stores = self._sizes_of(sample), self._inputs, stores_of(sample)
        first = len(sizes.num_nodes) + len(sizes.num_edges)
        try:
            rows, seeds = inputs.rows_in(sample, count)
            given = [
                spec
                if spec.value is Supplied.Ends
                else replace(spec, value=stores[spec.store][spec.key])
                for spec in inputs.specs(first)
                if spec.key not in self.settings.exclude
            ]
        except KeyError as error:
            raise InvalidGraphError(
                f"a sample lacks {error}, which a transform must keep"
            ) from None
        lists = [replace(d, rows=n) for d, (n, _) in zip(inputs.lists(sizes), rows, strict=True)]
        return self._reader.read(sample, sizes, lists, given, inputs.replaced_keys()), rows, seeds

    def sample_sizes(self, plan: Plan, seed: int, batch_size: int, copies: bool) -> list[list[int]]:
        def sizes(step: int) -> list[int]:
            inputs, own_seed = plan[step], _native.step_seed(seed, step)
            sample = self.sample(inputs, own_seed)
            if 0 < len(inputs) < batch_size:
                native, _ = self._native_sample(sample, len(inputs), own_seed)
                return native.sizes(batch_size, copies)
            found = self._sizes_of(sample)
            return [*found.num_nodes.values(), *found.num_edges.values()]

        return list(map(sizes, range(len(plan))))

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]:
        return (self._graph or self._inputs).most_seeds(batch_size)

    def set_budget(self, budget: SampleBudget | None) -> None:
        assert self._first is not None
        assert budget is not None
        self.budget = budget
        self._reader.report(self._first, budget.options)
        columns = SampleColumns(self._first, budget.options)
        collator = SampleCollator(columns, budget, disjoint=self.disjoint)
        self._writing = collator, columns, columns.signature()

    def _native_sample(
        self, sample: Any, count: int, seed: int
    ) -> tuple[_native.Sample, SampleSchema]:
        schema, lists, seeds = self._read(sample, count)
        stores, mirrors = stores_of(sample), iter(schema.sizes.mirrors())
        nodes, edges, others = [], [], []
        num_graphs = count if self.disjoint else 1
        for d, hops in zip(schema.dimensions, self._hop_sizes(sample, schema), strict=False):
            store = stores[d.store]
            if d.kind == DimensionKind.Nodes:
                graphs = self._graphs(store, d) if self.disjoint else None
                nodes.append(_native.SampledNodes(d.rows, hops, seeds.get(d.store, 0), graphs))
            else:
                ends = as_pairs(f"'{label(d.store, 'edge_index')}'", store["edge_index"])
                mirror = next(mirrors) if self._mirrors else None
                edges.append(_native.SampledEdges(d.rows, hops, d.ends or (0, 0), *ends, mirror))
        for d, (rows, pairs) in zip(schema.dimensions[-len(lists) :], lists, strict=True):
            sources, targets = pairs or (None, None)
            others.append(_native.SampledEdges(rows, [], d.ends or (0, 0), sources, targets, None))
        return _native.Sample(nodes, edges, others, num_graphs, seed), schema

    def _hop_sizes(self, sample: Any, schema: SampleSchema) -> list[list[int]]:
        """If a transform has made any of them wrong, all rows count as the first hop's."""
        given = _given_hops(sample, schema)
        wanted = list(zip(self._num_hops, schema.dimensions, strict=False))
        if all(
            len(sizes) == count and (sum(sizes) == d.rows or not sizes)
            for sizes, (count, d) in zip(given, wanted, strict=True)
        ):
            return given
        return [[d.rows, *[0] * count][:count] for count, d in wanted]

    @staticmethod
    def _graphs(store: Any, dimension: SampleDimension) -> Indices:
        graphs = as_integers("'batch'", store.get("batch", ()))
        if graphs.shape != (dimension.rows,):
            raise InvalidGraphError(
                f"a disjoint sample has {dimension.rows} {dimension.name}, but its "
                f"'{label(dimension.store, 'batch')}' has the shape {list(graphs.shape)}"
            )
        return np.ascontiguousarray(graphs)

    def _empty_sample(self) -> _native.Sample:
        assert self._first is not None
        by_kind: dict[DimensionKind, list[Any]] = {kind: [] for kind in DimensionKind}
        for d, count in zip(self._first.dimensions, chain(self._num_hops, repeat(0)), strict=False):
            by_kind[d.kind].append(
                _native.SampledNodes(0, [0] * count, 0, None)
                if d.kind == DimensionKind.Nodes
                else _native.SampledEdges(0, [0] * count, d.ends or (0, 0), None, None, None)
            )
        kinds = DimensionKind.Nodes, DimensionKind.Edges, DimensionKind.Own
        return _native.Sample(by_kind[kinds[0]], by_kind[kinds[1]], by_kind[kinds[2]], 0, 0)

    def _pad(self, stand_ins: set[int], recorder: StatsRecorder, made: Made) -> Any:
        assert self._writing is not None
        assert self.budget is not None
        collator, columns, expected = self._writing
        if made.sample is None:
            sample = self._empty_sample()
        else:
            sample, schema = self._native_sample(*made)
            columns = SampleColumns(_in_order_of(schema, columns.schema), self.budget.options)
            _require_same(columns.signature(), expected)
        stands_in = made.sample is not None and made.seed in stand_ins
        collated = collator.run(sample, columns, Filling.StandIn if stands_in else Filling.Repeats)
        collator.record(collated, recorder)
        return collator.build(collated, columns)

    def _batches(self, task: SampleTask) -> Iterator[Any]:
        if self._writing is None:
            self.set_budget(self.budget)
        # Workers may deliver out of order, so a sample is known by its seed.
        seed_of = task.share.seed_of
        stand_ins = {seed_of(i) for i, x in enumerate(task.fillings) if x is Filling.StandIn}
        return map(partial(self._pad, stand_ins, task.recorder), self._samples(task))


def _in_order_of(schema: SampleSchema, first: SampleSchema) -> SampleSchema:
    ranks = {(spec.store, spec.key): rank for rank, spec in enumerate(first.specs)}
    schema.specs.sort(key=lambda spec: ranks.get((spec.store, spec.key), len(ranks)))
    return schema


def _require_same(found: dict[str, Any], expected: dict[str, Any]) -> None:
    if found == expected:
        return
    if odd := found.keys() ^ expected.keys():
        raise InvalidGraphError(f"only some samples have '{odd.pop()}', but batches have one shape")
    key = next(key for key in found if found[key] != expected[key])
    raise InvalidGraphError(
        f"'{key}' changes its shape or dtype between samples. If it has a row for each node or "
        "edge, say which with fields; otherwise list its key in exclude_keys"
    )

"""A large graph with the native index that samples it: by neighbourhoods, or by clusters."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from isobatch import _native
from isobatch._base.state import checksum
from isobatch._columns.block import StoreKey
from isobatch._compat.graphs import values_of
from isobatch._compat.stores import stores_of
from isobatch._epochs.identity import tensor_checksum
from isobatch._reading.memory import EditWatch
from isobatch._sampling.graph import GraphSizes, as_integers
from isobatch._sampling.inputs import Inputs
from isobatch._sampling.neighbors import NeighborRules, fan_outs_by_type
from isobatch._sampling.schema import SampleField, SampleSchema, SchemaReader
from isobatch._schema.settings import Settings


class GraphIndex(NamedTuple):
    """What is built once from a graph's edges."""

    native: _native.SampleSource
    sizes: GraphSizes


class IndexedGraph:
    """A graph to sample from. Its index is built on first use, and again if the edges change."""

    count: int
    """Of the inputs."""
    disjoint = False
    is_random = False

    def __init__(self, data: Any, settings: Settings) -> None:
        self.data = data
        self.settings = settings
        self._built: GraphIndex | None = None
        self._watch: EditWatch | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_built": None, "_watch": None}

    def _structure(self) -> Callable[[], list[Any]]:
        """Reads the values that the index is built from, without a reference to this object."""
        raise NotImplementedError

    def _build(self) -> GraphIndex:
        raise NotImplementedError

    def _read(self, reader: SchemaReader, sizes: GraphSizes) -> SampleSchema:
        raise NotImplementedError

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]:
        """By type, the nodes that a batch can never do without."""
        return {}

    def identity(self) -> dict[str, Any]:
        raise NotImplementedError

    def refresh(self) -> None:
        watch = self._watch
        if self._built is None or watch is None or not watch.sees_writes or watch.has_changed():
            self._built = None
            self._built = self._build()
            self._watch = EditWatch(self._structure(), of_parameters=True)

    def index(self) -> GraphIndex:
        if self._built is None:
            self.refresh()
        assert self._built is not None
        return self._built

    def schema(self) -> SampleSchema:
        return self._read(SchemaReader(self.settings, of_samples=False), self.index().sizes)

    def values(self) -> list[Any]:
        """The graph's values, to which its schema refers."""
        return [v for held in values_of([*stores_of(self.data).values()]) for v in held.values()]


class Neighborhoods(IndexedGraph):
    """A graph that is sampled around seed nodes or links."""

    def __init__(self, data: Any, rules: NeighborRules, inputs: Inputs, settings: Settings) -> None:
        super().__init__(data, settings)
        self.rules, self.inputs = rules, inputs
        self.count, self.disjoint = inputs.count, rules.disjoint
        self.is_random = inputs.is_random or rules.is_random(GraphSizes.of(data))
        self.index_bytes = 0

    def _structure(self) -> Callable[[], list[Any]]:
        data, keys = self.data, ("num_nodes", *self.rules.keys)
        return lambda: [store.get(key) for store in stores_of(data).values() for key in keys]

    def _build(self) -> GraphIndex:
        sizes = GraphSizes.of(self.data)
        times = self.rules.times(self.data, sizes, self.inputs.times)
        sampler = self.rules.sampler(self.data, sizes, times, self.settings.warnings)
        self.index_bytes = sampler.num_bytes
        return GraphIndex(self.inputs.source(sampler, sizes, times), sizes)

    def _read(self, reader: SchemaReader, sizes: GraphSizes) -> SampleSchema:
        inputs, first = self.inputs, len(sizes.num_nodes) + len(sizes.num_edges)
        lists = inputs.lists(sizes)
        if lists[0].store not in sizes.stores:
            sizes = replace(sizes, stores=(*sizes.stores, lists[0].store))
        if self.rules.weight_attr is not None:
            reader.expect(self.rules.weight_attr, "edge")
        return reader.read(self.data, sizes, lists, inputs.specs(first), inputs.replaced_keys())

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]:
        seeds = self.inputs.most_seeds(batch_size)
        if self.disjoint or not self.inputs.merges_seeds:
            return seeds
        return {key: min(count, self.index().sizes.num_nodes[key]) for key, count in seeds.items()}

    def identity(self) -> dict[str, Any]:
        sizes, stores, rules, edges = self.index().sizes, stores_of(self.data), self.rules, 0
        for key in sizes.num_edges:
            edges = tensor_checksum(stores[key]["edge_index"], edges)
        fan_outs = fan_outs_by_type(rules.num_neighbors, list(sizes.num_edges))
        return {
            "number of nodes": sum(sizes.num_nodes.values()),
            "checksum of edges": edges,
            "checksum of inputs": self.inputs.checksum(),
            "way of sampling": repr(replace(rules, num_neighbors=fan_outs, is_sorted=False)),
        }


class Clusters(IndexedGraph):
    """A partitioned graph, whose inputs are its clusters."""

    def __init__(self, cluster_data: Any, settings: Settings) -> None:
        super().__init__(cluster_data.data, settings)
        self._partition = cluster_data.partition
        self.count = len(cluster_data)

    def _structure(self) -> Callable[[], list[Any]]:
        partition = self._partition
        return lambda: [partition.indptr, partition.index, partition.partptr]

    def _build(self) -> GraphIndex:
        starts, others, bounds = (as_integers("a partition", part) for part in self._structure()())
        count = len(starts) - 1
        owners = np.repeat(np.arange(count), np.diff(starts))
        adjacency = _native.Adjacency("edge_index", others, owners, count, count)
        by_source = self._partition.sparse_format == "csr"
        sizes = GraphSizes(type(self.data), (None,), {None: count}, {None: len(others)})
        return GraphIndex(
            _native.SampleSource.clusters(adjacency, bounds.tolist(), by_source), sizes
        )

    def _read(self, reader: SchemaReader, sizes: GraphSizes) -> SampleSchema:
        orders = {"n_id": self._partition.node_perm, "e_id": self._partition.edge_perm}
        ids = [
            SampleField(None, key, dimension, order, fill=-1)
            for dimension, (key, order) in enumerate(orders.items())
            if key not in self.data
        ]
        return reader.read(self.data, sizes, [], ids, keeps_batch=True)

    def identity(self) -> dict[str, Any]:
        edges = tensor_checksum(self._partition.index)
        return {"checksum of clusters": checksum(self._partition.partptr.cpu(), start=edges)}

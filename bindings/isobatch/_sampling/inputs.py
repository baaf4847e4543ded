"""What a loader's batches are sampled around: seed nodes, or links."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isobatch import _native
from isobatch._base.state import checksum
from isobatch._columns.block import Indices, StoreKey, ends_of
from isobatch._compat.stores import stores_of
from isobatch._native import DimensionKind
from isobatch._sampling.graph import (
    GraphSizes,
    as_array,
    as_integers,
    as_pairs,
    as_vector,
)
from isobatch._sampling.neighbors import Times
from isobatch._sampling.schema import SampleDimension, SampleField, Supplied

ListRows = tuple[int, tuple[Indices, Indices] | None]
"""The length of one list of a sample, and its ends."""


class Inputs(Protocol):
    """What a loader's sampler chooses among, and the keys that a batch has for it."""

    count: int
    times: NDArray[Any] | None
    is_random: bool
    merges_seeds: bool
    """Whether a node is a seed only once in a graph."""

    def lists(self, sizes: GraphSizes) -> list[SampleDimension]: ...

    def specs(self, first: int) -> Iterator[SampleField]:
        """The fields that a batch has for its inputs. `first` is the first list's dimension."""

    def replaced_keys(self) -> list[tuple[StoreKey, str]]:
        """The graph's keys that a batch never takes over, even if `specs` gives none such."""

    def source(
        self, sampler: _native.NeighborSampler, sizes: GraphSizes, times: Times
    ) -> _native.SampleSource: ...

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]: ...

    def rows_in(self, sample: Any, count: int) -> tuple[list[ListRows], dict[StoreKey, int]]:
        """For a sample of `count` inputs in PyG's form: its lists, and its seeds by type."""

    def checksum(self) -> int: ...


def _tensor(values: Any) -> Tensor | None:
    """The loader's own copy, unless gradients are to reach the user's."""
    tensor = None if values is None else torch.as_tensor(values)
    return tensor if tensor is None or tensor.requires_grad else tensor.clone()


def _input_ids(given: Any, count: int) -> Any:
    if given is None:
        return Supplied.Ids
    return torch.tensor(as_integers("input_id", as_vector("input_id", given, count)))


class NodeInputs:
    """Seed nodes."""

    is_random = merges_seeds = False

    def __init__(self, node_type: StoreKey, nodes: Any, times: Any, input_id: Any) -> None:
        """`nodes` are indices."""
        self._type = node_type
        self._nodes = np.array(as_integers("input_nodes", nodes))
        if self._nodes.ndim != 1:
            raise ValueError(
                f"input_nodes must be a vector, not of shape {list(self._nodes.shape)}"
            )
        self.count = len(self._nodes)
        self.times = None if times is None else as_vector("input_time", times, self.count).copy()
        self._seed_time = _tensor(times)
        self._ids = _input_ids(input_id, self.count)

    @classmethod
    def parse(cls, sizes: GraphSizes, given: Any, times: Any, input_id: Any) -> "NodeInputs":
        node_type, nodes = None, given
        if isinstance(given, str):
            node_type, nodes = given, None
        elif isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[0], str):
            node_type, nodes = given
        elif None not in sizes.num_nodes:
            raise ValueError(
                "on a heterogeneous graph, input_nodes must be a node type, or a node type and its "
                f"nodes. The types are {list(sizes.num_nodes)}"
            )
        sizes.node_number(node_type)
        count = sizes.num_nodes[node_type]
        nodes = np.arange(count) if nodes is None else as_array(nodes)
        if nodes.dtype == np.uint8 and count > 2 and nodes.shape == (count,) and nodes.max() < 2:
            raise TypeError("input_nodes looks like a mask, but is uint8. Make it bool, or int64")
        if nodes.dtype == bool:
            if nodes.shape != (count,):
                raise ValueError(
                    f"input_nodes is a mask of the shape {list(nodes.shape)}, but there are "
                    f"{count} nodes"
                )
            nodes = np.flatnonzero(nodes)
            input_id = nodes if input_id is None else input_id
        return cls(node_type, nodes, times, input_id)

    def lists(self, sizes: GraphSizes) -> list[SampleDimension]:
        masks = ("seed_mask",)
        return [
            SampleDimension("seeds", DimensionKind.Own, self._type, self.count, None, masks, int)
        ]

    def specs(self, first: int) -> Iterator[SampleField]:
        yield SampleField(self._type, "input_id", first, self._ids, fill=-1)
        if self._seed_time is not None:
            yield SampleField(self._type, "seed_time", first, self._seed_time)

    def replaced_keys(self) -> list[tuple[StoreKey, str]]:
        return [(self._type, key) for key in ("input_id", "seed_time", "batch_size")]

    def source(
        self, sampler: _native.NeighborSampler, sizes: GraphSizes, times: Times
    ) -> _native.SampleSource:
        of_seeds = times.inputs
        if of_seeds is None and (times.nodes or times.edges):
            if self._type not in times.nodes:
                raise ValueError("the seeds have no time of their own, so they need input_time")
            known = times.nodes[self._type]
            of_seeds = known.take(self._nodes, mode="clip") if len(known) else self._nodes
        number = sizes.node_number(self._type)
        return _native.SampleSource.nodes(sampler, number, self._nodes, of_seeds)

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]:
        return {self._type: batch_size}

    def rows_in(self, sample: Any, count: int) -> tuple[list[ListRows], dict[StoreKey, int]]:
        return [(count, None)], {self._type: count}

    def checksum(self) -> int:
        return checksum(self._nodes)


def _plane(index: int, ends: Tensor) -> Tensor:
    return ends[index]


def _by_link(amount: int, ends: Tensor) -> Tensor:
    return ends[1] if amount == 1 else ends[1].view(-1, amount)


@dataclass(frozen=True, slots=True)
class _Negatives:
    """How negative links are drawn."""

    mode: str = "none"
    amount: float = 0
    weights: tuple[Any, Any] = (None, None)

    @classmethod
    def parse(cls, given: Any, ratio: float | None) -> "_Negatives":
        from torch_geometric.sampler import NegativeSampling

        rules = NegativeSampling("binary", ratio) if ratio else NegativeSampling.cast(given)
        if rules is None:
            return cls()
        if not math.isfinite(rules.amount):
            raise ValueError(f"the amount of negatives must be finite, not {rules.amount}")
        weights = _tensor(rules.src_weight), _tensor(rules.dst_weight)
        return cls(rules.mode.value, rules.amount, weights)

    def count(self, links: int) -> int:
        return math.ceil(links * self.amount)

    def scored(self, links: int) -> int:
        return self.count(links) + (0 if self.mode == "triplet" else links)


def _full_edge_type(given: Any, known: list[Any]) -> Any:
    """As in PyG, a relation alone or the two ends will do if they fit only one type."""
    parts = (given,) if isinstance(given, str) else tuple(given)
    fitting = [key for key in known if parts in (key[1:2], key[::2])]
    if len(parts) == 3 or len(fitting) == 1:
        return parts if len(parts) == 3 else fitting[0]
    if len(parts) == 2 and not fitting:
        return parts[0], "to", parts[1]
    raise ValueError(f"{given!r} is not one of the edge types {known}")


def parse_links(data: Any, sizes: GraphSizes, given: Any) -> tuple[StoreKey, Any]:
    """The edge type and the links of `edge_label_index`."""
    edge_type, links = None, given
    if None not in sizes.num_nodes:
        if not isinstance(given, tuple | list) or len(given) < 2:
            raise ValueError(
                "on a heterogeneous graph, edge_label_index must be an edge type, or an edge type "
                f"and its links. The types are {list(sizes.num_edges)}"
            )
        edge_type, links = (given, None) if isinstance(given[-1], str) else given
        edge_type = _full_edge_type(edge_type, data.edge_types)
    if links is None and edge_type not in sizes.num_edges:
        raise ValueError("the graph has no such edges to take as links: give edge_label_index")
    return edge_type, stores_of(data)[edge_type]["edge_index"] if links is None else links


class LinkInputs:
    """Links, with their labels and negatives."""

    merges_seeds = True

    def __init__(self, edge_type: StoreKey, links: Any, loader: Any) -> None:
        """The loader's attributes are named as PyG's arguments."""
        self._type = edge_type
        self._ends = tuple(ends.copy() for ends in as_pairs("edge_label_index", links))
        self.count = len(self._ends[0])
        times = loader.edge_label_time
        self.times = (
            None if times is None else as_vector("edge_label_time", times, self.count).copy()
        )
        self._link_time = _tensor(times)
        self._ids = _input_ids(loader.input_id, self.count)
        self._negatives = _Negatives.parse(loader.neg_sampling, loader.neg_sampling_ratio)
        self.is_random = self._negatives.mode != "none"
        self._is_triplet = self._negatives.mode == "triplet"
        self._excludes_own = bool(loader.exclude_own_links)
        self._labels = self._checked_labels(_tensor(loader.edge_label))

    def _checked_labels(self, labels: Tensor | None) -> Tensor | None:
        if labels is not None and self._is_triplet:
            raise ValueError(
                "triplets have no edge_label: their keys tell positives from negatives"
            )
        if labels is not None and labels.shape[:1] != (self.count,):
            raise ValueError(
                f"edge_label has the shape {list(labels.shape)}, but there are {self.count} links"
            )
        if self._negatives.mode != "binary":
            return labels
        if labels is None:
            return torch.ones(self.count)
        # As in PyG, classes that start at 0 move up to leave 0 to the negatives.
        return labels + 1 if labels.numel() and labels.min() == 0 else labels

    def lists(self, sizes: GraphSizes) -> list[SampleDimension]:
        ends, scored = sizes.end_numbers(self._type), self._negatives.scored
        pair_masks = () if self._is_triplet else ("edge_label_index_mask",)
        label_masks = () if self._labels is None else ("edge_label_mask",)
        own = partial(SampleDimension, kind=DimensionKind.Own, store=self._type, rows=self.count)
        return [
            own("links", ends=ends, masks=("seed_mask",), slots=int),
            own("scored pairs", ends=ends, masks=pair_masks, slots=scored),
            own("labels", masks=label_masks, slots=scored),
        ]

    def specs(self, first: int) -> Iterator[SampleField]:
        links, pairs, labels = range(first, first + 3)
        yield SampleField(self._type, "input_id", links, self._ids, fill=-1)
        if not self._is_triplet:
            yield SampleField(self._type, "edge_label_index", pairs, Supplied.Ends, axis=1)
            if self._labels is not None:
                yield SampleField(self._type, "edge_label", labels, self._labels)
            if self._link_time is not None:
                yield SampleField(self._type, "edge_label_time", pairs, self._link_time)
            return
        source, target = ends_of(self._type)
        by_link = partial(_by_link, int(self._negatives.amount))
        yield SampleField(source, "src_index", links, Supplied.Ends, finish=partial(_plane, 0))
        yield SampleField(target, "dst_pos_index", links, Supplied.Ends, finish=partial(_plane, 1))
        yield SampleField(target, "dst_neg_index", pairs, Supplied.Ends, finish=by_link)
        for store in dict.fromkeys((source, target)) if self._link_time is not None else ():
            yield SampleField(store, "seed_time", links, self._link_time)

    def replaced_keys(self) -> list[tuple[StoreKey, str]]:
        keys = ("input_id", "batch_size", "edge_label_index", "edge_label", "edge_label_time")
        return [(self._type, key) for key in keys]

    def source(
        self, sampler: _native.NeighborSampler, sizes: GraphSizes, times: Times
    ) -> _native.SampleSource:
        negatives, (source, target) = self._negatives, ends_of(self._type)

        def weights(name: str, given: Any, store: StoreKey) -> Any:
            if given is None:
                return None
            return np.ascontiguousarray(as_vector(name, given, sizes.num_nodes[store]), float)

        return _native.SampleSource.links(
            sampler,
            *sizes.end_numbers(self._type),
            self._ends[0],
            self._ends[1],
            times.inputs,
            _native.NegativeMode[negatives.mode],
            negatives.amount,
            (
                weights("src_weight", negatives.weights[0], source),
                weights("dst_weight", negatives.weights[1], target),
            ),
            (times.nodes.get(source), times.nodes.get(target)) if self.is_random else (None, None),
            self._own_relations(sizes) if self._excludes_own else ((), ()),
        )

    def _own_relations(self, sizes: GraphSizes) -> tuple[list[int], list[int]]:
        """The edge types that may hold the links, and those that may hold their reverses."""
        own: Any = self._type

        def is_reverse(key: Any) -> bool:
            # A type without a mirror could be the reverse of any, and so give a link away.
            is_mirror = sizes.mirror_of(key) in (own, None) or key[1] == f"rev_{own[1]}"
            return ends_of(key) == ends_of(own)[::-1] and is_mirror

        types = list(enumerate(sizes.num_edges))
        return [n for n, key in types if key == own], [n for n, key in types if is_reverse(key)]

    def most_seeds(self, batch_size: int) -> dict[StoreKey, int]:
        source, target = ends_of(self._type)
        pairs = batch_size + self._negatives.count(batch_size)
        seeds = {source: batch_size if self._is_triplet else pairs}
        return {**seeds, target: seeds.get(target, 0) + pairs}

    def rows_in(self, sample: Any, count: int) -> tuple[list[ListRows], dict[StoreKey, int]]:
        stores, (source, target) = stores_of(sample), ends_of(self._type)
        if self._is_triplet:
            sources, positives, negatives = (
                as_integers(key, stores[store][key]).ravel()
                for store, key in (
                    (source, "src_index"),
                    (target, "dst_pos_index"),
                    (target, "dst_neg_index"),
                )
            )
            links = sources, positives
            pairs = np.repeat(sources, int(self._negatives.amount)), negatives
        else:
            pairs = as_pairs("edge_label_index", stores[self._type]["edge_label_index"])
            links = pairs[0][:count], pairs[1][:count]
        seeds: dict[StoreKey, int] = {}
        for store, ends in zip((source, target) * 2, (*links, *pairs), strict=True):
            seeds[store] = max(seeds.get(store, 0), int(ends.max(initial=-1)) + 1)
        return [(count, links), (len(pairs[1]), pairs), (len(pairs[1]), None)], seeds

    def checksum(self) -> int:
        return checksum(*self._ends, [self._negatives.count(1024)], [1] * self._excludes_own)

"""Turns the arguments of PyG's neighbour sampler into the native one."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isobatch import _native
from isobatch._base.warnings import WarnOnce, warn
from isobatch._columns.block import Indices, StoreKey, ends_of, label
from isobatch._compat.stores import stores_of
from isobatch._native import InvalidGraphError
from isobatch._sampling.graph import GraphSizes, as_array, as_pairs, as_vector

_MAX_FAN_OUT = 2**31 - 1


def _fan_outs(name: str, values: Any) -> list[int]:
    if isinstance(values, str | Mapping) or np.ndim(values) != 1:
        raise TypeError(f"{name} must be a list with a number for each hop, not {values!r}")
    try:
        counts = [operator.index(value) for value in values]
    except TypeError:
        raise TypeError(f"{name} must hold integers, not {values!r}") from None
    for count in counts:
        if not -1 <= count <= _MAX_FAN_OUT:
            raise ValueError(
                f"{name} holds {count}, but a fan-out must be from 0 to {_MAX_FAN_OUT}, or -1 for "
                "all neighbours"
            )
    return counts


def _edge_type(key: Any) -> tuple[str, ...]:
    parts = tuple(key.split("__")) if isinstance(key, str) else tuple(key)
    return (parts[0], "to", parts[1]) if len(parts) == 2 else parts


def fan_outs_by_type(num_neighbors: Any, edge_types: Sequence[StoreKey]) -> list[list[int]]:
    """Takes a list, a dict by edge type, or PyG's `NumNeighbors`."""
    default = getattr(num_neighbors, "default", None)
    values = num_neighbors.values if hasattr(num_neighbors, "default") else num_neighbors
    if not isinstance(values, Mapping):
        return [_fan_outs("num_neighbors", values)] * len(edge_types)
    by_type: dict[Any, Any] = {_edge_type(key): value for key, value in values.items()}
    known = set(edge_types)
    if unknown := [key for key in by_type if key not in known]:
        raise ValueError(
            f"num_neighbors names {unknown[0]}, which is not an edge type of the graph"
        )
    if default is None and (missing := [key for key in edge_types if key not in by_type]):
        raise ValueError(f"num_neighbors has no entry for the edge type {missing[0]}")
    result = [_fan_outs(f"num_neighbors[{key}]", by_type.get(key, default)) for key in edge_types]
    if len({len(hops) for hops in result}) > 1:
        lengths = sorted({len(hops) for hops in result})
        raise ValueError(f"num_neighbors must give all edge types as many hops, not {lengths}")
    return result


def comparable(times: Mapping[Any, NDArray[Any]]) -> dict[Any, Indices]:
    """Integers in the order of the times, which may be floats."""
    if all(array.dtype.kind != "f" for array in times.values()):
        return {key: np.ascontiguousarray(array, np.int64) for key, array in times.items()}
    result = {}
    for key, array in times.items():
        if np.isnan(array).any():
            raise InvalidGraphError(f"a time is NaN, at position {int(np.isnan(array).argmax())}")
        bits = (array.astype(np.float64) + 0.0).view(np.int64)
        result[key] = np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits)
    return result


@dataclass(frozen=True, slots=True)
class Times:
    """The times of nodes, edges and inputs. Each is empty or None without temporal sampling."""

    nodes: dict[StoreKey, Indices]
    edges: dict[StoreKey, Indices]
    inputs: Indices | None


@dataclass(frozen=True, slots=True)
class NeighborRules:
    """How neighbours are drawn."""

    num_neighbors: Any
    replace: bool
    subgraph: str
    disjoint: bool
    temporal_strategy: str
    time_attr: str | None
    weight_attr: str | None
    is_sorted: bool

    @classmethod
    def of(cls, loader: Any) -> "NeighborRules":
        """From the attributes of a loader, which are named as PyG's arguments."""
        subgraph = getattr(loader.subgraph_type, "value", loader.subgraph_type)
        if not loader.directed:
            warn("directed=False is now subgraph_type='induced'", DeprecationWarning)
            subgraph = "induced"
        for name, value, choices in (
            ("subgraph_type", subgraph, tuple(_native.SubgraphType.__members__)),
            ("temporal_strategy", loader.temporal_strategy, ("uniform", "last")),
        ):
            if value not in choices:
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")
        return cls(
            loader.num_neighbors,
            bool(loader.replace),
            subgraph,
            bool(loader.disjoint) or loader.time_attr is not None,
            loader.temporal_strategy,
            loader.time_attr,
            loader.weight_attr,
            bool(loader.is_sorted),
        )

    @property
    def keys(self) -> list[str]:
        """The attributes that the index is built from."""
        return [key for key in ("edge_index", self.time_attr, self.weight_attr) if key is not None]

    def is_random(self, sizes: GraphSizes) -> bool:
        hops = fan_outs_by_type(self.num_neighbors, list(sizes.num_edges))
        return any(count > 0 for counts in hops for count in counts)

    def times(self, data: Any, sizes: GraphSizes, of_inputs: NDArray[Any] | None) -> Times:
        key, stores = self.time_attr, stores_of(data)
        if key is None:
            return Times({}, {}, None)
        nodes, edges = (
            {t: count for t, count in counts.items() if key in stores[t]}
            for counts in (sizes.num_nodes, sizes.num_edges)
        )
        if None in nodes and None in edges:
            length = len(np.atleast_1d(as_array(data[key])))
            on_edges = length == edges[None] and ("edge" in key or length != nodes[None])
            nodes, edges = ({}, edges) if on_edges else (nodes, {})
        if bool(nodes) == bool(edges):
            found = "both nodes and edges have" if nodes else "no nodes or edges have"
            raise ValueError(f"time_attr is {key!r}, which {found}")
        arrays: dict[Any, NDArray[Any]] = {
            t: as_vector(f"'{label(t, key)}'", stores[t][key], count)
            for t, count in (nodes or edges).items()
        }
        converted = comparable(arrays if of_inputs is None else {**arrays, (): of_inputs})
        inputs = converted.pop((), None)
        return Times(converted, {}, inputs) if nodes else Times({}, converted, inputs)

    def _weights(self, data: Any, sizes: GraphSizes) -> dict[StoreKey, NDArray[np.float64]]:
        key, stores = self.weight_attr, stores_of(data)
        if key is None:
            return {}
        weights = {
            t: np.ascontiguousarray(as_vector(f"'{label(t, key)}'", stores[t][key], count), float)
            for t, count in sizes.num_edges.items()
            if key in stores[t]
        }
        if not weights:
            raise ValueError(f"weight_attr is {key!r}, which no edges have")
        return weights

    def sampler(
        self, data: Any, sizes: GraphSizes, times: Times, warnings: WarnOnce
    ) -> _native.NeighborSampler:
        types, stores, weights = list(sizes.num_edges), stores_of(data), self._weights(data, sizes)
        relations = []
        for key, fan_outs, mirror in zip(
            types, fan_outs_by_type(self.num_neighbors, types), sizes.mirrors(), strict=True
        ):
            name, (source, target) = label(key, "edge_index"), ends_of(key)
            adjacency = _native.Adjacency(
                name,
                *as_pairs(f"'{name}'", stores[key]["edge_index"]),
                sizes.num_nodes[source],
                sizes.num_nodes[target],
                edge_times=times.edges.get(key),
                source_times=times.nodes.get(source),
                weights=weights.get(key),
                is_sorted=self.is_sorted,
            )
            if mirror is None and self.subgraph == "bidirectional":
                text = f"the edge type {key} has no single reverse type, so it stays directional"
                warnings.warn(text, text)
            relations.append(_native.Relation(*sizes.end_numbers(key), adjacency, fan_outs, mirror))
        return _native.NeighborSampler(
            list(sizes.num_nodes.values()),
            relations,
            _native.SubgraphType[self.subgraph],
            self.replace,
            self.disjoint,
            self.temporal_strategy == "last",
        )

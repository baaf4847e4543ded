"""Makes samples as PyG's loaders give them, without padding, and runs a transform on them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from isobatch._columns.block import Indices
from isobatch._compat.stores import stores_of
from isobatch._native import InvalidGraphError
from isobatch._sampling.indexed import Neighborhoods
from isobatch._sampling.inputs import Inputs
from isobatch._sampling.native_source import NativeSampledSource

MakeSample = Callable[[Indices, int], Any]
"""From inputs and a random seed to a sample."""


class NativeSamples:
    """Makes samples in PyG's form with the native sampler, for a transform to work on."""

    def __init__(self, graph: Neighborhoods, *, counts_links: bool) -> None:
        """With `counts_links`, a sample of links has a `batch_size`, as a fixed-size batch does."""
        self._source, self._counts_links = NativeSampledSource(graph), counts_links
        self._link_type = graph.inputs.lists(graph.index().sizes)[0].store

    def __call__(self, inputs: Indices, seed: int) -> Any:
        sample = self._source.sample(inputs, seed)
        if self._counts_links:
            stores_of(sample)[self._link_type]["batch_size"] = len(inputs)
        return sample


def sample_with_pyg(loader: Callable[[list[int]], Any], inputs: Indices, seed: int) -> Any:
    """PyG's loader draws from the global generators, which the caller has seeded."""
    return loader(inputs.tolist())


def transform_freely(
    make: MakeSample, transform: Callable[[Any], Any], inputs: Indices, seed: int
) -> Any:
    """Runs a transform whose result is not padded, and so may be anything."""
    return transform(make(inputs, seed))


def _carry_ids(old_edges: Tensor, ids: Tensor, new_edges: Tensor) -> Tensor:
    """A new edge has the id of an old one with the same ends, or else -1."""
    if len(ids) == 0:
        return ids.new_full(new_edges.shape[1:], -1)
    old, new = ((edges[0].long() << 32) + edges[1] for edges in (old_edges, new_edges))
    old, order = old.sort(stable=True)
    places = torch.searchsorted(old, new).clamp(max=len(old) - 1)
    return ids[order[places]].masked_fill(old[places] != new, -1)


class TransformedSamples:
    """Runs a transform on the samples of another, and checks that the seeds stay first."""

    def __init__(self, make: MakeSample, transform: Callable[[Any], Any], inputs: Inputs) -> None:
        self._make, self._transform, self._inputs = make, transform, inputs

    def __call__(self, inputs: Indices, seed: int) -> Any:
        sample = self._make(inputs, seed)
        stores = stores_of(sample)
        counts = self._inputs.rows_in(sample, len(inputs))[1]
        seeds = {key: stores[key].get("n_id") for key in counts}
        edges: dict[Any, Any] = {
            key: (s["edge_index"], s["e_id"]) for key, s in stores.items() if "e_id" in s
        }
        result = self._transform(sample)
        if not isinstance(result, Data | HeteroData):
            raise TypeError(f"a transform must return the sample, not {type(result).__name__}")
        for key, store in stores_of(result).items():
            old, new = seeds.get(key), store.get("n_id")
            if not (
                old is None or new is None or torch.equal(old[: counts[key]], new[: counts[key]])
            ):
                raise InvalidGraphError(
                    "the transform moved or dropped a seed, which must stay first"
                )
            # PyG's transforms look after edge_attr, but most know nothing of e_id.
            ends, ids = edges.get(key, (None, None))
            if ids is not None and store.get("e_id") is ids and store["edge_index"] is not ends:
                store["e_id"] = _carry_ids(ends, ids, store["edge_index"])
        return result

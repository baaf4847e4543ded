"""Makes samples as PyG's loaders give them, without padding, and runs a transform on them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from isobatch._collation.sampled_batch import real_part
from isobatch._columns.block import Indices
from isobatch._compat.stores import stores_of
from isobatch._native import InvalidGraphError
from isobatch._sampling.indexed import Neighborhoods
from isobatch._sampling.inputs import Inputs
from isobatch._sampling.native_source import InPlaceSampler

MakeSample = Callable[[Indices, int], Any]
"""From inputs and a random seed to a sample."""


class NativeSamples:
    """Draws natively."""

    def __init__(self, graph: Neighborhoods) -> None:
        self._graph = graph
        self._sampler: InPlaceSampler | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_sampler": None}

    def __call__(self, inputs: Indices, seed: int) -> Any:
        sampler = self._sampler = self._sampler or InPlaceSampler(self._graph, None)
        collated = sampler.collate(inputs, seed)
        return real_part(sampler.collator.build(collated, sampler.columns))


class PygSamples:
    """Draws with a loader of PyG's."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __call__(self, inputs: Indices, seed: int) -> Any:
        return self._loader(inputs.tolist())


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

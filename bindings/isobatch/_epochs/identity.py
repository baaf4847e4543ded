"""What tells one dataset from another when a state is loaded."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import SubsetRandomSampler, WeightedRandomSampler
from torch_geometric.data.data import BaseData

from isobatch._base.state import checksum
from isobatch._columns.scan import is_indexed
from isobatch._compat.stores import stores_of
from isobatch._epochs.samplers import samplers_within
from isobatch._reading.chunk import leaves_of
from isobatch._reading.datasets import holds_its_items, ids_of, read_in_place

_PROBES = 16
_VALUES_A_TENSOR = 4096
_SETTINGS = ("batch_size", "drop_last", "num_samples", "replacement", "seed", "shuffle")


def tensor_checksum(tensor: Tensor, start: int = 0) -> int:
    """Of its shape and some of its integers. Floats may differ a little between machines."""
    if tensor.is_nested:
        return start
    start = checksum(tensor.shape, start=start)
    is_integer = not (tensor.is_floating_point() or tensor.is_complex() or tensor.is_quantized)
    if not is_integer or str(tensor.layout) != "torch.strided" or tensor.numel() == 0:
        return start
    values = tensor.as_tensor() if hasattr(tensor, "as_tensor") else tensor
    values = values.cpu().numpy().flat[:: max(tensor.numel() // _VALUES_A_TENSOR, 1)]
    return checksum(values, start=start)


def _tensors_in(item: Any) -> list[Tensor]:
    if isinstance(item, BaseData):
        stores = sorted(stores_of(item).items(), key=lambda named: str(named[0]))
        item = [store[key] for _, store in stores for key in sorted(store.keys())]
    nested = [tensor for graph in leaves_of(item, BaseData) for tensor in _tensors_in(graph)]
    return nested + list(leaves_of(item, Tensor))


def keys_checksum(keys: Sequence[Any], start: int = 0) -> int:
    """Of a dataset's indices, or of its keys if those are text."""
    text = "\0".join(key for key in keys if isinstance(key, str))
    return checksum(ids_of(keys), start=zlib.crc32(text.encode(errors="replace"), start))


def sampler_checksum(outermost: Any) -> int:
    """Of the settings that decide the order, beside generators. Every rank gets the same."""
    found = 0
    for sampler in samplers_within(outermost):
        settings = [getattr(sampler, name, None) for name in _SETTINGS]
        plain = [value if isinstance(value, int) else None for value in settings]
        found = zlib.crc32(repr([type(sampler).__name__, plain]).encode(), found)
        if type(sampler) is WeightedRandomSampler:
            found = zlib.crc32(sampler.weights.float().cpu().numpy().tobytes(), found)
        keys = sampler.indices if type(sampler) is SubsetRandomSampler else sampler
        if isinstance(keys, Sequence | np.ndarray | Tensor):
            found = keys_checksum(list(keys), found)
    return found


def dataset_identity(dataset: Any) -> dict[str, Any]:
    """What a state records of a dataset. It reads a few graphs, if that runs no user code."""
    if not is_indexed(dataset):
        return {"number of graphs": None, "stream": type(dataset).__name__}
    identity = {"number of graphs": len(dataset)}
    if holds_its_items(dataset) or read_in_place(dataset, frozenset()) is not None:
        found = 0
        for index in np.linspace(0, len(dataset) - 1, min(len(dataset), _PROBES), dtype=np.int64):
            for tensor in _tensors_in(dataset[int(index)]):
                found = tensor_checksum(tensor, found)
        identity["checksum of graphs"] = found
    return identity

"""What tells one dataset from another when a state is loaded."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.utils import _pytree as pytree
from torch_geometric.data.data import BaseData

from isobatch._reading.datasets import holds_its_items, read_in_place
from isobatch._reading.scan import is_indexed
from isobatch._resume import checksum

_PROBES = 16
_VALUES_A_TENSOR = 4096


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
        stores = sorted(item.stores, key=lambda store: str(store._key))
        item = [store[key] for store in stores for key in sorted(store.keys())]
    leaves = pytree.tree_leaves(item, is_leaf=lambda value: isinstance(value, BaseData))
    nested = [
        tensor for leaf in leaves if isinstance(leaf, BaseData) for tensor in _tensors_in(leaf)
    ]
    return nested + [leaf for leaf in leaves if isinstance(leaf, Tensor)]


def dataset_identity(dataset: Any) -> dict[str, Any]:
    """Looks at a few graphs, if that runs none of the user's code."""
    if not is_indexed(dataset):
        return {"number of graphs": None}
    identity = {"number of graphs": len(dataset)}
    if holds_its_items(dataset) or read_in_place(dataset, frozenset()) is not None:
        found = 0
        for index in np.linspace(0, len(dataset) - 1, min(len(dataset), _PROBES), dtype=np.int64):
            for tensor in _tensors_in(dataset[int(index)]):
                found = tensor_checksum(tensor, found)
        identity["checksum of graphs"] = found
    return identity

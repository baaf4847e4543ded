"""`DictDataset`: graphs in the user's own containers, which come back as batches of dicts."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset
from torch_geometric.data import Data

from isobatch._columns.rules import N_KEYS
from isobatch._columns.scan import is_indexed
from isobatch._compat.graph_parts import fields_of
from isobatch._native import InvalidGraphError

_OF_ATOMS = ("atomic_numbers", "z", "positions")


class DictGraph(Data):
    """A graph whose batches the loaders deliver as dicts."""


def as_dict(batch: Any) -> Any:
    """A batch of `DictGraph`s as a dict, and any other as it is."""
    if not isinstance(batch, DictGraph):
        return batch
    return {key: x for key, x in fields_of(batch.stores[0]).items() if key != "num_nodes"}


def _value_of(value: Any) -> Any:
    is_numeric = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"
    return torch.from_numpy(np.array(value, value.dtype.newbyteorder("="))) if is_numeric else value


class DictDataset(Dataset[Any]):
    """Lets the loaders take dicts of tensors, or any other objects, as graphs.

    A batch is a dict with the keys of a PyG batch, `batch`, `ptr` and the masks included. The keys
    follow PyG's rules: one with "index" in its name is offset. The nodes are counted by
    `num_nodes`, `x`, `pos`, `positions`, `z` or `atomic_numbers`.

    Args:
        dataset: Anything with a length and `dataset[i]`.
        to_dict: Turns an item into a dict of tensors, NumPy arrays and plain values. It is not
            needed if the items are dicts.
    """

    def __init__(
        self, dataset: Any, to_dict: Callable[[Any], Mapping[str, Any]] | None = None
    ) -> None:
        if not is_indexed(dataset):
            raise TypeError(
                f"DictDataset needs len() and dataset[i], which a {type(dataset).__name__} lacks"
            )
        self.dataset, self.to_dict = dataset, to_dict

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return torch.utils.data.Subset(self, range(len(self))[index])
        item = self.dataset[index]
        item = item if self.to_dict is None else self.to_dict(item)
        if not isinstance(item, Mapping) or not all(isinstance(key, str) for key in item):
            remedy = "Pass to_dict=" if self.to_dict is None else "That is what to_dict returned"
            raise InvalidGraphError(
                f"item {index} is a {type(item).__name__}, and not a dict with names for keys. "
                f"{remedy}"
            )
        graph = DictGraph()
        fields = fields_of(graph.stores[0])
        fields.update({key: _value_of(x) for key, x in item.items() if x is not None})
        if "num_nodes" in fields and isinstance(fields["num_nodes"], Tensor):
            fields["num_nodes"] = fields["num_nodes"].item()
        elif "num_nodes" not in fields and N_KEYS.isdisjoint(fields):
            for key in filter(fields.__contains__, _OF_ATOMS):
                fields["num_nodes"] = len(fields[key])
        return graph

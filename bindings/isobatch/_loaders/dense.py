"""`DenseDataLoader`: graphs of one size, stacked."""

from typing import Any

from torch_geometric.loader.dense_data_loader import collate_fn as pyg_collate_fn

from isobatch._collation.dense import DenseCollater
from isobatch._loaders.variable import DataLoader


class DenseDataLoader(DataLoader):
    """PyG's `DenseDataLoader`: the same batches in the same order, with a state to resume from.

    Each key is stacked along a new first axis, so it must have one shape in all graphs.

    Args:
        dataset: Graphs of one size, such as those that the transform `ToDense` gives.
        batch_size: The graphs in a batch.
        shuffle: Whether each epoch has a new order.
        **kwargs: Any argument of `torch.utils.data.DataLoader`.
    """

    _collater_class = DenseCollater
    _takes_bounds = False

    def __init__(
        self, dataset: Any, batch_size: int = 1, shuffle: bool = False, **kwargs: Any
    ) -> None:
        for name in ("follow_batch", "exclude_keys", "fields"):
            if kwargs.get(name) is not None:
                raise TypeError(f"DenseDataLoader takes no {name}")
        if kwargs.get("collate_fn") is pyg_collate_fn:
            del kwargs["collate_fn"]
        super().__init__(dataset, batch_size, shuffle, **kwargs)

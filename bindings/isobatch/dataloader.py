"""In place of `poptorch_geometric.dataloader`. These names are in `isobatch` too."""

from isobatch import (
    DataLoader,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    OverSizeStrategy,
)

__all__ = [
    "DataLoader",
    "FixedSizeDataLoader",
    "FixedSizeOptions",
    "FixedSizeStrategy",
    "OverSizeStrategy",
]

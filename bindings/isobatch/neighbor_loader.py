"""In place of `poptorch_geometric.neighbor_loader`. These names are in `isobatch` too."""

from isobatch import FixedSizeNeighborLoader, FixedSizeOptions, NeighborLoader, OverSizeStrategy

__all__ = ["FixedSizeNeighborLoader", "FixedSizeOptions", "NeighborLoader", "OverSizeStrategy"]

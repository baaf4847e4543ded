"""In place of `poptorch_geometric.cluster_loader`. These names are in `isobatch` too."""

from isobatch import FixedSizeClusterLoader, FixedSizeOptions, OverSizeStrategy

__all__ = ["FixedSizeClusterLoader", "FixedSizeOptions", "OverSizeStrategy"]

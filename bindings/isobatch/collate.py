"""In place of `poptorch_geometric.collate`. These names are in `isobatch` too."""

from isobatch import CombinedBatchingCollater, FixedSizeCollater, make_exclude_keys

__all__ = ["CombinedBatchingCollater", "FixedSizeCollater", "make_exclude_keys"]

"""In place of `poptorch_geometric.fixed_size_options`. These names are in `isobatch` too."""

from isobatch import FixedSizeOptions

__all__ = ["FixedSizeOptions"]

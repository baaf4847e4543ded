"""Small conveniences under PopTorch Geometric's names."""

from collections.abc import Iterable
from typing import Any

from isobatch._base import checks
from isobatch.nn._dim_size import _SetDimSize, set_aggregation_dim_size

# Released pickles look for `_SetDimSize` here.
__all__ = ["_SetDimSize", "make_exclude_keys", "set_aggregation_dim_size"]


def make_exclude_keys(include_keys: Iterable[str], data: Any) -> list[str]:
    """The keys of `data` that are not in `include_keys`, for a loader's `exclude_keys`."""
    return sorted(set(data.keys()) - checks.keys("include_keys", include_keys))

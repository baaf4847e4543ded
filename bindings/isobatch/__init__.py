"""Fast, fixed-size graph batching for PyTorch Geometric.

Names are imported on first use, so `import isobatch` loads neither PyTorch nor PyG.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isobatch._native import InvalidGraphError, OverSizeError
from isobatch._native import version as __version__

if TYPE_CHECKING:
    from isobatch._field import Field
    from isobatch._fixed_collater import FixedSizeCollater
    from isobatch._fixed_loader import FixedSizeDataLoader
    from isobatch._helpers import make_exclude_keys, set_aggregation_dim_size
    from isobatch._loader import DataLoader
    from isobatch._notices import IsobatchWarning
    from isobatch._options import FixedSizeOptions
    from isobatch._packing import pack
    from isobatch._sampler import FixedBatchSampler, StreamPackingSampler
    from isobatch._stats import LoaderStats
    from isobatch._strategies import FixedSizeStrategy, OverSizeStrategy
    from isobatch._table import GraphTable
    from isobatch._unpad import unpad

_MODULES = {
    "DataLoader": "_loader",
    "Field": "_field",
    "FixedBatchSampler": "_sampler",
    "FixedSizeCollater": "_fixed_collater",
    "FixedSizeDataLoader": "_fixed_loader",
    "FixedSizeOptions": "_options",
    "FixedSizeStrategy": "_strategies",
    "GraphTable": "_table",
    "IsobatchWarning": "_notices",
    "LoaderStats": "_stats",
    "OverSizeStrategy": "_strategies",
    "StreamPackingSampler": "_sampler",
    "make_exclude_keys": "_helpers",
    "pack": "_packing",
    "set_aggregation_dim_size": "_helpers",
    "unpad": "_unpad",
}

__all__ = [
    "DataLoader",
    "Field",
    "FixedBatchSampler",
    "FixedSizeCollater",
    "FixedSizeDataLoader",
    "FixedSizeOptions",
    "FixedSizeStrategy",
    "GraphTable",
    "InvalidGraphError",
    "IsobatchWarning",
    "LoaderStats",
    "OverSizeError",
    "OverSizeStrategy",
    "StreamPackingSampler",
    "__version__",
    "make_exclude_keys",
    "pack",
    "set_aggregation_dim_size",
    "unpad",
]


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module("isobatch.nn")
    if name not in _MODULES:
        raise AttributeError(f"module 'isobatch' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"isobatch.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

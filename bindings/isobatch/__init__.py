"""Fast, fixed-size graph batching for PyTorch Geometric.

Names are imported on first use, so `import isobatch` loads neither PyTorch nor PyG.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from isobatch._moved import install_aliases as _install_aliases
from isobatch._native import InvalidGraphError, InvalidTableError, OverSizeError
from isobatch._native import version as __version__

if TYPE_CHECKING:
    from isobatch._array_loader import ArrayLoader
    from isobatch._base.field import Field
    from isobatch._base.options import FixedSizeOptions
    from isobatch._base.stats import LoaderStats
    from isobatch._base.strategies import FixedSizeStrategy, OverSizeStrategy
    from isobatch._base.warnings import IsobatchWarning
    from isobatch._cluster_data import ClusterData
    from isobatch._cluster_loader import FixedSizeClusterLoader
    from isobatch._fixed_collater import FixedSizeCollater
    from isobatch._fixed_loader import FixedSizeDataLoader
    from isobatch._link_loader import FixedSizeLinkNeighborLoader
    from isobatch._loader import DataLoader
    from isobatch._masks.padding import StaticError
    from isobatch._neighbor_loader import FixedSizeNeighborLoader
    from isobatch._packing import pack
    from isobatch._sampler import FixedBatchSampler, StreamPackingSampler
    from isobatch._static.batches import use_padding
    from isobatch._static.check import check_static
    from isobatch._static.helpers import make_exclude_keys, set_aggregation_dim_size
    from isobatch._static.model import make_static
    from isobatch._static.report import StaticReport
    from isobatch._table import GraphTable
    from isobatch._unpad import unpad

_MODULES = {
    "ArrayLoader": "_array_loader",
    "ClusterData": "_cluster_data",
    "DataLoader": "_loader",
    "Field": "_base.field",
    "FixedBatchSampler": "_sampler",
    "FixedSizeClusterLoader": "_cluster_loader",
    "FixedSizeCollater": "_fixed_collater",
    "FixedSizeDataLoader": "_fixed_loader",
    "FixedSizeLinkNeighborLoader": "_link_loader",
    "FixedSizeNeighborLoader": "_neighbor_loader",
    "FixedSizeOptions": "_base.options",
    "FixedSizeStrategy": "_base.strategies",
    "GraphTable": "_table",
    "IsobatchWarning": "_base.warnings",
    "LoaderStats": "_base.stats",
    "OverSizeStrategy": "_base.strategies",
    "StaticError": "_masks.padding",
    "StaticReport": "_static.report",
    "StreamPackingSampler": "_sampler",
    "check_static": "_static.check",
    "make_exclude_keys": "_static.helpers",
    "make_static": "_static.model",
    "pack": "_packing",
    "set_aggregation_dim_size": "_static.helpers",
    "unpad": "_unpad",
    "use_padding": "_static.batches",
}

__all__ = [
    "ArrayLoader",
    "ClusterData",
    "DataLoader",
    "Field",
    "FixedBatchSampler",
    "FixedSizeClusterLoader",
    "FixedSizeCollater",
    "FixedSizeDataLoader",
    "FixedSizeLinkNeighborLoader",
    "FixedSizeNeighborLoader",
    "FixedSizeOptions",
    "FixedSizeStrategy",
    "GraphTable",
    "InvalidGraphError",
    "InvalidTableError",
    "IsobatchWarning",
    "LoaderStats",
    "OverSizeError",
    "OverSizeStrategy",
    "StaticError",
    "StaticReport",
    "StreamPackingSampler",
    "__version__",
    "check_static",
    "make_exclude_keys",
    "make_static",
    "pack",
    "set_aggregation_dim_size",
    "unpad",
    "use_padding",
]

_install_aliases()


def __getattr__(name: str) -> Any:
    if name in ("datasets", "ipu", "nn"):
        return import_module(f"isobatch.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'isobatch' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"isobatch.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

"""Fast, fixed-size graph batching for PyTorch Geometric.

Names are imported on first use, so `import isobatch` loads neither PyTorch nor PyG.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from isobatch._moved import install_aliases as _install_aliases
from isobatch._native import InvalidGraphError, InvalidTableError, OverSizeError
from isobatch._native import version as __version__

if TYPE_CHECKING:
    from isobatch._base.field import Field
    from isobatch._base.options import FixedSizeOptions
    from isobatch._base.stats import LoaderStats
    from isobatch._base.strategies import FixedSizeStrategy, OverSizeStrategy
    from isobatch._base.warnings import IsobatchWarning
    from isobatch._capture.step import capture_step
    from isobatch._collation.unpad import unpad
    from isobatch._loaders.arrays import ArrayLoader
    from isobatch._loaders.cluster import ClusterLoader, FixedSizeClusterLoader
    from isobatch._loaders.cluster_data import ClusterData
    from isobatch._loaders.collater import CombinedBatchingCollater, FixedSizeCollater
    from isobatch._loaders.dense import DenseDataLoader
    from isobatch._loaders.fixed_size import FixedSizeDataLoader
    from isobatch._loaders.link import FixedSizeLinkNeighborLoader, LinkNeighborLoader
    from isobatch._loaders.neighbor import FixedSizeNeighborLoader, NeighborLoader
    from isobatch._loaders.packing_sampler import PackingSampler
    from isobatch._loaders.samplers import FixedBatchSampler, StreamPackingSampler
    from isobatch._loaders.variable import DataLoader
    from isobatch._masks.padding import StaticError
    from isobatch._reading.dict_graphs import DictDataset
    from isobatch._schema.packing import pack
    from isobatch._static.batches import use_padding
    from isobatch._static.check import check_static
    from isobatch._static.helpers import make_exclude_keys, set_aggregation_dim_size
    from isobatch._static.model import make_static
    from isobatch._static.report import StaticReport
    from isobatch._tables.table import GraphTable
    from isobatch.ipu._stepper import TrainingStepper

_MODULES = {
    "ArrayLoader": "_loaders.arrays",
    "ClusterData": "_loaders.cluster_data",
    "ClusterLoader": "_loaders.cluster",
    "CombinedBatchingCollater": "_loaders.collater",
    "DataLoader": "_loaders.variable",
    "DenseDataLoader": "_loaders.dense",
    "DictDataset": "_reading.dict_graphs",
    "Field": "_base.field",
    "FixedBatchSampler": "_loaders.samplers",
    "FixedSizeClusterLoader": "_loaders.cluster",
    "FixedSizeCollater": "_loaders.collater",
    "FixedSizeDataLoader": "_loaders.fixed_size",
    "FixedSizeLinkNeighborLoader": "_loaders.link",
    "FixedSizeNeighborLoader": "_loaders.neighbor",
    "FixedSizeOptions": "_base.options",
    "FixedSizeStrategy": "_base.strategies",
    "GraphTable": "_tables.table",
    "IsobatchWarning": "_base.warnings",
    "LinkNeighborLoader": "_loaders.link",
    "LoaderStats": "_base.stats",
    "NeighborLoader": "_loaders.neighbor",
    "OverSizeStrategy": "_base.strategies",
    "PackingSampler": "_loaders.packing_sampler",
    "StaticError": "_masks.padding",
    "StaticReport": "_static.report",
    "StreamPackingSampler": "_loaders.samplers",
    "TrainingStepper": "ipu._stepper",
    "capture_step": "_capture.step",
    "check_static": "_static.check",
    "make_exclude_keys": "_static.helpers",
    "make_static": "_static.model",
    "pack": "_schema.packing",
    "set_aggregation_dim_size": "_static.helpers",
    "unpad": "_collation.unpad",
    "use_padding": "_static.batches",
}

__all__ = [
    "ArrayLoader",
    "ClusterData",
    "ClusterLoader",
    "CombinedBatchingCollater",
    "DataLoader",
    "DenseDataLoader",
    "DictDataset",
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
    "LinkNeighborLoader",
    "LoaderStats",
    "NeighborLoader",
    "OverSizeError",
    "OverSizeStrategy",
    "PackingSampler",
    "StaticError",
    "StaticReport",
    "StreamPackingSampler",
    "TrainingStepper",
    "__version__",
    "capture_step",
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
    if name.isidentifier() and not name.startswith("_") and find_spec(f"isobatch.{name}"):
        return import_module(f"isobatch.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'isobatch' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"isobatch.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

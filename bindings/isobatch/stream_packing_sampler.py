"""In place of `poptorch_geometric.stream_packing_sampler`. These names are in `isobatch` too."""

from isobatch import FixedBatchSampler, StreamPackingSampler

__all__ = ["FixedBatchSampler", "StreamPackingSampler"]

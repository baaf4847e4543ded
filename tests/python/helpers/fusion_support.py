"""Batches that are large enough to be fused, and a way to see which kernels run."""

import torch
from static_support import WIDTH, padded_batches, random_graphs
from torch.profiler import ProfilerActivity, profile

from isobatch import unpad

WIDE = 19
FUSED = ("embedding_sum", "graph_attention", "linear", "normalize", "propagate")


class Batches(list):
    @property
    def real(self):
        return [unpad(batch) for batch in self]


def large_batches(graphs=70, per_batch=24):
    torch.manual_seed(0)
    items = random_graphs(graphs)
    for item in items:
        item.wide = torch.randn(item.num_edges, WIDTH, dtype=torch.float64)
        item.types = torch.randint(3, (item.num_nodes, 2))
    return Batches(padded_batches(items, per_batch, node_pad_value=2))


def kernels_of(run):
    """The fused operators of a call, in order. Unlike a mode, the profiler leaves fusion on."""
    with profile(activities=[ProfilerActivity.CPU]) as seen:
        run()
    outermost = [x for x in seen.events() if not (x.cpu_parent and "isobatch" in x.cpu_parent.name)]
    names = [x.name for x in sorted(outermost, key=lambda x: x.time_range.start)]
    return [name[10:] for name in names if name.startswith("isobatch::") and name[10:] in FUSED]

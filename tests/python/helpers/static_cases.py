"""A model around each layer that `make_static` converts. `source` is PyG's `nn` or isobatch's."""

import torch
from static_support import WIDTH, Model
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch import nn

W = WIDTH


def _layer(name, args, fields, **options):
    def make(source=pyg):
        def call(self, batch):
            return self.layer(self.lin(batch.x), *[batch[key] for key in fields])

        return Model(call, lin=torch.nn.Linear(W, W), layer=getattr(source, name)(*args, **options))

    return make


def _conv(name, *fields, **options):
    return _layer(name, (W, 4), ("edge_index", *fields), **options)


def _hypergraph(**options):
    def call(self, batch):
        # Each node's hyperedge holds the sources of its edges.
        weight = batch.pos[:, 0].abs() if options else None
        return self.layer(batch.x, batch.edge_index, weight, batch.x.sin() if options else None)

    return lambda source=pyg: Model(call, layer=source.HypergraphConv(W, 4, **options))


class PlainDynamicEdgeConv(pyg.EdgeConv):
    """PyG's own needs a package that PyPI does not have."""

    def __init__(self, mlp, k, aggr):
        super().__init__(mlp, aggr)
        self.k = k

    def forward(self, x, batch=None):
        distances = torch.cdist(x, x).detach()
        if batch is not None:
            distances[batch[:, None] != batch] = torch.inf
        nearest = distances.topk(min(self.k, len(x)), largest=False)
        targets = torch.arange(len(x))[:, None].expand_as(nearest.indices)
        return super().forward(
            x, torch.stack([nearest.indices, targets])[:, nearest.values.isfinite()]
        )


def _dynamic_edge_conv(aggr, *fields):
    def make(source=pyg):
        cls = PlainDynamicEdgeConv if source is pyg else nn.DynamicEdgeConv
        layer = cls(pyg.MLP([2 * W, 8, 4]), 4, aggr)
        return Model(lambda self, b: self.layer(b.x, *[b[key] for key in fields]), layer=layer)

    return make


def _pooled(name, *fields):
    def call(self, batch):
        return self.pool(self.lin(batch.x), batch.batch if fields else None)

    return lambda source=pyg: Model(call, lin=torch.nn.Linear(W, W), pool=getattr(source, name))


def _network(name, **options):
    def call(self, batch):
        x = self.gnn(batch.x, batch.edge_index)
        return self.head(self.pool(x, batch.batch))

    def make(source=pyg):
        gnn = getattr(pyg, name)(W, 8, num_layers=2, norm="batch_norm", jk="last", **options)
        return Model(call, gnn=gnn, pool=pyg.global_mean_pool, head=pyg.MLP([8, 8, 1]))

    return make


def _dense(source=pyg):
    def call(self, batch):
        dense, mask = self.densify(self.lin(batch.x), batch.batch, max_num_nodes=9)
        return dense.sum(1) * mask.sum(1, keepdim=True)

    densify = utils.to_dense_batch if source is pyg else nn.to_dense_batch
    return Model(call, lin=torch.nn.Linear(W, W), densify=densify)


def _clustered(source=pyg):
    def call(self, batch):
        cluster = batch.batch * 3 + batch.node_type
        return self.norm(self.pool(cluster, self.lin(batch.x), batch.batch, size=3)[0])

    return Model(
        call, lin=torch.nn.Linear(W, W), pool=source.avg_pool_x, norm=torch.nn.BatchNorm1d(W)
    )


_GRAPH_NORMS = {
    "InstanceNorm": ((W,), {"affine": True, "track_running_stats": True}),
    "LayerNorm": ((W,), {}),
    "GraphNorm": ((W,), {}),
    "GraphSizeNorm": ((), {}),
    "PairNorm": ((), {}),
    "MeanSubtractionNorm": ((), {}),
}
_PNA = {
    "aggregators": ["mean", "min", "max", "std"],
    "scalers": ["identity", "amplification"],
    "deg": torch.tensor([1, 4, 9, 5, 1]),
}

LAYERS = {
    "GCNConv": _conv("GCNConv"),
    "GCNConv, weighted": _conv("GCNConv", "edge_weight", improved=True),
    "GCNConv, maximum": _conv("GCNConv", "edge_weight", aggr="max", flow="target_to_source"),
    "GCNConv, no loops": _conv("GCNConv", improved=True, add_self_loops=False),
    "ClusterGCNConv": _conv("ClusterGCNConv", diag_lambda=0.3),
    "ClusterGCNConv, mean": _conv("ClusterGCNConv", diag_lambda=0.3, aggr="mean"),
    "GATConv": _conv("GATConv", heads=2),
    "GATConv, edges": _conv(
        "GATConv", "edge_attr", edge_dim=2, heads=2, concat=False, residual=True
    ),
    "GATConv, reversed": _conv(
        "GATConv", "edge_attr", edge_dim=2, flow="target_to_source", aggr="var"
    ),
    "GATv2Conv": _conv("GATv2Conv", heads=2, share_weights=True, aggr="mean"),
    "GATv2Conv, edges": _conv("GATv2Conv", "edge_attr", edge_dim=2, fill_value=0.5, residual=True),
    "GATv2Conv, no loops": _conv("GATv2Conv", add_self_loops=False),
    "MFConv": _conv("MFConv", max_degree=3),
    "HypergraphConv": _hypergraph(),
    "HypergraphConv, by node": _hypergraph(use_attention=True, heads=2),
    "HypergraphConv, by edge": _hypergraph(use_attention=True, attention_mode="edge", concat=False),
    "HeteroLinear": _layer("HeteroLinear", (W, 4, 3), ["node_type"]),
    "DynamicEdgeConv": _dynamic_edge_conv("max", "batch"),
    "DynamicEdgeConv, one cloud": _dynamic_edge_conv("mean"),
    "BatchNorm": _layer("BatchNorm", (W,), []),
    "BatchNorm, cumulative": _layer("BatchNorm", (W,), [], momentum=None, affine=False),
    "BatchNorm, untracked": _layer("BatchNorm", (W,), [], track_running_stats=False),
    "DiffGroupNorm": _layer("DiffGroupNorm", (W, 3), [], lamda=0.5),
    "HeteroBatchNorm": _layer("HeteroBatchNorm", (W, 4), ["node_type"]),
    "HeteroBatchNorm, cumulative": _layer("HeteroBatchNorm", (W, 3), ["node_type"], momentum=None),
    "HeteroLayerNorm": _layer("HeteroLayerNorm", (W, 3), ["node_type"]),
    **{
        name: _layer(name, args, ["batch"], **options)
        for name, (args, options) in _GRAPH_NORMS.items()
    },
    **{
        f"{name}, no batch": _layer(name, args, [], **options)
        for name, (args, options) in _GRAPH_NORMS.items()
    },
    **{
        f"global_{kind}_pool": _pooled(f"global_{kind}_pool", "batch")
        for kind in ("add", "mean", "max")
    },
    **{
        f"global_{kind}_pool, no batch": _pooled(f"global_{kind}_pool")
        for kind in ("add", "mean", "max")
    },
    "SortAggregation": _layer("SortAggregation", (3,), ["batch"]),
    "MedianAggregation, no batch": _layer("MedianAggregation", (), []),
    "SoftmaxAggregation": _layer("SoftmaxAggregation", (), ["batch"], learn=True),
    "to_dense_batch": _dense,
    "avg_pool_x": _clustered,
}
NETWORKS = {
    **{name: _network(name) for name in ("GCN", "GIN", "GAT", "GraphSAGE")},
    "PNA": _network("PNA", **_PNA),
    "EdgeCNN": _network("EdgeCNN"),
}
CASES = LAYERS | NETWORKS


def build(name):
    """The model for `make_static`, and PyG's own with the same `state_dict` keys."""
    return CASES[name](nn if "Dynamic" in name else pyg), CASES[name](pyg)


class AllCases(torch.nn.Module):
    """Runs many cases, since tracing has a large cost for each model."""

    def __init__(self, names):
        super().__init__()
        self.cases = torch.nn.ModuleList([build(name)[0] for name in names])

    def forward(self, batch):
        return [case(batch) for case in self.cases]

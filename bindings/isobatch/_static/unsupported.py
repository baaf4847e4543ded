"""The modules that `make_static` refuses, and why. A test runs PyG's layers against this."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn.modules.lazy import LazyModuleMixin

from isobatch._compat.modules import uncompiled


class _Rule(NamedTuple):
    cause: str
    remedy: str
    applies: Callable[[Any], bool] = lambda _: True


def _each(names: str, rule: _Rule) -> dict[str, _Rule]:
    return dict.fromkeys(names.split(), rule)


_LOOPS = "replaces self-loops, with a shape that depends on the data"
_OWN_LOOPS = (
    "Set add_self_loops=False, and give each node exactly one loop before batching, as the "
    "transform AddRemainingSelfLoops does"
)
_BY_RELATION = "selects each relation's edges, with a shape that depends on the data"

# By the name of PyG's class. None exempts a subclass. MemPooling is absent, because the arguments
# of its call decide.
_RULES: dict[str, _Rule | None] = {
    **_each(
        "AGNNConv EGConv FeaStConv MixHopConv PointNetConv PointTransformerConv PPFConv SGConv "
        "SSGConv",
        _Rule(_LOOPS, _OWN_LOOPS, lambda layer: layer.add_self_loops),
    ),
    **_each(
        "APPNP DNAConv FAConv GCN2Conv",
        _Rule(_LOOPS, _OWN_LOOPS, lambda layer: layer.add_self_loops and layer.normalize),
    ),
    "PDNConv": _Rule(
        _LOOPS,
        "Set add_self_loops=False. Loops that you add before batching then have learnt weights, "
        "like other edges, and not the weight 1",
        lambda layer: layer.add_self_loops and layer.normalize,
    ),
    "ChebConv": _Rule(
        "removes self-loops for its Laplacian, with a shape that depends on the data", "Use TAGConv"
    ),
    "RGCNConv": _Rule(_BY_RELATION, "Use FastRGCNConv, which has the same parameters"),
    "FastRGCNConv": None,
    "FiLMConv": _Rule(
        _BY_RELATION,
        "Give each relation an edge type, and a FiLMConv of its own in a HeteroConv",
        lambda layer: layer.num_relations > 1,
    ),
    "RGATConv": _Rule(
        _BY_RELATION,
        "Set attention_mechanism='across-relation'",
        lambda layer: layer.attention_mechanism == "within-relation",
    ),
    "SuperGATConv": _Rule(
        "samples edges in training, with a shape that depends on the data", "Use GATv2Conv"
    ),
    "GPSConv": _Rule(
        "attends over a dense batch whose size depends on the data",
        "Build the attention on isobatch.nn.to_dense_batch, and never mask a graph's first slot, "
        "since attention over an empty graph is NaN",
    ),
    "HANConv": _Rule(
        "weighs edge types by a mean over all nodes, padding included",
        "Use HGTConv or a HeteroConv of GATConv layers",
    ),
    **_each(
        "GravNetConv XConv",
        _Rule(
            "searches for neighbours, with a shape that depends on the data",
            "Use isobatch.nn.DynamicEdgeConv or isobatch.nn.knn_graph",
        ),
    ),
    "PANConv": _Rule(
        "multiplies sparse matrices, with a shape that depends on the data", "Use TAGConv"
    ),
    "WLConv": _Rule("hashes colours on the host", "Use WLConvContinuous"),
    **_each(
        "GraphMultisetTransformer GRUAggregation LCMAggregation LSTMAggregation MLPAggregation "
        "PatchTransformerAggregation SetTransformerAggregation",
        _Rule(
            "reads its index on the host to make a dense batch",
            "Use Set2Set or AttentionalAggregation, or build on isobatch.nn.to_dense_batch",
        ),
    ),
    "EquilibriumAggregation": _Rule(
        "has a regulariser that is a mean over all graphs, padding included",
        "Use DeepSetsAggregation",
    ),
    **_each(
        "ASAPooling ClusterPooling EdgePooling PANPooling SAGPooling TopKPooling",
        _Rule(
            "makes a smaller graph whose size depends on the data",
            "Pool into a fixed number of clusters, with isobatch.nn.avg_pool_x and size=",
        ),
    ),
}


def refusal(module: torch.nn.Module) -> str | None:
    """What is wrong with the module itself, and the remedy."""
    if isinstance(module, torch.jit.ScriptModule):
        return "is TorchScript, which cannot be changed. Convert the Python module"
    if uncompiled(module) is not module:
        return "is compiled. Call make_static first, and compile its result"
    if isinstance(module, LazyModuleMixin) and hasattr(module, "track_running_stats"):
        return "is lazy. Run the model once before you convert it"
    if isinstance(module, torch.nn.SyncBatchNorm):
        return "would count padding in its statistics. Use BatchNorm1d"
    if getattr(module, "cached", False) is True:
        return "has cached=True, and so applies its first batch's edges to every batch. Turn it off"
    for cls in type(module).__mro__:
        if cls.__module__.startswith("torch_geometric.") and cls.__name__ in _RULES:
            rule = _RULES[cls.__name__]
            return f"{rule.cause}. {rule.remedy}" if rule and rule.applies(module) else None
    return None

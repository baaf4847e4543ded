"""How to build and call each of PyG's convolutions, aggregations, norms and pools."""

import functools
import inspect
from collections.abc import Callable
from typing import NamedTuple

import torch
from static_support import WIDTH, Model, padded_batches, random_graphs
from torch.nn import Linear
from torch_geometric import nn as pyg
from torch_geometric.data import Data, HeteroData

W = WIDTH
TYPES = 3
NODE_TYPES = ["a", "b"]
EDGE_TYPES = [("a", "to", "a"), ("a", "to", "b"), ("b", "to", "a")]
DEGREES = torch.tensor([1, 4, 9, 5, 1])


def _plain_graphs():
    graphs = random_graphs(8)
    graphs[0].edge_index = torch.zeros(2, 1, dtype=torch.int64)
    graphs[0].edge_attr = torch.rand(1, 2, dtype=torch.float64)
    graphs[0].edge_weight = torch.full((1,), 2, dtype=torch.float64)
    for graph in graphs:
        graph.edge_type = torch.randint(TYPES, (graph.num_edges,))
    return graphs


def _typed_graphs():
    graphs = []
    for first, second in zip(random_graphs(8), random_graphs(8), strict=True):
        graph = HeteroData(a={"x": first.x}, b={"x": second.x})
        for source, name, target in EDGE_TYPES:
            count = graph[source].num_nodes + 1
            ends = [torch.randint(graph[key].num_nodes, (count,)) for key in (source, target)]
            graph[source, name, target].edge_index = torch.stack(ends)
        graphs.append(graph)
    return graphs


def _meshes():
    """Four edges in a row for each node."""
    meshes = []
    for graph in random_graphs(8):
        own = torch.arange(graph.num_nodes).repeat_interleave(4)
        others = torch.randint(graph.num_nodes, own.shape)
        meshes.append(Data(x=graph.x, edge_index=torch.stack([own, others])))
    return meshes


@functools.cache
def batch_of(graphs):
    """With two padding graphs, and in float32, since some layers cannot run in float64."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        (batch,) = padded_batches(graphs(), per_batch=9, nodes=79, edges=300)
    return batch.apply(lambda x: x.float() if x.is_floating_point() else x)


# The arguments that are not fields of the batch. Types are wrapped, since padding's are too large.
_DERIVED = {
    "x_0": lambda b: b.x.sin(),
    "layers": lambda b: torch.stack([b.x.sin(), b.x], dim=1),
    "normal": lambda b: b.pos.cos(),
    "queries": lambda b: b.pos + 0.3,
    "reversed": lambda b: b.edge_index.flip(0),
    "node_type": lambda b: b.node_type % TYPES,
    "edge_type": lambda b: b.edge_type % TYPES,
    "cluster": lambda b: b.batch * TYPES + b.node_type % TYPES,
    "graph": lambda b: Data(x=b.x, edge_index=b.edge_index, batch=b.batch),
    "adjacency": lambda b: pyg.PANConv(W, W, 2).to(b.x.dtype)(b.x, b.edge_index)[1],
}


def _argument(batch, field):
    if not isinstance(field, str):
        return field
    return _DERIVED[field](batch) if field in _DERIVED else getattr(batch, field)


def _first(result, batch):
    result = result[0] if isinstance(result, tuple) else result
    return result.x if isinstance(result, Data) else result


def _over_pairs(pairs, batch):
    """A result for each node, which does not depend on the order of the pairs."""
    return torch.zeros_like(batch.x).index_add(0, pairs[1], batch.x[pairs[0]])


class Recipe(NamedTuple):
    arguments: Callable | tuple
    """The constructor's. Those that hold modules come from a function, to be new each time."""
    fields: tuple
    """The call's arguments. A string names a field of the batch, or one of `_DERIVED`."""
    result: Callable = _first
    graphs: Callable = _plain_graphs


def _conv(arguments, *fields):
    return Recipe(arguments, ("x", "edge_index", *fields))


def _by_graph(arguments=()):
    return Recipe(arguments, ("x", "batch"))


def _typed(arguments):
    return Recipe(arguments, ("x_dict", "edge_index_dict"), graphs=_typed_graphs)


def _search(*fields):
    return Recipe((), fields, _over_pairs)


def _each(names, recipe):
    return dict.fromkeys(names.split(), recipe)


RECIPES = {
    # Convolutions
    **_each(
        "SAGEConv ResGatedGraphConv GATConv GATv2Conv TransformerConv MFConv FeaStConv "
        "HypergraphConv ClusterGCNConv GENConv SuperGATConv GeneralConv",
        _conv((W, 4)),
    ),
    **_each(
        "GCNConv GraphConv TAGConv ARMAConv SGConv LEConv MixHopConv", _conv((W, 4), "edge_weight")
    ),
    **_each("SimpleConv LGConv WLConvContinuous", _conv((), "edge_weight")),
    **_each("RGCNConv FastRGCNConv RGATConv", _conv((W, 4, TYPES), "edge_type")),
    **_each("GMMConv SplineConv", Recipe((W, 4, 2, 3), ("x", "edge_index", "edge_attr"))),
    "AGNNConv": _conv(()),
    "APPNP": _conv((2, 0.1), "edge_weight"),
    "AntiSymmetricConv": _conv((W,)),
    "CGConv": _conv((W, 2), "edge_attr"),
    "ChebConv": _conv((W, 4, 3), "edge_weight", "batch"),
    "DNAConv": Recipe((W, 2), ("layers", "edge_index", "edge_weight")),
    "DirGNNConv": _conv(lambda: (pyg.SAGEConv(W, 4),)),
    "DynamicEdgeConv": _by_graph(lambda: (Linear(2 * W, 4), 3)),
    "EGConv": _conv((W, 8)),
    "EdgeConv": _conv(lambda: (Linear(2 * W, 4),)),
    "FAConv": Recipe((W,), ("x", "x_0", "edge_index")),
    "FiLMConv": _conv((W, 4), "edge_type"),
    "GCN2Conv": Recipe((W, 0.1), ("x", "x_0", "edge_index", "edge_weight")),
    "GINConv": _conv(lambda: (Linear(W, 4),)),
    "GINEConv": _conv(lambda: (Linear(W, 4), 0.1, True, 2), "edge_attr"),
    "GPSConv": _conv(lambda: (W, pyg.SAGEConv(W, W)), "batch"),
    "GatedGraphConv": _conv((W, 2), "edge_weight"),
    "GravNetConv": _by_graph((W, 4, 3, 4, 3)),
    "HANConv": _typed((W, 4, (NODE_TYPES, EDGE_TYPES))),
    "HEATConv": _conv((W, 4, TYPES, TYPES, 3, 2, 3), "node_type", "edge_type", "edge_attr"),
    "HGTConv": _typed((W, 4, (NODE_TYPES, EDGE_TYPES))),
    "HeteroConv": _typed(lambda: ({key: pyg.SAGEConv(W, 4) for key in EDGE_TYPES},)),
    "MeshCNNConv": Recipe((W, 4), ("x", "edge_index"), graphs=_meshes),
    "NNConv": _conv(lambda: (W, 4, Linear(2, 4 * W)), "edge_attr"),
    "PANConv": _conv((W, 4, 2)),
    "PDNConv": _conv((W, 4, 2, 4), "edge_attr"),
    "PNAConv": _conv((W, 4, ["mean", "max", "std"], ["identity", "attenuation"], DEGREES)),
    "PPFConv": Recipe((), ("x", "pos", "normal", "edge_index")),
    "PointGNNConv": Recipe(
        lambda: (Linear(W, 3), Linear(W + 3, 4), Linear(4, W)), ("x", "pos", "edge_index")
    ),
    "PointNetConv": Recipe((), ("x", "pos", "edge_index")),
    "PointTransformerConv": Recipe((W, 4), ("x", "pos", "edge_index")),
    "SSGConv": _conv((W, 4, 0.1), "edge_weight"),
    "SignedConv": _conv((W, 4, True), "reversed"),
    "WLConv": Recipe((), ("node_type", "edge_index")),
    "XConv": Recipe((W, 4, 3, 3, 2), ("x", "pos", "batch"), graphs=lambda: random_graphs(10)[2:]),
    # Aggregations
    **{
        f"{kind}Aggregation": _by_graph()
        for kind in ("Sum", "Mean", "Max", "Min", "Mul", "Var", "Std", "Softmax", "Median")
    },
    **_each("LSTMAggregation GRUAggregation LCMAggregation", _by_graph((W, 4))),
    "AttentionalAggregation": _by_graph(lambda: (Linear(W, 1), Linear(W, 4))),
    "DeepSetsAggregation": _by_graph(lambda: (Linear(W, 4), Linear(4, 4))),
    "DegreeScalerAggregation": _by_graph(("mean", "attenuation", DEGREES)),
    "EquilibriumAggregation": _by_graph((W, 4, [4], 2)),
    "GraphMultisetTransformer": _by_graph((W, 2)),
    "MLPAggregation": _by_graph((W, 4, 12)),
    "MultiAggregation": _by_graph((["sum", "max", "std", "softmax"],)),
    "PatchTransformerAggregation": _by_graph((W, 4, 2, 4)),
    "PowerMeanAggregation": _by_graph((2.0,)),
    "QuantileAggregation": _by_graph((0.25,)),
    "Set2Set": _by_graph((W, 2)),
    "SetTransformerAggregation": _by_graph((W,)),
    "SortAggregation": _by_graph((3,)),
    "VariancePreservingAggregation": _by_graph(),
    # Norms
    **_each("InstanceNorm LayerNorm GraphNorm", _by_graph((W,))),
    **_each("GraphSizeNorm PairNorm MeanSubtractionNorm", _by_graph()),
    **_each("HeteroBatchNorm HeteroLayerNorm", Recipe((W, TYPES), ("x", "node_type"))),
    "BatchNorm": Recipe((W,), ("x",)),
    "DiffGroupNorm": Recipe((W, 3), ("x",)),
    "MessageNorm": Recipe((True,), ("x", "x_0")),
    # Pools
    **_each("global_add_pool global_mean_pool global_max_pool", _by_graph()),
    **_each("TopKPooling SAGPooling ASAPooling", _conv((W,), None, "batch")),
    **_each("EdgePooling ClusterPooling", _conv((W,), "batch")),
    **_each("max_pool avg_pool", Recipe((), ("cluster", "graph"))),
    **_each("max_pool_x avg_pool_x", Recipe((), ("cluster", "x", "batch"))),
    **_each("max_pool_neighbor_x avg_pool_neighbor_x", Recipe((), ("graph",))),
    "MemPooling": _by_graph((W, 4, 2, 3)),
    "PANPooling": Recipe((W,), ("x", "adjacency", "batch")),
    "fps": Recipe((), ("pos", "batch", 0.5, False)),
    "graclus": Recipe((), ("edge_index", "edge_weight")),
    "knn": _search("pos", "queries", 3, "batch", "batch"),
    "knn_graph": _search("pos", 3, "batch"),
    "nearest": Recipe((), ("queries", "pos", "batch", "batch")),
    "radius": _search("pos", "queries", 1.5, "batch", "batch"),
    "radius_graph": _search("pos", 1.5, "batch"),
    "voxel_grid": Recipe((), ("pos", 1.0, "batch")),
}


class Field(NamedTuple):
    """An option whose value comes from the batch."""

    name: str


def call_options(name, options):
    """Those of `options` that go to the call, and not to the constructor."""
    made = getattr(pyg, name)
    taken = inspect.signature(made.forward if isinstance(made, type) else made).parameters
    return {key: value for key, value in options.items() if key in taken}


def build(name, source, options):
    """A model around `name` of `source`. A module becomes its `layer`."""
    recipe, made = RECIPES[name], getattr(source, name)
    modules, keywords = {}, call_options(name, options)
    if isinstance(made, type):
        settings = {key: value for key, value in options.items() if key not in keywords}
        if name == "MLPAggregation":
            settings["num_layers"] = 1
        if name == "FAConv" and settings.get("normalize") is False:
            keywords["edge_weight"] = Field("edge_weight")  # It takes weights in this case alone.
        arguments = recipe.arguments() if callable(recipe.arguments) else recipe.arguments
        modules["layer"] = made(*arguments, **settings)

    def call(self, batch):
        layer = self.layer if modules else made
        named = {
            key: getattr(batch, value.name) if isinstance(value, Field) else value
            for key, value in keywords.items()
        }
        result = layer(*[_argument(batch, field) for field in recipe.fields], **named)
        return recipe.result(result, batch)

    return Model(call, **modules)

"""The options of PyG's layers that have a static form of their own."""

import pytest
import torch
from op_support import same
from static_support import (
    CLOSE,
    WIDTH,
    Model,
    assert_as_stock,
    assert_static,
    on,
    random_graphs,
    typed_graphs,
    with_widths,
)
from torch.nn import BatchNorm1d
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.data import Data

from isobatch import (
    make_static,
)

W = WIDTH
pytestmark = pytest.mark.filterwarnings("ignore:these batches are mostly padding")


def cheb(normalization, scale):
    def call(self, b):
        return self.layer(b.x, b.edge_index, b.edge_weight, b.batch, scale(b))

    return Model(call, layer=pyg.ChebConv(W, 2, 3, normalization))


def selected(pool, **options):
    def call(self, batch):
        x, edges, attr, graph, *_ = self.pool(
            batch.x, batch.edge_index, batch.edge_attr, batch.batch
        )
        x = self.norm(x, graph) + utils.scatter(self.on_edges(attr), edges[1], 0, len(x))[:, :1]
        return self.readout(x.exp(), graph)

    readout = pyg.DeepSetsAggregation(None, pyg.MLP([W, 3, 3]))
    layers = {"norm": pyg.GraphNorm(W), "on_edges": BatchNorm1d(2), "readout": readout}
    return Model(call, pool=pool(W, **options), **layers)


def memory_loss():
    def call(self, batch):
        x, assignment = self.layer(batch.x, batch.batch)
        return x + pyg.MemPooling.kl_loss(assignment)

    return Model(call, layer=pyg.MemPooling(W, 3, 2, 3))


TYPED, BY_GRAPH = ("x", "edge_index", "edge_type"), ("x", "batch")
STATISTICS = ["sum", "mean", "min", "max", "var", "std"]
LAYERS = {
    "ChebConv, unnormalised": lambda: cheb(None, lambda b: None),
    "ChebConv, by graph": lambda: cheb("rw", lambda b: (b.y[:, 0] != 0) * 3.0),
    "ChebConv, by a number": lambda: cheb("sym", lambda b: 1.5),
    "RGCNConv, bases": lambda: on(pyg.RGCNConv(W, 4, 3, num_bases=2, aggr="max"), *TYPED),
    "RGCNConv, blocks": lambda: on(pyg.RGCNConv(W, 4, 2, num_blocks=2, aggr="std"), *TYPED),
    "RGCNConv, embeddings": lambda: on(pyg.RGCNConv(3, 4, 3), "node_type", *TYPED[1:]),
    "RGCNConv, reversed": lambda: on(pyg.RGCNConv(W, 4, 3, flow="target_to_source"), *TYPED),
    "FiLMConv": lambda: on(pyg.FiLMConv(W, 4, 3, pyg.MLP([W, 5, 8])), *TYPED),
    "FiLMConv, reversed": lambda: on(pyg.FiLMConv(W, 4, 2, flow="target_to_source"), *TYPED),
    **{
        f"GPSConv, {name}": lambda options=options: on(
            pyg.GPSConv(W, pyg.GCNConv(W, W), 2, **options), "x", "edge_index", "batch"
        )
        for name, options in {
            "graph norm": {"norm": "graph_norm"},
            "Performer": {"attn_type": "performer", "attn_kwargs": {"head_channels": 4}},
            "an extra key": {"attn_kwargs": {"add_bias_kv": True}},
            "no bias": {"attn_kwargs": {"bias": False}},
        }.items()
    },
    "GPSConv, one graph": lambda: on(pyg.GPSConv(W, None, 3), "x", "edge_index"),
    "GraphMultisetTransformer": lambda: on(
        pyg.GraphMultisetTransformer(W, 3, 2, 2, True), *BY_GRAPH
    ),
    "SetTransformerAggregation": lambda: on(
        pyg.SetTransformerAggregation(W, 2, heads=3, concat=False), *BY_GRAPH
    ),
    "PatchTransformerAggregation": lambda: on(
        pyg.PatchTransformerAggregation(W, 3, 2, 4, aggr=STATISTICS), *BY_GRAPH
    ),
    "LCMAggregation": lambda: on(pyg.LCMAggregation(W, W, project=False), *BY_GRAPH),
    "GRUAggregation": lambda: on(pyg.GRUAggregation(W, 3), *BY_GRAPH),
    "MemPooling with its loss": memory_loss,
    "TopKPooling, a count": lambda: selected(pyg.TopKPooling, ratio=4),
    "TopKPooling, a least score": lambda: selected(pyg.TopKPooling, min_score=0.1),
    "SAGPooling": lambda: selected(pyg.SAGPooling, ratio=0.7, GNN=pyg.GATConv, multiplier=2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_an_option_of_a_layer(name):
    assert_static(LAYERS[name](), with_widths(typed_graphs(12)))


@pytest.mark.parametrize("mod", [None, "scaled", "f-additive"])
def test_attention_within_relations_compiles(mod):
    layer = pyg.RGATConv(W, 2, 3, mod=mod, attention_mechanism="within-relation", heads=2)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)  # PyG leaves one of them as it finds it.
    batches = with_widths(typed_graphs(8), edge_pad_value=0)
    compiled = lambda static: torch.compile(static, fullgraph=True, backend="eager")  # noqa: E731
    torch.compiler.reset()
    assert_as_stock(on(layer, *TYPED), batches, compiled if mod is None else lambda static: static)


@pytest.mark.parametrize("aggr", ["lstm", pyg.SetTransformerAggregation(W)])
def test_a_dense_aggregation_inside_a_layer(aggr):
    graphs = [
        Data(g.x, utils.coalesce(g.edge_index, sort_by_row=False)) for g in random_graphs(9)[1:]
    ]
    assert_static(on(pyg.SAGEConv(W, 2, aggr), "x", "edge_index"), with_widths(graphs))


def test_a_hook_on_the_attention_is_called():
    static, batch = (
        make_static(LAYERS["GPSConv, no bias"]().double()),
        with_widths(typed_graphs())[0],
    )
    expected, calls = static(batch), []
    static.layer.attn.register_forward_hook(lambda *_: calls.append(1))
    same(static(batch), expected, **CLOSE)
    assert calls == [1]

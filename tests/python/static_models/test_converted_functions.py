"""PyG's functions, wherever a model calls them, and the options of layers with a static form."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
import torch_geometric
from hypothesis import given, settings
from hypothesis import strategies as st
from op_support import Calls, same
from static_support import CLOSE, WIDTH, Model, assert_as_stock, padded_batches, random_graphs
from torch.nn import BatchNorm1d, Linear
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import remove_self_loops as drop_loops

from isobatch import (
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    OverSizeError,
    check_static,
    make_static,
    unpad,
    use_padding,
)

W = WIDTH
pytestmark = pytest.mark.filterwarnings("ignore:these batches are mostly padding")


def typed_graphs(count=9):
    graphs = random_graphs(count)
    for graph in graphs:
        graph.edge_type = torch.randint(3, (graph.num_edges,))
    return graphs


def with_widths(graphs, **pads):
    """From a loader, which records the largest graph."""
    derived = FixedSizeOptions.from_dataset(graphs, 5)
    pads = {"node_pad_value": 2, "edge_pad_value": -1} | pads
    options = FixedSizeOptions(derived.num_nodes, derived.num_edges, 5, **pads)
    return list(FixedSizeDataLoader(graphs, fixed_size_options=options))


def assert_static(model, batches, **options):
    """It equals the stock model, and it runs without values, so no shape depends on them."""
    assert_as_stock(model, batches, **options)
    copy.deepcopy(make_static(model)).to("meta")(copy.deepcopy(batches[0]).to("meta"))


def through_edges(self, batch, edge_index, weight):
    """Normalises over the edges, so that a wrong mask shows."""
    messages = batch.x[edge_index[0]] * (
        1 if weight is None else weight.view(len(weight), -1)[:, :1]
    )
    return utils.scatter(self.norm(self.lin(messages)).tanh(), edge_index[1], 0, len(batch.x))


def loops_replaced(b, weight):
    edge_index, weight = drop_loops(b.edge_index, weight)
    return utils.add_self_loops(edge_index, weight, "mean")


# Each takes a batch and learnt weights, and gives edges and their weights.
EDGE_FUNCTIONS = {
    "remove_self_loops": lambda b, w: drop_loops(b.edge_index, w),
    "add_self_loops": lambda b, w: utils.add_self_loops(b.edge_index, w, 0.5, len(b.x)),
    "add_self_loops, no weights": lambda b, w: utils.add_self_loops(
        b.edge_index, None, None, len(b.x)
    ),
    "both": loops_replaced,
    "add_remaining_self_loops": lambda b, w: utils.add_remaining_self_loops(
        b.edge_index, w, 2.0, len(b.x)
    ),
    "gcn_norm": lambda b, w: gcn_norm(b.edge_index, w, len(b.x), improved=True),
    "gcn_norm, no weights": lambda b, w: gcn_norm(b.edge_index, None, len(b.x), dtype=w.dtype),
    "gcn_norm, doubled": lambda b, w: gcn_norm(
        torch.cat([b.edge_index, b.edge_index.flip(0)], 1), None, len(b.x), dtype=w.dtype
    ),
    **{
        f"get_laplacian, {kind}": lambda b, w, kind=kind: utils.get_laplacian(
            b.edge_index, w, kind, num_nodes=len(b.x)
        )
        for kind in (None, "sym", "rw")
    },
    "degree": lambda b, w: (b.edge_index, w / utils.degree(b.edge_index[1])[b.edge_index[1]]),
    "softmax": lambda b, w: (b.edge_index, torch_geometric.utils.softmax(w, b.edge_index[0])),
}


def edge_model(name):
    def call(self, batch):
        return through_edges(
            self, batch, *EDGE_FUNCTIONS[name](batch, batch.edge_weight * self.scale)
        )

    return Model(
        call, lin=Linear(W, 3), norm=BatchNorm1d(3), scale=torch.nn.Parameter(torch.ones(()))
    )


def with_a_loop_at_the_end(graphs):
    """Without num_nodes, PyG misses the isolated nodes at the end of a batch."""
    for graph in graphs:
        graph.edge_index[:, -1:] = torch.tensor([[0], [graph.num_nodes - 1]])
    return graphs[1:]


@pytest.mark.parametrize("name", EDGE_FUNCTIONS)
@pytest.mark.parametrize("pad", [0, -1])
def test_a_function_of_edges(name, pad):
    graphs = with_a_loop_at_the_end(random_graphs(10))
    assert_static(edge_model(name), padded_batches(graphs, edge_pad_value=pad))


@settings(max_examples=25)
@given(st.integers(0, 2**31), st.integers(1, 9), st.integers(0, 9), st.sampled_from([0.3, 0.5, 2]))
def test_loops_and_pooling_on_any_padding(seed, spare_nodes, spare_edges, ratio):
    def call(self, batch):
        x = self.first(batch.x, batch.edge_index, batch.edge_weight)
        x, edges, weight, graph, *_ = self.pool(x, batch.edge_index, batch.edge_weight, batch.batch)
        return pyg.global_add_pool(self.second(x, edges, weight, graph), graph)

    torch.manual_seed(seed)
    graphs = random_graphs(2 + seed % 4)
    nodes, edges = sum(g.num_nodes for g in graphs), sum(g.num_edges for g in graphs)
    batches = padded_batches(graphs, 5, nodes + spare_nodes, edges + spare_edges + 1)
    layers = {"first": pyg.SGConv(W, 3, 2), "second": pyg.ChebConv(3, 2, 3)}
    assert_as_stock(Model(call, pool=pyg.TopKPooling(3, ratio), **layers), batches)


class OwnLayer(pyg.MessagePassing):
    def __init__(self):
        super().__init__()
        self.norm = BatchNorm1d(W)

    def forward(self, x, edge_index):
        return self.propagate(self.without_loops(edge_index), x=x)

    @staticmethod
    def without_loops(edge_index):
        return drop_loops(edge_index)[0]

    def message(self, x_j, index):
        return self.norm(x_j) * utils.softmax(x_j, index)


def test_edges_that_a_layer_drops_keep_their_mask_inside_it():
    def call(self, batch):
        edge_attr = self.norm(batch.edge_attr).sum(1, keepdim=True)
        x = self.second(self.first(batch.x, batch.edge_index), batch.edge_index)
        return x + utils.scatter(
            edge_attr + self.norm(batch.edge_attr)[:, :1], batch.edge_index[1], 0, len(x)
        )

    model = Model(call, first=OwnLayer(), second=OwnLayer(), norm=BatchNorm1d(2))
    assert_static(model, padded_batches(random_graphs()))


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("with_attributes", [False, True])
def test_dropout_of_edges(undirected, with_attributes):
    def call(self, batch):
        if with_attributes:
            edges, attr = utils.dropout_adj(batch.edge_index, batch.edge_attr, 0.4, undirected)
            return self.conv(batch.x, edges) + utils.scatter(
                self.norm(attr), edges[1], 0, len(batch.x)
            )
        edges, kept = utils.dropout_edge(batch.edge_index, 0.4, undirected)
        self.kept = kept
        return self.conv(batch.x, edges)

    stock = Model(
        call, conv=pyg.EdgeConv(pyg.MLP([2 * W, 4, 2]), "sum"), norm=BatchNorm1d(2)
    ).double()
    static, batch = make_static(copy.deepcopy(stock)), padded_batches(random_graphs())[1]
    draws = torch.rand(batch.num_edges)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "rand", lambda count, **_: draws[:count])
        with pytest.warns(UserWarning, match="deprecated") if with_attributes else Calls():
            expected = stock(unpad(batch))
        same(static(batch)[: len(expected)], expected, **CLOSE)
    if not (with_attributes or undirected):
        assert 0 < stock.kept.sum() < len(stock.kept)
        assert static.kept.nonzero().tolist() == stock.kept.nonzero().tolist()
    static.to("meta")(batch.to("meta"))


@pytest.mark.parametrize("width", [None, 4])
def test_dense_adjacency_and_batch(width):
    def call(self, batch):
        adjacency = utils.to_dense_adj(batch.edge_index, batch.batch, batch.edge_weight, width)
        x, mask = utils.to_dense_batch(batch.x, batch.batch, max_num_nodes=width)
        return self.conv(x, adjacency, mask).sum(1)

    assert_static(Model(call, conv=pyg.DenseGCNConv(W, 2)), with_widths(typed_graphs()))


def test_a_dense_batch_is_as_wide_as_the_budgets_largest_graph_and_never_cuts():
    static = make_static(Model(lambda _, b: utils.to_dense_batch(b.x, b.batch)[0]))
    graphs = [Data(x=torch.ones(n, 1)) for n in (3, 7, 2, 2, 8)]
    options = FixedSizeOptions(30, 0, 3, max_graph_nodes=7)
    first, second, wider = FixedSizeDataLoader(graphs, fixed_size_options=options)
    assert static(first).shape == static(second).shape == (3, 7, 1)
    with pytest.raises(OverSizeError, match="a graph has 8 nodes"):
        static(wider)
    with pytest.raises(RuntimeError, match="more than 7 rows"):
        torch.export.export(static, (first,), strict=False).module()(wider)
    bare = FixedSizeCollater(FixedSizeOptions(30, 0, 3), True)(graphs[:2])
    assert static(bare).shape == (3, 30, 1)


def on(layer, *fields):
    def call(self, batch):
        return self.layer(*[batch[key] if isinstance(key, str) else key for key in fields])

    return Model(call, layer=layer)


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


def test_a_dropped_edge_without_a_padding_node_is_an_error():
    graph = Data(x=torch.ones(2, W), edge_index=torch.tensor([[0, 1], [0, 0]]))
    batch = FixedSizeCollater(FixedSizeOptions(2, 2, 2), True)([graph])
    with pytest.raises(RuntimeError, match="need a padding node"):
        make_static(on(pyg.SGConv(W, 2), "x", "edge_index"))(batch)


def pooled_by_degree(self, batch):
    return pyg.global_mean_pool(
        batch.x * self.count(batch.edge_index[0], len(batch.x))[:, None], batch.batch
    )


def test_the_original_and_pyg_stay_as_they_were():
    batch = padded_batches(random_graphs())[0]
    model = Model(pooled_by_degree, count=utils.degree, layer=OwnLayer())
    before = dict(vars(utils)), dict(globals()), dict(vars(OwnLayer)), dict(vars(model))
    static = make_static(model)
    assert before == (vars(utils), globals(), vars(OwnLayer), vars(model))
    with use_padding(batch), Calls() as calls:
        model(batch)
    assert not any(op.name().startswith("isobatch") for op, _ in calls.seen)
    holder = make_static(Model(None, part=model))
    for other in (static, pickle.loads(pickle.dumps(static))):
        assert check_static(other, batch)
    with use_padding(batch):
        same(pickle.loads(pickle.dumps(holder.part))(batch), static(batch))


SCALE = 1


class Breaks(torch.nn.Module):
    def forward(self, batch):
        torch._dynamo.graph_break()
        return pyg.global_add_pool(SCALE * batch.x, batch.batch)


def test_a_global_that_changes_is_seen_after_a_graph_break(monkeypatch):
    compiled = torch.compile(make_static(Breaks()), backend="eager")
    batch = padded_batches(random_graphs())[0]
    before = compiled(batch)
    monkeypatch.setitem(globals(), "SCALE", 2)
    same(compiled(batch), 2 * before)


def test_a_model_that_a_closure_holds_is_freed():
    def build():
        lin = Linear(W, 2)
        return Model(lambda _, b: pyg.global_add_pool(lin(b.x), b.batch), lin=lin)

    weight = weakref.ref(make_static(build()).lin.weight)
    gc.collect()
    gc.collect()
    assert weight() is None


@pytest.mark.peers
def test_the_functions_of_torch_scatter_and_torch_cluster():
    import torch_cluster
    import torch_scatter
    from torch_scatter import scatter_max, scatter_mean

    def call(self, batch):
        x, graph = self.lin(batch.x), batch.batch
        row, col = torch_cluster.knn_graph(batch.pos, 2, graph)
        weights = torch_scatter.scatter_softmax(x[row], col, dim=0)
        x = x + torch_scatter.scatter_add(weights * x[row], col, 0, dim_size=len(x))
        index = torch_cluster.fps(batch.pos, graph, random_start=False)
        row, col = torch_cluster.radius(batch.pos, batch.pos[index], 2.0, graph, graph[index])
        near = torch_scatter.scatter(x[col], row, 0, dim_size=len(index), reduce="max")
        largest, rows = scatter_max(x, graph[:, None].expand_as(x), dim=0)
        mean = scatter_mean(near, graph[index], dim=0)
        return largest + mean + x.gather(0, rows.clamp(max=len(x) - 1)) + scatter_mean(x.T, graph).T

    assert_static(Model(call, lin=Linear(W, 3)), padded_batches(random_graphs()))

"""PyG's functions, wherever a model calls them."""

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
from static_support import (
    CLOSE,
    WIDTH,
    Model,
    assert_as_stock,
    assert_static,
    on,
    padded_batches,
    random_graphs,
    typed_graphs,
    with_widths,
)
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
    StaticError,
    check_static,
    make_static,
    unpad,
    use_padding,
)

W = WIDTH
pytestmark = pytest.mark.filterwarnings("ignore:these batches are mostly padding")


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


def test_attributes_of_dropped_edges_stay_in_place_and_have_a_level():
    def call(self, batch):
        edges, self.kept = utils.dropout_edge(batch.edge_index)
        return utils.scatter(self.norm(batch.edge_attr), edges[1], 0, len(batch.x))

    model, batch = Model(call, norm=BatchNorm1d(2)).double(), padded_batches(random_graphs())[0]
    with pytest.raises(StaticError, match="could be any of"):
        make_static(model)(batch)
    static = make_static(model, {"norm": "dropout_edge"})
    actual, plain = static(batch), unpad(batch)
    attr, targets = batch.edge_attr[static.kept], batch.edge_index[1, static.kept]
    expected = utils.scatter(model.norm(attr), targets, 0, plain.num_nodes)
    same(actual[batch.nodes_mask], expected, **CLOSE)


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


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_global_that_changes_is_seen_after_a_graph_break(monkeypatch, dynamic):
    compiled = torch.compile(make_static(Breaks()), backend="eager", dynamic=dynamic)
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

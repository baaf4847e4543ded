"""Each fused form gives what PyG's own layers give, and is really the one that runs."""

import copy

import pytest
import torch
from fusion_support import WIDE, kernels_of, large_batches
from hypothesis import given, settings
from hypothesis import strategies as st
from op_support import identical, same, threads
from static_support import WIDTH as W
from static_support import Model, assert_as_stock, on
from torch.nn import (
    BatchNorm1d,
    Dropout,
    Embedding,
    Linear,
    ModuleList,
    ReLU,
    Sequential,
    functional,
)
from torch_geometric import nn as pyg
from zoo import data as zoo_data

from isobatch import FixedSizeDataLoader, check_static, make_static

GRAPH, WITH_ATTR, WITH_WIDE = (("x", "edge_index", *more) for more in ([], ["edge_attr"], ["wide"]))


def block(*more):
    return Sequential(Linear(W, WIDE), *more, ReLU(), Linear(WIDE, 3))


class Rectifying(pyg.MessagePassing):
    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=x, e=e)

    def message(self, x_j, e):
        return functional.relu(x_j + e)

    def update(self, aggr_out):
        return aggr_out


class Weighing(pyg.MessagePassing):
    def forward(self, x, edge_index, e, w):
        return self.propagate(edge_index, x=x, e=e, w=w)

    def message(self, x_j, w, e):
        return w.view(-1, 1) * (e + x_j).relu()


class Encoder(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.tables = ModuleList(Embedding(3, WIDE, **options) for _ in range(2))

    def forward(self, x):
        total = 0
        for i in range(x.shape[1]):
            total += self.tables[i](x[:, i])
        return total


class Reversed(Encoder):
    def forward(self, x):
        return sum(table(x[:, -1 - i]) for i, table in enumerate(self.tables))


class Product(Encoder):
    def forward(self, x):
        return self.tables[0](x[:, 0]) * self.tables[1](x[:, 1])


def between(layer, *fields):
    """Sends from other features than the targets have."""
    return Model(
        lambda m, b: m.layer((b.x, b.pos), b.edge_index, *[b[k] for k in fields]), layer=layer
    )


def gnn(cls, **options):
    return on(cls(W, 20, 2, **options), *GRAPH)


# Each has a model, and the kernels that a step of it runs.
L, N, P, A, E = "linear", "normalize", "propagate", "graph_attention", "embedding_sum"
CASES = {
    "sequence": (lambda: on(block(BatchNorm1d(WIDE)), "x"), [L, N, L]),
    "sequence with others": (lambda: on(block(torch.nn.Tanh(), Dropout(0.0)), "x"), [L, L]),
    "nested": (
        lambda: on(Sequential(block(), ReLU(True), Sequential(Linear(3, 2, False))), "x"),
        [L] * 3,
    ),
    "norm without momentum": (lambda: on(block(BatchNorm1d(WIDE, momentum=None)), "x"), [L, N, L]),
    "bare norm": (lambda: on(block(BatchNorm1d(WIDE, 1e-3, 0.3, False, False)), "x"), [L, N, L]),
    "MLP": (lambda: on(pyg.MLP([W, WIDE, 9, 2]), "x"), [L, N, L, N, L]),
    "MLP, act first": (
        lambda: on(pyg.MLP([W, 9, 2], act_first=True, plain_last=False), "x"),
        [L, N] * 2,
    ),
    "MLP, graph norm": (
        lambda: on(pyg.MLP([W, 9, 2], norm="graph_norm", act="elu"), "x", "batch"),
        [L, L],
    ),
    "GIN": (lambda: gnn(pyg.GIN, train_eps=True), [P, L, L] * 2),
    "GIN with norms": (lambda: gnn(pyg.GIN, norm="batch_norm"), [P, L, N, L, N, P, L, N, L]),
    "GCN": (lambda: gnn(pyg.GCN, out_channels=2), [P, L, L, P]),
    "GCN, no loops": (lambda: gnn(pyg.GCN, add_self_loops=False, jk="cat"), [P, L, P, L, L]),
    "GCN, not normalised": (lambda: gnn(pyg.GCN, normalize=False, bias=False), [P, L] * 2),
    "GraphSAGE": (lambda: gnn(pyg.GraphSAGE, act_first=True, norm="layer_norm"), [P, L] * 2),
    "GraphSAGE, sum": (lambda: gnn(pyg.GraphSAGE, aggr="sum", root_weight=False), [P, L] * 2),
    "GraphSAGE, projected": (lambda: on(pyg.SAGEConv(W, 4, project=True), *GRAPH), [L, P, L, L]),
    "GraphSAGE, two sets": (lambda: between(pyg.SAGEConv((W, 3), 4)), [P, L]),
    "GraphConv": (lambda: on(pyg.GraphConv(W, 4, "mean"), *GRAPH), [P, L]),
    "GINE": (lambda: on(pyg.GINEConv(block(), 0.5, True), *WITH_WIDE), [P, L, L]),
    "GINE, edge_dim": (lambda: on(pyg.GINEConv(block(), edge_dim=2), *WITH_ATTR), [L, P, L, L]),
    "own message": (lambda: on(Rectifying("mean"), *WITH_WIDE), [P]),
    "own weighted message": (lambda: on(Weighing(), *WITH_WIDE, "edge_weight"), [P]),
    "own message, maximum": (lambda: on(Rectifying("max"), *WITH_WIDE), []),
    "GAT": (lambda: gnn(pyg.GAT, heads=4), [L, A] * 2),
    "GAT, mean of heads": (
        lambda: gnn(pyg.GAT, heads=2, out_channels=3, residual=True),
        [L, A, L] * 2,
    ),
    "GAT, edges": (lambda: on(pyg.GATConv(W, 5, 2, edge_dim=2), *WITH_ATTR), [L, L, A]),
    "GAT, two sets": (lambda: between(pyg.GATConv((W, 3), 5, 2, add_self_loops=False)), [L, L, A]),
    "GATv2": (lambda: gnn(pyg.GAT, heads=2, v2=True, negative_slope=0.1), [L, L, A] * 2),
    "GATv2, shared": (lambda: on(pyg.GATv2Conv(W, 9, 2, share_weights=True), *GRAPH), [L, A]),
    "GATv2, edges": (
        lambda: on(pyg.GATv2Conv(W, 5, edge_dim=2, fill_value=0.5), *WITH_ATTR),
        [L, L, L, A],
    ),
    "transformer": (lambda: on(pyg.TransformerConv(W, 5, 3), *GRAPH), [L, L, L, A, L]),
    "transformer, gated": (
        lambda: between(pyg.TransformerConv((W, 3), 9, 2, False, True, edge_dim=2), "edge_attr"),
        [L, L, L, L, A, L, L],
    ),
    "embedding": (lambda: on(Embedding(3, WIDE), "node_type"), [E]),
    "embedding, padded": (lambda: on(Embedding(3, WIDE, padding_idx=1), "node_type"), []),
    "embeddings": (lambda: on(Encoder(), "types"), [E]),
    "embeddings, reversed": (lambda: on(Reversed(), "types"), [E]),
    "embeddings, padded": (lambda: on(Encoder(padding_idx=0), "types"), []),
    "embeddings, multiplied": (lambda: on(Product(), "types"), [E, E]),
}
each_case = pytest.mark.parametrize("name", CASES)


@pytest.fixture(scope="module")
def batches():
    return large_batches()


@each_case
def test_it_is_the_stock_model(name, batches, each_form):
    assert_as_stock(CASES[name][0](), batches)


@each_case
def test_these_kernels_run(name, batches):
    make, expected = CASES[name]
    static = make_static(make().double())
    assert kernels_of(lambda: static(batches[0])) == expected


@each_case
def test_inference_is_the_stock_models(name, batches):
    stock = CASES[name][0]().double()
    static, real = make_static(stock), batches[1].nodes_mask
    static(batches[0])
    with torch.enable_grad():
        expected = copy.deepcopy(static).eval()(batches[1])
    for mode in (torch.inference_mode, torch.inference_mode, torch.no_grad):
        with mode():
            same(static.eval()(batches[1])[real], expected[real], rtol=1e-9, atol=1e-9)


@each_case
def test_second_derivatives(name, batches):
    def forces(model, batch):
        batch.x.requires_grad_(), batch.wide.requires_grad_()
        energy = (model(batch)[: int(batches[0].nodes_mask.sum())] * 0.1).sin().sum()
        sources = [batch.x, batch.wide, *model.parameters()]
        first = torch.autograd.grad(energy, sources, create_graph=True, materialize_grads=True)
        total = sum(x.square().sum() for x in first)
        return torch.autograd.grad(total, sources, materialize_grads=True)

    stock = CASES[name][0]().double()
    static = make_static(copy.deepcopy(stock))
    expected = forces(stock, batches.real[0].clone())
    for _ in range(2):
        for ours, theirs in zip(forces(static, batches[0].clone()), expected, strict=True):
            same(ours[: len(theirs)], theirs, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(
    "name", ["GIN with norms", "GCN", "GraphSAGE", "GAT", "GINE", "transformer", "embeddings"]
)
@pytest.mark.parametrize("where", ["here", pytest.param("with the peers", marks=pytest.mark.peers)])
def test_it_compiles_whole_with_its_kernels_and_is_checked(name, batches, where):
    """The peers bring the oldest PyTorch, which compiles the least."""
    graphs = []

    def backend(graph, inputs):
        graphs.append(str(graph.graph))
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    make, expected = CASES[name]
    assert_as_stock(make(), batches, lambda m: torch.compile(m, fullgraph=True, backend=backend))
    # A norm, and the dropout of attention, ask for the mode.
    assert len(graphs) == 1 + (N in expected or "graph_attention" in expected)
    assert all(f"isobatch.{kernel}" in graphs[0] for kernel in expected)
    assert check_static(make_static(make()), batches, num_batches=1)


@pytest.mark.parametrize(
    "name", ["GIN with norms", "GraphSAGE, sum", "GATv2", "GINE", "embeddings"]
)
def test_float32_is_close_and_the_threads_do_not_show(name):
    batch = large_batches(graphs=300, per_batch=300)[0]
    model = CASES[name][0]()

    def step(dtype):
        static = make_static(copy.deepcopy(model).to(dtype))
        out = static(batch.clone().apply(lambda x: x.to(dtype) if x.is_floating_point() else x))
        return [
            out,
            *torch.autograd.grad(out[batch.nodes_mask].sin().mean(), [*static.parameters()]),
        ]

    with threads(1):
        expected = step(torch.float32)
    for ours, wide in zip(expected, step(torch.float64), strict=True):
        same(ours.double(), wide, rtol=1e-3, atol=1e-3)
    for count in (2, 3):
        with threads(count):
            for ours, theirs in zip(step(torch.float32), expected, strict=True):
                identical(ours, theirs)


@settings(max_examples=25)
@given(
    st.sampled_from([pyg.GIN, pyg.GCN, pyg.GraphSAGE, pyg.GAT]),
    st.integers(1, 70),
    st.integers(1, 3),
    st.fixed_dictionaries(
        {
            "out_channels": st.sampled_from([None, 1, 17]),
            "norm": st.sampled_from([None, "batch_norm"]),
            "act": st.sampled_from(["relu", "tanh", None]),
            "act_first": st.booleans(),
            "jk": st.sampled_from([None, "last", "cat"]),
        }
    ),
)
def test_any_of_pygs_model_classes(batches, cls, width, layers, options):
    torch.manual_seed(width)
    assert_as_stock(on(cls(W, width, layers, **options), *GRAPH), batches)


def test_han_attends_natively_unless_its_messages_are_watched():
    def papers(self, batch):
        return self.conv(batch.x_dict, batch.edge_index_dict)["paper"]

    graphs = [x.apply(lambda x: x.double(), "x") for x in zoo_data.typed_graphs(6, 40)]
    model = Model(papers, conv=pyg.HANConv(zoo_data.FEATURES, 6, graphs[0].metadata(), heads=2))
    typed = list(FixedSizeDataLoader(graphs, 4))
    assert_as_stock(model, typed)
    static = make_static(model)
    found = kernels_of(lambda: static(typed[0])).count("graph_attention")
    assert found == len(zoo_data.EDGE_TYPES)
    static.conv.register_message_forward_hook(lambda *_: None)
    assert "graph_attention" not in kernels_of(lambda: static(typed[0]))

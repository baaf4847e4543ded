"""Follows each remedy that a static model or `check_static` names, and checks the result."""

import copy

import pytest
import torch
from op_support import same
from pyg_layers import RECIPES, batch_of
from pyg_layers import build as build_layer
from static_support import CLOSE, WIDTH, Model, assert_as_stock, padded_batches, random_graphs
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch import (
    DataLoader,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    IsobatchWarning,
    StaticError,
    check_static,
    make_static,
    nn,
    unpad,
    use_padding,
)
from isobatch._static import unsupported

pytestmark = pytest.mark.filterwarnings("ignore:these batches are mostly padding")
W = WIDTH
BatchNorm1d = torch.nn.BatchNorm1d


@pytest.fixture
def batches():
    return padded_batches(random_graphs())


@pytest.fixture
def batch(batches):
    return batches[0]


def assert_real_rows(actual, expected):
    same(actual[: len(expected)], expected, **CLOSE)


# Refused layers


def refusal_of(name):
    """Of a bare instance, where PyG's constructor needs another package."""
    try:
        layer = build_layer(name, pyg, {}).layer
    except ImportError:
        layer = object.__new__(getattr(pyg, name))
        torch.nn.Module.__init__(layer)
    with pytest.raises(StaticError) as error:
        make_static(Model(None, layer=layer))
    assert "None" not in str(error.value)  # An unconverted layer's norms would see the padding.
    return str(error.value)


SUBSTITUTES = [
    ("PANConv", "TAGConv"),
    ("SuperGATConv", "GATv2Conv"),
    ("WLConv", "WLConvContinuous"),
    *[
        (refused, substitute)
        for refused in ("ASAPooling", "ClusterPooling", "EdgePooling", "PANPooling")
        for substitute in ("TopKPooling", "SAGPooling")
    ],
]


def test_every_refusal_is_followed_here():
    assert {refused for refused, _ in SUBSTITUTES} == set(unsupported._RULES)


@pytest.mark.parametrize(("refused", "substitute"), SUBSTITUTES)
def test_a_substitute_gives_its_unpadded_result(refused, substitute):
    assert substitute in refusal_of(refused)
    model, batch = build_layer(substitute, pyg, {}), batch_of(RECIPES[substitute].graphs)
    expected = model(unpad(batch))
    same(make_static(model)(batch)[: len(expected)], expected, rtol=1e-4, atol=1e-4)


def on_x(layer):
    return Model(lambda self, b: self.layer(b.x), layer=layer).double()


def on_graph(layer):
    return Model(lambda self, b: self.layer(b.x, b.edge_index), layer=layer).double()


def after_a_run(model):
    model(unpad(padded_batches(random_graphs())[0]))
    return model


class TakesPadding(torch.nn.Module):
    def forward(self, batch, padding=0):
        return batch.x + padding


def folded(self, batch):
    return self.layer(batch.x.view(-1, 2)).view(-1, W)


def table(self, batch):
    return batch.x + self.layer(torch.arange(22.0).view(11, 2).double()).square().sum()


def with_norm(call, width=2):
    return Model(call, layer=BatchNorm1d(width))


def by_edge_type(_, batch):
    types = (batch.edge_weight > 1).long()
    if "edges_mask" not in batch:
        return utils.scatter(batch.edge_attr, types, 0, 2)
    return nn.scatter(batch.edge_attr, torch.where(batch.edges_mask, types, 2), dim_size=3)[:-1]


def searches(first, second):
    def call(self, batch):
        edges = nn.radius_graph(batch.pos, 9.0, batch.batch, True, first)
        nn.radius_graph(batch.pos, 1.0, batch.batch, max_num_neighbors=second)
        return nn.scatter(self.layer(batch.x[edges[0]]), edges[1], 0, len(batch.x))

    return with_norm(call, W)


def by_target(*size):
    def call(_, batch):
        sizes = [len(batch.x)] * len(size)
        return nn.scatter(batch.edge_attr.repeat(2, 1), batch.edge_index.flatten(), 0, *sizes)

    return Model(call)


def between_two_sets(add_self_loops):
    def call(self, batch):
        index = nn.fps(batch.pos, batch.batch, random_start=False)
        edges = nn.knn(batch.pos, batch.pos[index], 2, batch.batch, batch.batch[index]).flip(0)
        return self.layer((batch.x, None), (batch.pos, batch.pos[index]), edges)

    return Model(call, layer=pyg.PointNetConv(add_self_loops=add_self_loops))


def over_a_fixed_graph():
    def call(self, batch):
        edges = torch.tensor([[0, 1, 1], [1, 1, 2]])
        return batch.x + self.layer(torch.eye(3).double(), edges).sum(0)

    return Model(call, layer=pyg.SGConv(3, W))


def pooled(source=nn):
    return Model(lambda _, b: source.global_mean_pool(b.x, b.batch))


# Part of an error, a model that gets it, and the model and levels that follow its advice.
ERRORS = [
    (
        "Convert the Python module",
        lambda: on_x(torch.jit.script(BatchNorm1d(W))),
        lambda: on_x(BatchNorm1d(W)),
        None,
    ),
    ("add_self_loops=False", lambda: between_two_sets(True), lambda: between_two_sets(False), None),
    ("the level None", over_a_fixed_graph, None, {"layer": None}),
    (
        "Run the model once",
        lambda: on_x(torch.nn.LazyBatchNorm1d()),
        lambda: after_a_run(on_x(torch.nn.LazyBatchNorm1d())),
        None,
    ),
    (
        "cached=True.*Turn it off",
        lambda: on_graph(pyg.GCNConv(W, 2, cached=True)),
        lambda: on_graph(pyg.GCNConv(W, 2)),
        None,
    ),
    ("Rename it", TakesPadding, lambda: Model(lambda _, b, shift=0: b.x + shift), None),
    (r"levels=\{'layer': \('node', 3\)\}", lambda: with_norm(folded), None, {"layer": ("node", 3)}),
    (r"levels=\{'layer': None\}", lambda: with_norm(table), None, {"layer": None}),
    (
        r"levels=\{'global_mean_pool': None\}",
        lambda: Model(lambda _, b: b.x + nn.global_mean_pool(torch.eye(W)[:2].double(), None)),
        None,
        {"global_mean_pool": None},
    ),
    ("different k", lambda: searches(3, 3), lambda: searches(3, 4), None),
    (
        "pass the number of their slots",
        by_target,
        lambda: by_target("with its size"),
        None,
    ),
    (
        r"torch.where\(mask, index, n\)",
        lambda: Model(lambda _, b: nn.scatter(b.edge_attr, (b.edge_weight > 1).long())),
        lambda: Model(by_edge_type),
        None,
    ),
]


@pytest.mark.filterwarnings("ignore:the model holds BatchNorm1d as TorchScript")
@pytest.mark.parametrize(("text", "faulty", "mended", "levels"), ERRORS, ids=[x[0] for x in ERRORS])
def test_the_advice_of_an_error(text, faulty, mended, levels, batches):
    with pytest.raises((StaticError, RuntimeError), match=text):
        make_static(faulty().double())(batches[0])
    assert_as_stock((mended or faulty)(), batches, levels=levels)


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (lambda: BatchNorm1d(W), ""),
        (lambda: pyg.BatchNorm(W), "module"),
        (lambda: torch.nn.Sequential(pyg.GraphNorm(W)), "0"),
    ],
)
def test_equal_budgets_need_a_level_or_other_budgets(make, key, batch):
    model, equal = make().double(), padded_batches(random_graphs(), nodes=150, edges=150)[0]
    with pytest.raises(StaticError, match=rf"levels=\{{'{key}': \.\.\.\}}.*budgets that differ"):
        make_static(model)(equal.x, padding=equal)
    for given, levels in ((equal, {key: "node"}), (batch, None)):
        assert_real_rows(make_static(model, levels)(given.x, padding=given), model(unpad(given).x))


def test_a_level_for_a_function_goes_by_its_name(batch):
    model = Model(lambda _, b: nn.global_mean_pool(b.x.view(-1, 2), None))
    with pytest.warns(IsobatchWarning, match="give the function's name"):
        make_static(model, {"": ("node", 3)})
    assert_as_stock(model, [batch], levels={"global_mean_pool": ("node", 3)})


def test_two_batches_take_one_call_each(batches):
    encoder, pair = on_x(BatchNorm1d(W)), batches[:2]
    with pytest.raises(StaticError, match="call it for each"):
        make_static(Model(lambda s, pair: s.encoder(pair[0]), encoder=encoder))(pair)
    static = make_static(encoder)
    for batch in pair:
        assert_real_rows(static(batch), encoder(unpad(batch)))


def test_compiling_comes_after_converting(batch):
    model = on_x(BatchNorm1d(W))
    with pytest.raises(StaticError, match="Call make_static first"):
        make_static(torch.compile(model, backend="eager"))
    assert_as_stock(model, [batch], lambda static: torch.compile(static, backend="eager"))


def test_the_padding_and_its_masks_are_asked_for():
    model, graphs, options = BatchNorm1d(W).double(), random_graphs(4), FixedSizeOptions(40, 90, 5)
    static, expected = make_static(model), model(torch.cat([graph.x for graph in graphs]))
    bare = FixedSizeCollater(options)(graphs)
    with pytest.raises(StaticError, match="padding=batch"):
        static(bare.x)
    with pytest.raises(StaticError, match=r"add_pad_masks=True.*add_masks_to_batch=True"):
        static(bare.x, padding=bare)
    loader = FixedSizeDataLoader(graphs, fixed_size_options=options, add_pad_masks=True)
    for batch in (FixedSizeCollater(options, add_masks_to_batch=True)(graphs), next(iter(loader))):
        assert_real_rows(static(batch.x, padding=batch), expected)


def test_a_part_and_a_recomputation_run_inside_use_padding(batch):
    stock = Model(lambda s, b: checkpoint(s.mlp, b.x, use_reentrant=False), mlp=pyg.MLP([W, 4, 4]))
    static, expected = make_static(copy.deepcopy(stock.double())), stock(unpad(batch))
    with pytest.raises(StaticError, match=r"use_padding\(batch, model\)"):
        static.mlp(batch.x)
    with use_padding(batch, static):
        assert_real_rows(static.mlp(batch.x), expected)
        static(batch)[batch.nodes_mask].square().sum().backward()
    expected.square().sum().backward()
    same(static.mlp.lins[0].weight.grad, stock.mlp.lins[0].weight.grad, **CLOSE)


# Findings


def centred(_, batch):
    mask = batch.nodes_mask if "nodes_mask" in batch else torch.ones(len(batch.x), dtype=torch.bool)
    return batch.x - nn.masked_mean(batch.x, mask)


class OwnNorm(torch.nn.Module):
    def forward(self, x):
        return x - x.mean()


def lengths(measure):
    def call(_, batch):
        edges = batch.edge_index
        return nn.scatter(measure(batch.pos, edges), edges[1], 0, len(batch.x))

    return Model(call)


def averaged(least):
    def call(self, batch):
        x, mask = nn.to_dense_batch(self.lin(batch.x), batch.batch)
        return x.sum(1) / mask.sum(1, keepdim=True).clamp(min=least)

    return Model(call, lin=torch.nn.Linear(W, 2))


def looked_up(source=nn):
    return Model(lambda _, b: getattr(source, "global_mean_pool")(b.x, b.batch))  # noqa: B009


def on_rows(reduce):
    return Model(lambda _, b: b.x - reduce(b.x))


POOLS = [
    ("global_mean_pool(x, None)", lambda x: x.mean(0), lambda x: pyg.global_mean_pool(x, None)),
    ("global_add_pool(x, None)", lambda x: x.sum(0), lambda x: pyg.global_add_pool(x, None)),
    ("global_max_pool(x, None)", lambda x: x.max(0)[0], lambda x: pyg.global_max_pool(x, None)),
    ("-global_max_pool(-x, None)", lambda x: (-x).amin(0), lambda x: -pyg.global_max_pool(x, None)),
]


def counted(count):
    return Model(lambda _, b: b.y * b.x.new_ones(count(b), 1))


def by_channel(total):
    return Model(lambda _, b: total(b.x.T, b.x[0] > 1)[:, None])


def static(make, levels=None):
    return lambda: make_static(make(), levels)


# Part of the first finding's fix, a model that gets it, and the mended model for make_static.
FINDINGS = [
    ("run the model through isobatch.make_static", lambda: on_x(BatchNorm1d(W)), None),
    ("run the model through isobatch.make_static", lambda: on_graph(pyg.GCNConv(W, 2)), None),
    ("For functions of isobatch.nn, run the model", pooled, None),
    ("run the model through isobatch.make_static", lambda: pooled(pyg), None),
    ("import global_mean_pool from isobatch.nn", static(lambda: looked_up(pyg)), looked_up),
    *[
        (f"write PyG's {text}", static(lambda f=faulty: on_rows(f)), lambda f=mended: on_rows(f))
        for text, faulty, mended in POOLS
    ],
    (
        "data.num_graphs",
        static(lambda: counted(lambda b: b.batch[-1].item() + 1)),
        lambda: counted(lambda b: b.num_graphs),
    ),
    (
        "global_add_pool(x, batch).size(0)",
        static(lambda: counted(lambda b: int(b.batch.max()) + 1)),
        lambda: counted(lambda b: pyg.global_add_pool(b.x, b.batch).size(0)),
    ),
    (
        "torch.where(mask[:, None], x, 0).sum(0)",
        static(lambda: by_channel(lambda x, mask: x[mask].sum(0))),
        lambda: by_channel(lambda x, mask: torch.where(mask[:, None], x, 0).sum(0)),
    ),
    (
        "set cached=False",
        lambda: on_graph(pyg.GCNConv(W, 2, cached=True)),
        lambda: on_graph(pyg.GCNConv(W, 2)),
    ),
    (
        "Use GATv2Conv",
        lambda: on_graph(pyg.SuperGATConv(W, 2)),
        lambda: on_graph(pyg.GATv2Conv(W, 2)),
    ),
    (
        "follow that message",
        static(by_target),
        lambda: by_target("with its size"),
    ),
    ("masked_mean", lambda: on_x(OwnNorm()), lambda: Model(centred)),
    ("masked_mean", static(lambda: on_x(OwnNorm())), lambda: Model(centred)),
    (
        "mask with torch.where",
        static(lambda: Model(lambda _, b: b.x.index_put((b.x > 0,), b.x[b.x > 0] * 2))),
        lambda: Model(lambda _, b: torch.where(b.x > 0, b.x * 2, b.x)),
    ),
    (
        "use isobatch.nn.edge_length",
        static(lambda: lengths(lambda p, e: (p[e[0]] - p[e[1]]).square().sum(1).sqrt())),
        lambda: lengths(nn.edge_length),
    ),
    ("clamp a count", static(lambda: averaged(0)), lambda: averaged(1)),
]


@pytest.mark.filterwarnings("ignore:.*so the model is not static where")
@pytest.mark.parametrize(("text", "faulty", "mended"), FINDINGS, ids=[x[0] for x in FINDINGS])
def test_the_fix_of_a_finding(text, faulty, mended):
    graphs = [g.edge_subgraph(g.edge_index[0] != g.edge_index[1]) for g in random_graphs(5)]
    batches = padded_batches(graphs)
    assert text in check_static(faulty(), batches).findings[0].fix
    model = (mended or faulty)()
    assert check_static(make_static(model), batches)
    assert_as_stock(model, batches)


def test_a_norm_that_was_left_alone_needs_its_level(batches):
    model = make_static(on_x(BatchNorm1d(W)), {"layer": None})
    assert "levels={'layer': ...}" in check_static(model, batches, num_batches=1).findings[0].fix
    assert_as_stock(on_x(BatchNorm1d(W)), batches, levels={"layer": "node"})


def test_what_check_static_asks_for():
    graphs, model = random_graphs(), make_static(pyg.HeteroLinear(W, 2, 3))
    with pytest.raises(ValueError, match="FixedSizeDataLoader"):
        check_static(model, DataLoader(graphs, 4))
    loader = FixedSizeDataLoader(graphs, 4)
    with pytest.raises(ValueError, match="forward=lambda model, batch"):
        check_static(model, loader)
    assert check_static(model, loader, forward=lambda model, b: model(b.x, b.node_type))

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
from torch_geometric.transforms import AddRemainingSelfLoops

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


def refusal_of(name, options=None):
    """Of a bare instance, where PyG's constructor needs another package."""
    try:
        layer = build_layer(name, pyg, options or {}).layer
    except ImportError:
        layer = object.__new__(getattr(pyg, name))
        torch.nn.Module.__init__(layer)
    with pytest.raises(StaticError) as error:
        make_static(Model(None, layer=layer))
    assert "None" not in str(error.value)  # An unconverted layer's norms would see the padding.
    return str(error.value)


LOOPS = [name for name, rule in unsupported._RULES.items() if rule and "exactly one" in rule.remedy]
DENSE = [name for name, rule in unsupported._RULES.items() if rule and "Set2Set" in rule.remedy]
POOLS = [name for name, rule in unsupported._RULES.items() if rule and "clusters" in rule.remedy]
# The refused layer and its options, then a layer or an option that its error names.
SUBSTITUTES = [
    ("PDNConv", {}, "PDNConv", {"add_self_loops": False}),
    (
        "RGATConv",
        {"attention_mechanism": "within-relation"},
        "RGATConv",
        {"attention_mechanism": "across-relation"},
    ),
    ("FiLMConv", {"num_relations": 2}, "FiLMConv", {}),
    ("FiLMConv", {"num_relations": 2}, "HeteroConv", {}),
    ("ChebConv", {}, "TAGConv", {}),
    ("PANConv", {}, "TAGConv", {}),
    ("RGCNConv", {}, "FastRGCNConv", {}),
    ("SuperGATConv", {}, "GATv2Conv", {}),
    ("HANConv", {}, "HGTConv", {}),
    ("HANConv", {}, "HeteroConv", {}),
    ("WLConv", {}, "WLConvContinuous", {}),
    ("EquilibriumAggregation", {}, "DeepSetsAggregation", {}),
    *[(a, {}, b, {}) for a in ("GravNetConv", "XConv") for b in ("DynamicEdgeConv", "knn_graph")],
    *[(a, {}, b, {}) for a in DENSE for b in ("Set2Set", "AttentionalAggregation")],
    *[(name, {}, "avg_pool_x", {"size": 3}) for name in POOLS],
]


def test_every_refusal_is_followed_here():
    followed = {*LOOPS, "GPSConv", *(row[0] for row in SUBSTITUTES)}
    assert followed == {name for name, rule in unsupported._RULES.items() if rule}


@pytest.mark.parametrize(("refused", "options", "substitute", "changes"), SUBSTITUTES)
def test_a_substitute_gives_its_unpadded_result(refused, options, substitute, changes):
    if not hasattr(pyg, refused):
        pytest.skip("not in this version of PyG")
    text = refusal_of(refused, options)
    assert all(word in text for word in (substitute, *changes))
    model, batch = build_layer(substitute, nn, changes), batch_of(RECIPES[substitute].graphs)
    expected, actual = model(unpad(batch)), make_static(model)(batch)
    pairs = (
        zip(actual.values(), expected.values(), strict=True)
        if isinstance(actual, dict)
        else [(actual, expected)]
    )
    for ours, theirs in pairs:
        same(ours[: len(theirs)], theirs, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", LOOPS)
def test_loops_added_before_batching_give_the_refused_layers_result(name):
    assert "AddRemainingSelfLoops" in refusal_of(name)
    stock, model = (build_layer(name, pyg, {"add_self_loops": x}).double() for x in (True, False))
    model.load_state_dict(stock.state_dict())
    graphs = random_graphs(5)
    for graph in graphs:
        del graph.edge_attr
    (before,), (after,) = (
        padded_batches(graphs),
        padded_batches([*map(AddRemainingSelfLoops(), graphs)]),
    )
    assert_real_rows(make_static(model)(after), stock(unpad(before)))


def test_fast_rgcn_takes_the_parameters_of_rgcn():
    stock, model = (build_layer(name, pyg, {}) for name in ("RGCNConv", "FastRGCNConv"))
    model.load_state_dict(stock.state_dict())
    batch = batch_of(RECIPES["RGCNConv"].graphs)
    same(make_static(model)(batch)[batch.nodes_mask], stock(unpad(batch)), rtol=1e-4, atol=1e-4)


def test_attention_built_on_a_dense_batch(batches):
    def call(self, batch):
        x, mask = nn.to_dense_batch(batch.x, batch.batch, max_num_nodes=12)
        hidden = ~mask & (torch.arange(12) > 0)
        return (self.attention(x, x, x, key_padding_mask=hidden)[0] * mask[..., None]).sum(1)

    assert "never mask a graph's first slot" in refusal_of("GPSConv")
    assert_as_stock(
        Model(call, attention=torch.nn.MultiheadAttention(W, 2, batch_first=True)), batches
    )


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


def by_target():
    return Model(lambda _, b: nn.scatter(b.edge_attr, b.edge_index[1]))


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
    (
        "Use BatchNorm1d",
        lambda: on_x(torch.nn.SyncBatchNorm(W)),
        lambda: on_x(BatchNorm1d(W)),
        None,
    ),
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
        lambda: Model(lambda _, b: nn.scatter(b.edge_attr, b.edge_index[1], 0, len(b.x))),
        None,
    ),
    (
        r"torch.where\(mask, index, n\)",
        lambda: Model(lambda _, b: nn.scatter(b.edge_attr, (b.edge_weight > 1).long())),
        lambda: Model(by_edge_type),
        None,
    ),
]


@pytest.mark.parametrize(("text", "faulty", "mended", "levels"), ERRORS, ids=[x[0] for x in ERRORS])
def test_the_advice_of_an_error(text, faulty, mended, levels, batches):
    with pytest.raises(StaticError, match=text):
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


def static(make, levels=None):
    return lambda: make_static(make(), levels)


# Part of the first finding's fix, a model that gets it, and the mended model for make_static.
FINDINGS = [
    ("run the model through isobatch.make_static", lambda: on_x(BatchNorm1d(W)), None),
    ("run the model through isobatch.make_static", lambda: on_graph(pyg.GCNConv(W, 2)), None),
    ("for functions of isobatch.nn, run the model", pooled, None),
    ("import global_mean_pool from isobatch.nn, and run", lambda: pooled(pyg), pooled),
    ("import global_mean_pool from isobatch.nn", static(lambda: pooled(pyg)), pooled),
    (
        "set cached=False",
        lambda: on_graph(pyg.GCNConv(W, 2, cached=True)),
        lambda: on_graph(pyg.GCNConv(W, 2)),
    ),
    ("Use TAGConv", lambda: on_graph(pyg.ChebConv(W, 2, 2)), lambda: on_graph(pyg.TAGConv(W, 2))),
    (
        "follow that message",
        static(by_target),
        lambda: Model(lambda _, b: nn.scatter(b.edge_attr, b.edge_index[1], 0, len(b.x))),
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

import copy
import gc
import inspect
import pickle
import threading
from functools import partial

import pytest
import torch
from op_support import Calls, identical, same
from static_support import CLOSE, WIDTH, Model, assert_as_stock, padded_batches, random_graphs
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn as pyg
from torch_geometric.datasets import FakeHeteroDataset

from isobatch import (
    FixedSizeCollater,
    FixedSizeOptions,
    StaticError,
    make_static,
    nn,
    unpad,
    use_padding,
)

W = WIDTH


@pytest.fixture
def batches():
    return padded_batches(random_graphs())


@pytest.fixture
def batch(batches):
    return batches[0]


def gin():
    return pyg.GIN(W, 8, 2, norm="batch_norm").double()


def run(model, batch, **more):
    return model(batch.x, batch.edge_index, **more)


def test_it_shares_state_and_leaves_the_original_alone(batches):
    model = gin()
    untouched = copy.deepcopy(model)
    static = make_static(model)
    assert isinstance(static, pyg.GIN)
    assert list(static.state_dict()) == list(model.state_dict())
    assert all(a is b for a, b in zip(static.parameters(), model.parameters(), strict=True))
    assert list(map(type, model.modules())) == list(map(type, untouched.modules()))
    identical(run(model, batches[0]), run(untouched, batches[0]))
    run(static, batches[0], padding=batches[0])
    assert model.norms[0].module.num_batches_tracked == 2
    static.eval().float()
    assert model.training
    assert model.norms[0].module.running_mean.dtype == torch.float32


def test_copies_and_pickles(batches):
    static = make_static(gin(), levels={"norms": "node"}).eval()
    expected = run(static, batches[0], padding=batches[0])
    for other in (copy.deepcopy(static), pickle.loads(pickle.dumps(static))):
        assert next(other.parameters()) is not next(static.parameters())
        identical(run(other, batches[0], padding=batches[0]), expected)
    assert next(make_static(static).parameters()) is next(static.parameters())


def test_the_padding_must_be_given(batches):
    model, batch = gin(), batches[0]
    static = make_static(model)
    with pytest.raises(StaticError, match="padding=batch"):
        run(static, batch)
    with pytest.raises(TypeError, match="not a Tensor"):
        run(static, batch, padding=batch.nodes_mask)
    with pytest.raises(StaticError, match="add_masks_to_batch"):
        run(
            static,
            batch,
            padding=FixedSizeCollater(FixedSizeOptions(40, 90, 3))(random_graphs()[:2]),
        )
    with pytest.raises(StaticError, match=r"'norms\.0\.module' belongs to a static model"):
        static.norms[0](torch.ones(3, 8))
    plain = unpad(batch)
    same(run(static, plain, padding=plain), run(model, plain))


def test_checkpointing_inside_the_model_needs_the_padding_in_the_backward_pass(batches):
    def call(self, batch):
        return checkpoint(self.mlp, batch.x, use_reentrant=False)

    static = make_static(Model(call, mlp=pyg.MLP([W, 4, 4])).double())
    with pytest.raises(StaticError, match="checkpointing"):
        static(batches[0]).sum().backward()
    with use_padding(batches[0]):
        static(batches[0]).sum().backward()
    assert static.mlp.lins[0].weight.grad is not None
    static, batch = make_static(gin()), batches[0]
    checkpoint(
        lambda x: static(x, batch.edge_index, padding=batch), batch.x, use_reentrant=False
    ).sum().backward()
    assert next(static.parameters()).grad is not None


def two_norms():
    def call(self, batch):
        return self.on_nodes(batch.x) + nn.scatter(
            self.on_edges(batch.edge_attr), batch.edge_index[1], 0, len(batch.x)
        ).sum(1, True)

    return Model(call, on_nodes=pyg.BatchNorm(W), on_edges=torch.nn.BatchNorm1d(2)).double()


def test_levels_decide_where_sizes_cannot():
    batches = padded_batches(random_graphs(), nodes=150, edges=150)
    with pytest.raises(StaticError, match=r"'on_nodes\.module' got 150 rows.*levels=\{'on_nodes"):
        make_static(two_norms())(batches[0])
    assert_as_stock(two_norms(), batches, levels={"": "node", "on_edges": "edge"})
    with pytest.raises(StaticError, match="'typo', which is no module"):
        make_static(two_norms(), levels={"typo": "node"})
    with pytest.raises(StaticError, match="the level 'nodes'"):
        make_static(two_norms(), levels={"": "nodes"})(batches[0])


def test_rows_of_no_level(batches):
    def call(self, batch):
        return self.folded(batch.x.view(-1, 2)).view(-1, W) + self.table(self.rows).sum()

    def model():
        rows = torch.nn.Parameter(torch.randn(11, 2))
        return Model(
            call, folded=torch.nn.BatchNorm1d(2), table=torch.nn.BatchNorm1d(2), rows=rows
        ).double()

    with pytest.raises(StaticError, match=r"'folded' got \d+ rows, but the batch has"):
        make_static(model())(batches[0])
    assert_as_stock(model(), batches, levels={"folded": ("node", 3), "table": None})


class Typed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = pyg.SAGEConv(-1, 4), pyg.BatchNorm(4)
        self.second = pyg.GINConv(pyg.MLP([4, 4, 4]))
        self.third = pyg.GATConv(4, 2, add_self_loops=False)

    def forward(self, x, edge_index):
        x = self.norm(self.first(x, edge_index)).relu()
        return self.third(self.second(x, edge_index), edge_index)


def test_a_model_from_to_hetero_with_equal_budgets():
    torch.set_default_dtype(torch.float64)
    try:
        graphs = list(FakeHeteroDataset(6, 2, 8, avg_num_nodes=8, avg_degree=2))
    finally:
        torch.set_default_dtype(torch.float32)
    nodes, edges = graphs[0].metadata()
    options = FixedSizeOptions(
        dict.fromkeys(nodes, 50), dict.fromkeys(edges, 120), 4, node_pad_value=5
    )
    batches = [FixedSizeCollater(options, True)(part) for part in (graphs[:3], graphs[3:5])]
    typed = pyg.to_hetero(Typed(), graphs[0].metadata())
    model = Model(
        lambda self, b: self.gnn(b.x_dict, b.edge_index_dict)[nodes[0]], gnn=typed
    ).double()
    model(unpad(batches[0]))
    assert_as_stock(model, batches)
    static = copy.deepcopy(make_static(typed))
    actual = static(batches[0].x_dict, batches[0].edge_index_dict, padding=batches[0])[nodes[0]]
    expected = model.train()(unpad(batches[0]))
    same(actual[: len(expected)], expected, **CLOSE)


def test_pygs_sequential_with_a_pooling_function(batches):
    steps = [
        (pyg.GCNConv(W, 4), "x, e -> x"),
        pyg.BatchNorm(4),
        (pyg.global_mean_pool, "x, b -> x"),
    ]
    model, batch = pyg.Sequential("x, e, b", steps).double(), batches[0]
    with Calls() as calls:
        actual = make_static(model)(batch.x, batch.edge_index, batch.batch, padding=batch)
    plain = unpad(batch)
    same(actual[batch.graphs_mask], model(plain.x, plain.edge_index, plain.batch), **CLOSE)
    assert not any("local_scalar" in op.name() for op, _ in calls.seen)


def test_subclasses_and_modules_in_plain_lists(batches):
    class Shifted(torch.nn.BatchNorm1d):
        def forward(self, x):
            return super().forward(x) + 1

    norm = Shifted(W)
    assert_as_stock(Model(lambda self, b: self.steps[0](b.x), norm=norm, steps=[norm]), batches)


def test_lazy_parameters_are_made_once_for_both(batches):
    model, batch = (
        Model(
            lambda s, b: s.conv(s.lin(b.x), b.edge_index),
            lin=torch.nn.LazyLinear(3),
            conv=pyg.GCNConv(-1, 2),
        ).double(),
        batches[0],
    )
    static = make_static(model)
    same(static(batch), model(batch))
    same(static(batch), model(batch))


class Own(pyg.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_j):
        return x_j


class Doubling(Own):
    def message(self, x_j):
        return 2 * x_j


@pytest.mark.parametrize(
    ("make", "is_fused"),
    [
        (lambda: pyg.GINConv(torch.nn.Identity()), True),
        (lambda: pyg.SAGEConv(W, 2), True),
        (lambda: pyg.GCNConv(W, 2), True),
        (lambda: pyg.GraphConv(W, 2), True),
        (Own, True),
        (Doubling, False),
        (lambda: pyg.SAGEConv(W, 2, aggr="var"), False),
    ],
)
def test_plain_messages_go_through_the_fused_kernel(make, is_fused, batches):
    layer, batch = make().double(), batches[0]
    static = make_static(layer)
    with Calls() as calls:
        actual = run(static, batch, padding=batch)
    same(actual, run(layer, batch))
    assert any(op.name() == "isobatch::gather_reduce" for op, _ in calls.seen) == is_fused
    static.register_message_forward_hook(lambda _, __, out: out * 0)
    assert not run(static, batch, padding=batch).allclose(actual)
    same(run(layer, batch), actual)


def test_graphs_that_the_model_makes_have_their_own_masks(batches):
    def call(self, batch):
        near, far = (
            nn.radius_graph(batch.pos, r, batch.batch, max_num_neighbors=3) for r in (1.5, 3)
        )
        x = self.on_near(batch.x, near) + self.on_far(batch.x, far)
        return self.gcn(x, nn.knn_graph(batch.pos, 4, batch.batch))

    convs = {name: pyg.EdgeConv(pyg.MLP([2 * W, 4, 4]), "mean") for name in ("on_near", "on_far")}
    assert_as_stock(Model(call, gcn=pyg.GCNConv(4, 2), **convs), batches)


def test_empty_slots_without_a_padding_node_are_an_error():
    graph = random_graphs()[1]
    batch = FixedSizeCollater(FixedSizeOptions(2, graph.num_edges, 2), True)([graph])
    with pytest.raises(RuntimeError, match="need a padding node"):
        make_static(Model(lambda _, b: nn.knn_graph(b.pos, 3, b.batch)))(batch)


@pytest.mark.parametrize(
    ("module", "text"),
    [
        (lambda: pyg.GCNConv(2, 2, cached=True), "cached=True"),
        (lambda: pyg.EdgePooling(2), "contracts edges"),
        (torch.nn.LazyBatchNorm1d, "Run the model once"),
    ],
)
def test_what_cannot_be_converted_is_named(module, text):
    model = Model(None, inner=torch.nn.Sequential(module()))
    with pytest.raises(StaticError, match=rf"'inner\.0' .*{text}"):
        make_static(model)
    assert type(make_static(model, levels={"inner": None}).inner[0]) is type(model.inner[0])


def test_an_index_that_names_neither_nodes_nor_graphs_needs_its_count(batches):
    for call in (
        lambda _, b: nn.scatter(b.edge_attr, b.batch[b.edge_index[1]]),
        lambda _, b: nn.scatter(b.x, b.batch * 3 + b.node_type),
    ):
        with pytest.raises(RuntimeError, match="dim_size="):
            make_static(Model(call))(batches[0])


def test_another_thread_does_not_see_the_padding(batches):
    seen = []

    def call(_, batch):
        thread = threading.Thread(target=lambda: seen.append(nn.global_mean_pool(batch.x, None)))
        thread.start()
        thread.join()
        return nn.global_mean_pool(batch.x, None)

    batch = batches[0]
    same(make_static(Model(call))(batch), batch.x[batch.nodes_mask].mean(0, keepdim=True))
    same(seen[0], batch.x.mean(0, keepdim=True))


def test_other_methods_take_the_padding_from_a_block(batches):
    model, batch = pyg.GAE(gin()), batches[0]
    with use_padding(batch):
        actual = make_static(model).encode(batch.x, batch.edge_index)
    plain = unpad(batch)
    same(actual[batch.nodes_mask], model.encode(plain.x, plain.edge_index), **CLOSE)


class Capturing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = torch.nn.ModuleList([torch.nn.BatchNorm1d(W) for _ in range(3)])
        self.steps = [partial(self.step, index=0), lambda x: self.norms[1](x).relu()]
        self.register_forward_hook(lambda _, __, out: self.norms[2](out))

    def step(self, x, index):
        return self.norms[index](x).relu()

    def forward(self, batch):
        return self.steps[1](self.steps[0](batch.x))


def test_closures_partials_and_hooks_reach_the_converted_modules(batches):
    def model():
        return Model(lambda self, batch: self.inner(batch), inner=Capturing())

    assert_as_stock(model(), batches, stock=model())


@pytest.mark.parametrize("stock", [pyg.GCNConv, pyg.GATConv, pyg.SAGEConv])
def test_a_subclass_keeps_its_own_propagate(stock, batches):
    class Twice(stock):
        def propagate(self, *args, **kwargs):
            return 2 * pyg.MessagePassing.propagate(self, *args, **kwargs)

    layer, batch = Twice(W, 2).double(), batches[0]
    same(run(make_static(layer), batch, padding=batch), run(layer, batch))


def test_an_index_that_is_not_the_batch_vector(batches):
    def call(self, batch):
        zeros = torch.zeros_like(batch.batch)
        x = self.instance(self.norm(batch.x, batch.node_type), zeros)
        parts = nn.global_mean_pool(x.sin(), zeros), nn.scatter(x, zeros), self.median(x, zeros)
        return sum(part[:1] for part in parts)

    instance = pyg.InstanceNorm(W, track_running_stats=True)
    assert_as_stock(
        Model(call, norm=pyg.GraphNorm(W), instance=instance, median=nn.MedianAggregation()),
        batches,
    )


def test_equal_searches_and_pools_share_a_mask(batches):
    def call(self, batch):
        x, cluster = batch.x, batch.batch * 3 + batch.node_type
        for conv in self.convs:
            x = conv(x, nn.knn(x, x, 3, batch.batch, batch.batch).flip(0))
        pools = (
            pool(cluster, x, batch.batch, size=3)[0] for pool in (nn.avg_pool_x, nn.max_pool_x)
        )
        return self.norm(sum(pools))

    convs = torch.nn.ModuleList([pyg.EdgeConv(pyg.MLP([2 * W, W, W]), "mean") for _ in range(2)])
    assert_as_stock(Model(call, convs=convs, norm=torch.nn.BatchNorm1d(W)), batches)


def test_a_level_that_could_be_wrong_is_never_guessed(batches):
    norm = torch.nn.BatchNorm1d(W).double()
    pooled = make_static(
        Model(lambda s, pair: s.norm(nn.global_add_pool(pair[1].x, pair[1].batch)), norm=norm)
    )
    with pytest.raises(StaticError, match="several batches"):
        pooled([batches[0], batches[2]])
    tiled = make_static(Model(lambda s, b: s.norm(b.x.repeat(7, 1)), norm=norm), {"norm": "node"})
    with pytest.raises(StaticError, match="does not single out"):
        tiled(batches[0])


def test_types_in_names_are_trusted_only_where_they_tell():
    graphs = list(FakeHeteroDataset(3, 2, 8, avg_num_nodes=8, avg_degree=2))
    for store in (store for graph in graphs for store in graph.node_stores):
        store.x = torch.randn(store.num_nodes, W, dtype=torch.float64)
    nodes, edges = graphs[0].metadata()
    batch = FixedSizeCollater(
        FixedSizeOptions(dict.fromkeys(nodes, 50), dict.fromkeys(edges, 120), 4), True
    )(graphs)
    convs = pyg.HeteroConv({key: pyg.GINConv(pyg.MLP([W, W, W])) for key in edges})
    assert_as_stock(
        Model(lambda s, b: s.convs(b.x_dict, b.edge_index_dict)[nodes[0]], convs=convs), [batch]
    )
    tied = torch.nn.ModuleDict(dict.fromkeys(nodes, torch.nn.BatchNorm1d(W).double()))
    with pytest.raises(StaticError, match="could be any of"):
        make_static(Model(lambda s, b: s.norms[nodes[1]](b[nodes[1]].x), norms=tied))(batch)


def test_a_copy_keeps_later_changes():
    static = make_static(pyg.GIN(W, 4, 2, dropout=0.5, norm="batch_norm"), {"norms.0.module": None})
    static.dropout.p, static.head = 0, torch.nn.Linear(4, 7)
    other = copy.deepcopy(static)
    assert (other.dropout.p, other.head.out_features) == (0, 7)
    batch = padded_batches(random_graphs())[0]
    assert run(other.double(), batch, padding=batch).shape == (batch.num_nodes, 4)


def test_constructors_have_pygs_signatures():
    for name in (name for name in nn.__all__ if name[0].isupper() and "PowerMean" not in name):
        ours, theirs = (inspect.signature(getattr(m, name).__init__).parameters for m in (nn, pyg))
        assert [(p.name, p.default) for p in ours.values()] == [
            (p.name, p.default) for p in theirs.values()
        ]


def test_a_model_whose_lazy_parameters_were_made_can_be_copied_again_and_again(batch):
    static = make_static(pyg.SAGEConv(-1, W).double())
    expected = static(batch.x, batch.edge_index, padding=batch)
    for duplicate in (copy.deepcopy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))):
        static = duplicate(static)
        gc.collect()
    assert torch.equal(static(batch.x, batch.edge_index, padding=batch), expected)


def test_a_handle_removes_the_hook_of_its_own_model(batch):
    model = torch.nn.Identity()
    model.handle = model.register_forward_hook(lambda *_: "hooked")
    static = make_static(model)
    static.handle.remove()
    assert (static("plain", padding=batch), model("plain")) == ("plain", "hooked")


def test_use_padding_takes_the_levels_of_functions_from_a_model(batch):
    static = make_static(torch.nn.Identity(), {"global_mean_pool": None})
    with use_padding(batch, static):
        same(nn.global_mean_pool(batch.x, None), batch.x.mean(0, keepdim=True), **CLOSE)
    with use_padding(batch):
        same(nn.global_mean_pool(batch.x, None), unpad(batch).x.mean(0, keepdim=True), **CLOSE)
    with pytest.raises(TypeError, match="must come from make_static"):
        use_padding(batch, torch.nn.Identity())


def test_a_masked_loss_refuses_an_unknown_reduction():
    x, mask = torch.ones(2), torch.tensor([True, False])
    with pytest.raises(ValueError, match="not 'add'"):
        nn.masked_loss(torch.nn.functional.mse_loss, x, x, mask, reduction="add")

"""Stock PyG on plain tensors, without masks, gives the CPU's outputs and gradients."""

import copy

import pyg_layers
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ipu_support import CLOSE, Function, assert_as_cpu, small
from layer_claims import CLAIMS
from plain_extensions import HAS_HOOKS, plain_extensions
from static_support import WIDTH, Model
from torch.nn import Linear
from torch.nn.functional import cross_entropy, pad
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.data import Data

from isobatch import ipu, nn

W = WIDTH
pytestmark = pytest.mark.skipif(not HAS_HOOKS, reason="the reference searches through pyg-lib")


@pytest.fixture(autouse=True)
def _without_pyg_lib():
    with plain_extensions():
        yield


def tensors(sizes, seed=0):
    """Those of 24 nodes have one shape."""
    torch.manual_seed(seed)
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    pairs = (batch[:, None] == batch).nonzero()
    edge_index = pairs[torch.randperm(len(pairs))[:50]].T.contiguous()
    return {
        "x": torch.randn(24, W),
        "pos": torch.randn(24, 3),
        "batch": batch,
        "node_type": torch.randint(3, (24,)),
        "edge_index": edge_index,
        "edge_attr": torch.rand(50, 2),
        "edge_weight": torch.rand(50) + 0.5,
        "edge_type": torch.randint(3, (50,)),
    }


def calls():
    """Only the shapes, the number of graphs and the largest graph stay the same."""
    return [(tensors([10, 6, 8]),), (tensors([7, 7, 10], 1),)]


def on_tensors(call, **modules):
    return Model(lambda self, given: call(self, Data(**given)), **modules)


# They make nodes whose number PyG then reads, or need other graphs than these.
NOT_PLAIN = {
    *("TopKPooling", "SAGPooling", "max_pool", "avg_pool", "max_pool_x", "avg_pool_x"),
    *("HANConv", "HGTConv", "HeteroConv", "MeshCNNConv", "graclus"),
}
STOCK = [
    claim.name
    for claim in CLAIMS
    if claim.status in ("static", "converted") and not claim.options and hasattr(pyg, claim.name)
]


@pytest.mark.parametrize("name", [name for name in STOCK if name not in NOT_PLAIN])
def test_the_layers_of_the_table(name):
    model = on_tensors(lambda self, b: self.inner(b), inner=pyg_layers.build(name, pyg, {}))
    classes = [type(module) for module in model.modules()]
    assert_as_cpu(model, calls(), rtol=2e-3, atol=2e-3)
    assert [type(module) for module in model.modules()] == classes
    assert not any(hasattr(module, "_static_site") for module in model.modules())


@pytest.mark.parametrize("name", ["HANConv", "HGTConv", "HeteroConv"])
def test_heterogeneous_layers(name):
    def arguments():
        edges = {key: torch.randint(5, (2, 12)) for key in pyg_layers.EDGE_TYPES}
        return ([{key: torch.randn(5, W) for key in "ab"}, edges],)

    layer = pyg_layers.build(name, pyg, {}).layer
    assert_as_cpu(Model(lambda s, x: s.layer(*x), layer=layer), [arguments(), arguments()])


def searched(self, b):
    return pyg.radius_graph(b.pos, 1.5, b.batch, max_num_neighbors=5)


def abstraction(self, b):
    """A level of PointNet++, and the way back."""
    rows = pyg.fps(b.pos, b.batch, 0.4, random_start=False)
    pos, batch = b.pos[rows], b.batch[rows]
    target, source = pyg.radius(b.pos, pos, 1.5, b.batch, batch, max_num_neighbors=4)
    x = self.points((self.lin(b.x), None), (b.pos, pos), torch.stack([source, target]))
    back = pyg.knn_interpolate(x, pos, b.pos, batch, b.batch)
    return x, back, pyg.global_max_pool(x, batch), pyg.knn_graph(pos, 3, batch)


def directions(self, b):
    """An empty slot has the length 0, and so holds NaN."""
    source, target = searched(self, b)
    x = self.lin(b.x)
    offsets = x[source] - x[target]
    messages = self.lin(offsets / offsets.norm(dim=1, keepdim=True))
    return torch.zeros_like(x).index_add(0, target, messages), messages


def assigned(self, b):
    x, chosen = b.x.clone(), b.node_type == 1
    x[chosen] = b.x[chosen] * 2
    chosen.logical_not_()
    return self.lin(x), self.lin(x[chosen])


MODELS = {
    "a radius graph": searched,
    "pairs": lambda s, b: pyg.radius(b.pos, b.pos + 0.3, 1.2, b.batch, b.batch, 6),
    "too few neighbours": lambda s, b: pyg.knn_graph(b.pos, 7, b.batch),
    "samples": lambda s, b: pyg.fps(b.pos, b.batch, 0.3, random_start=False),
    "samples of one cloud": lambda s, b: s.lin(b.x)[pyg.fps(b.pos, None, 0.5, False)].mean(0),
    "GCN on a radius graph": lambda s, b: s.gcn(s.lin(b.x), searched(s, b)),
    "GATv2 on a radius graph": lambda s, b: s.gat(s.lin(b.x), searched(s, b)),
    "quantiles on a radius graph": lambda s, b: s.sage(s.lin(b.x), searched(s, b)),
    "flattened slots": lambda s, b: s.lin(b.x[searched(s, b).T]),
    "abstraction": abstraction,
    "directions": directions,
    "a mask": lambda s, b: s.lin(b.x)[b.x[:, 0] > 0],
    "a mask of a mask": lambda s, b: (y := s.lin(b.x)[b.node_type > 0])[y[:, 0] > 0],
    "a mask of elements": lambda s, b: (s.lin(b.x)[b.x > 0], (b.x > 1).nonzero()),
    "a masked loss": lambda s, b: cross_entropy(s.lin(b.x)[(m := b.x[:, 0] > 0)], b.node_type[m]),
    "padded rows": lambda s, b: pad(b.x[b.node_type > 0], (0, 1, 2, 1)),
    "graclus": lambda s, b: nn.graclus(b.edge_index, b.edge_weight),
    "one mask, written twice": lambda s, b: s.lin(b.x)[b.node_type > 0] * b.x[b.node_type > 0],
    "products over slots": lambda s, b: (
        (y := (x := s.lin(b.x)[b.node_type > 0]) @ x.T / 9) @ y
    ).sum(1),
    "a softmax over slots": lambda s, b: s.lin(b.x)[b.node_type > 0].softmax(0),
    "distances": lambda s, b: (
        torch.cdist(s.lin(b.x), b.x[:5]) + torch.cdist(b.x, s.lin(b.x[:5]), 1)
    ),
    "an extreme": lambda s, b: s.lin(b.x)[b.node_type > 0].amin(0),
    "an assignment": assigned,
    "remaining loops": lambda s, b: utils.add_remaining_self_loops(b.edge_index, b.edge_weight)[0],
    "dropped edges": lambda s, b: s.gcn(b.x, utils.dropout_edge(b.edge_index)[0]),
    "a dense batch": lambda s, b: utils.to_dense_batch(s.lin(b.x), b.batch),
    "a size that is read": lambda s, b: b.x.new_ones(int(b.batch.max()) + 1),
}


@pytest.mark.parametrize("name", MODELS)
def test_shapes_that_depend_on_data(name):
    layers = {
        "lin": Linear(W, W),
        "gcn": pyg.GCNConv(W, 4),
        "gat": pyg.GATv2Conv(W, 4, heads=2),
        "sage": pyg.SAGEConv(W, 4, aggr=[nn.MedianAggregation(), "mean", "max", "mul"]),
        "points": pyg.PointNetConv(Linear(W + 3, 4), add_self_loops=False),
    }
    assert_as_cpu(on_tensors(MODELS[name], **layers), calls())


@pytest.mark.parametrize(
    "function",
    [
        torch.mean,
        torch.var,
        lambda x: x[-1],
        lambda x: x[:2],
        lambda x: x.flip(0),
        lambda x: x.roll(1, 0),
        lambda x: x.cumsum(0),
        lambda x: x.sort(0),
        lambda x: x.T.reshape(-1, 2),
        lambda x: x.reshape(2, -1),
        lambda x: x.repeat(2, 1),
        lambda x: x[torch.tensor([-1])],
        lambda x: torch.nn.functional.batch_norm(x, None, None, training=True),
        lambda x: torch.ones(99, 2)[: len(x)] + x,
        lambda x: torch.cat([x, x]) * torch.arange(2 * len(x))[:, None],
        lambda x: x + torch.ones(7, 2),
        lambda x: torch.cat([x, x])[torch.tensor([9])],
    ],
)
def test_no_operator_sees_an_empty_slot(function):
    executor = ipu.inferenceModel(Function(lambda x: function(x[x[:, 0] > 0])), small())
    with pytest.raises(ipu.Error, match=r"aten\..* in the model .*a mask"):
        executor(torch.arange(-6.0, 14).view(10, 2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum() / len(x),
        lambda x: (x > 0).sum() - x.numel(),
        lambda x: torch.tensor(x.size(0)),
        lambda x: (x, len(x)),
        lambda x: cross_entropy(x, x.softmax(1)),
        lambda x: torch.nn.functional.kl_div(x, x.exp(), reduction="batchmean"),
    ],
)
def test_the_number_of_slots_is_never_taken_for_that_of_rows(function):
    executor = ipu.inferenceModel(Function(lambda x: function(x[x[:, 0] > 0])), small())
    with pytest.raises(ipu.Error, match=r"computes with a number of rows .* mask\.sum\(\)"):
        executor(torch.arange(-6.0, 14).view(10, 2))


@pytest.mark.parametrize("size", [7, 11, 13, 17, 22, 26])
def test_another_dimension_may_have_any_size(size):
    def call(x):
        chosen = x[x[:, 0] > 0]
        return chosen.flatten(), chosen.sum() + x[:1, :1].repeat(size, 1), x.new_ones(size).sum()

    assert_as_cpu(Function(call, torch.arange(-4.0, 8).view(6, 2)), [()])


def test_neighbours_may_be_reduced_while_no_slot_is_empty():
    def call(x, batch):
        return x[pyg.knn_graph(x, 3, batch)[0]].view(len(x), 3, -1).mean(1)

    executor, x = ipu.inferenceModel(Function(call), small()), torch.randn(8, 2)
    full, short = torch.tensor([0] * 4 + [1] * 4), torch.tensor([0] * 6 + [1] * 2)
    torch.testing.assert_close(executor(x, full), call(x, full))
    with pytest.raises(ipu.Error, match="a point has too few neighbours"):
        executor(x, short)


def test_memory_pooling_of_few_nodes():
    pool, x = pyg.MemPooling(4, 8, 3, 2), torch.randn(4, 4)
    model = Model(lambda s, x: s.pool(*x, max_num_nodes=3, batch_size=2), pool=pool)
    assert_as_cpu(model, [((x, torch.tensor([0, 1, 1, 1])),)])


def test_a_size_that_was_read_must_not_change():
    executor = ipu.inferenceModel(Function(pyg.global_add_pool), small())
    x = torch.ones(3, 1)
    assert executor(x, torch.tensor([0, 1, 1])).tolist() == [[1], [2]]
    for batch in ([0, 0, 0], [0, 1, 2]):
        with pytest.raises(ipu.Error, match=r"it read 1 on the host.* size=|2 is not in"):
            executor(x, torch.tensor(batch))
    sized = ipu.inferenceModel(Function(lambda *x: pyg.global_add_pool(*x, size=3)), small())
    assert sized(x, torch.tensor([0, 0, 0])).tolist() == [[3], [0], [0]]


def test_the_pairs_of_several_mini_batches_are_filled_up():
    model = Function(lambda x: pyg.radius_graph(x, 1.5))
    x = torch.tensor([0.0, 1, 2, 0, 1, 9])[:, None]
    found = ipu.inferenceModel(model, small().deviceIterations(2))(x)
    assert found.tolist() == [[1, 0, 2, 1], [0, 1, 1, 2], [1, 0, -1, -1], [0, 1, -1, -1]]
    options = small().deviceIterations(2).outputMode(ipu.OutputMode.Sum)
    with pytest.raises(ipu.Error, match="cannot add outputs whose shape depends"):
        ipu.inferenceModel(model, options)(x)


def test_a_converted_model_keeps_its_state_and_hooks():
    def call(self, b):
        self.total = self.total + self.conv(b.x, b.edge_index).sum()
        return self.total

    model = on_tensors(call, conv=pyg.GCNConv(W, 2), total=torch.zeros(()))
    model.conv.register_forward_hook(lambda _, __, out: 2 * out)
    reference, executor = copy.deepcopy(model), ipu.inferenceModel(model, small())
    for args in calls():
        torch.testing.assert_close(executor(*args), reference(*args), **CLOSE)
    torch.testing.assert_close(model.total, reference.total, **CLOSE)


def test_a_layer_without_a_fixed_shape_is_named():
    model = on_tensors(lambda s, b: s.pool(b.x, b.edge_index, b.batch)[0], pool=pyg.EdgePooling(W))
    with pytest.raises(ipu.Error, match=r" in 'pool' \(EdgePooling\)"):
        ipu.inferenceModel(model, small())(*calls()[0])


@settings(max_examples=15)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=4).filter(any), st.floats(0.05, 1))
def test_poptorchs_fps(sizes, ratio):
    ptr, x = [0, *torch.tensor(sizes).cumsum(0).tolist()], torch.randint(3, (sum(sizes), 2)).float()
    clouds = [(start, x[start : start + n]) for start, n in zip(ptr, sizes, strict=False) if n]
    expected = torch.cat([start + nn.fps(own, None, ratio, False) for start, own in clouds])
    assert torch.equal(ipu.fps(x, ptr, ratio), expected)
    executor = ipu.inferenceModel(Function(lambda x: ipu.fps(x, ptr, ratio)), small())
    assert torch.equal(executor(x), expected)
    assert executor.profile().cycles == sum(executor.profile().cycles_by_op.values())


def test_poptorchs_nearest():
    x, y = torch.tensor([[0.0], [5], [5]]), torch.tensor([[4.0], [1], [0], [9]])
    for batch_y in ([0, 0, 1, 1], torch.tensor([0, 0, 1, 1])):
        model = Function(lambda x, y, batch_y: ipu.nearest(x, y, [0, 0, 1], batch_y))
        assert ipu.inferenceModel(model, small())(x, y, batch_y).tolist() == [1, 0, 3]
    assert ipu.nearest(x, y).tolist() == [2, 0, 0]

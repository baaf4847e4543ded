"""Each static layer against PyG's on the unpadded batch."""

import math
from functools import partial

import pytest
import torch
from op_support import identical, same, with_gradients
from static_cases import CASES, LAYERS, build
from static_support import (
    CLOSE,
    Model,
    assert_as_stock,
    padded_batches,
    random_graphs,
    with_features,
)
from torch.nn import functional
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from workloads import Molhiv

from isobatch import FixedSizeCollater, FixedSizeOptions, make_static, nn, unpad


@pytest.fixture(scope="module")
def molecules(real_data):
    torch.manual_seed(0)
    return padded_batches([with_features(g) for g in Molhiv(real_data / "molhiv.npz")[:40]], 16)


@pytest.mark.parametrize("name", CASES)
def test_as_stock_on_random_graphs(name, each_form):
    model, stock = build(name)
    assert_as_stock(model, padded_batches(random_graphs()), stock=stock)


@pytest.mark.parametrize("name", CASES)
def test_as_stock_on_real_molecules(name, molecules):
    model, stock = build(name)
    assert_as_stock(model, molecules, stock=stock)


@pytest.mark.parametrize("name", LAYERS)
def test_outside_a_static_model_as_pyg(name):
    ours, theirs = LAYERS[name](nn).double(), LAYERS[name](pyg).double()
    ours.load_state_dict(theirs.state_dict())
    batch = unpad(padded_batches(random_graphs())[1])
    same(ours(batch), theirs(batch), **CLOSE)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), **CLOSE)


@pytest.mark.parametrize("name", [name for name in CASES if "Norm" in name or name == "GIN"])
def test_a_fully_masked_batch_changes_no_statistic(name):
    model = build(name)[0].double()
    batch = padded_batches(random_graphs())[0]
    static = make_static(model)
    static(batch)
    before = {key: value.clone() for key, value in model.state_dict().items()}
    for key in ("nodes_mask", "edges_mask", "graphs_mask"):
        batch[key].fill_(False)
    out = static(batch)
    assert out.isfinite().all()
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.sum(), list(model.parameters())))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


MASK = torch.tensor([True, True, False, False])


def test_batch_norm_with_a_mask(each_form):
    norm = nn.BatchNorm(1, eps=0, momentum=1)
    out, grad = with_gradients(
        lambda x: norm(x, mask=MASK), torch.tensor([[9.0], [11], [0], [math.nan]])
    )
    identical(out, [[-1], [1], [0], [0]])
    assert grad.isfinite().all()
    assert (norm.module.running_mean, norm.module.running_var) == (10, 2)
    with pytest.raises(ValueError, match=r"mask must be bool and of the shape \[2\]"):
        norm(torch.ones(2, 1), mask=MASK)


def test_batch_norm_far_from_zero(each_form):
    x = torch.randn(5000, 9) + 1e4
    out = nn.BatchNorm(9)(x, mask=torch.ones(5000, dtype=torch.bool))
    same(
        out.double(),
        functional.batch_norm(x.double(), None, None, training=True),
        rtol=0,
        atol=2e-3,
    )


def test_batch_norm_of_a_single_element():
    ours, theirs = (source.BatchNorm(2, allow_single_element=True) for source in (nn, pyg))
    x = torch.randn(4, 2)
    for mask in (MASK, torch.arange(4) < 1):
        same(ours(x, mask=mask)[mask], theirs(x[mask]), rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_batch_norm_over_further_axes():
    model = Model(lambda self, b: self.norm(b.x.view(-1, 2, 3)), norm=torch.nn.BatchNorm1d(2))
    assert_as_stock(model, padded_batches(random_graphs()))


@pytest.mark.parametrize("name", ["InstanceNorm", "LayerNorm", "GraphNorm", "PairNorm"])
@pytest.mark.parametrize("batch", [None, torch.tensor([0, 0, 0, 1, 1, 1, 1, 1])])
def test_graph_norms_with_a_mask(name, batch):
    options = {"track_running_stats": True} if name == "InstanceNorm" else {}
    ours, theirs = (getattr(source, name)(3, **options).double() for source in (nn, pyg))
    x, mask = torch.randn(8, 3, dtype=torch.float64), torch.arange(8) < 6
    same(ours(x, batch, mask=mask)[mask], theirs(x[mask], None if batch is None else batch[mask]))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), **CLOSE)


def test_instance_norm_ignores_empty_graph_slots():
    batch = FixedSizeCollater(FixedSizeOptions(3, 0, 4), True)(
        [Data(x=torch.tensor([[9.0], [11]]))]
    )
    norm = pyg.InstanceNorm(1, track_running_stats=True)
    make_static(norm)(batch.x, batch.batch, padding=batch)
    identical(norm.running_mean, [1])


def test_hetero_batch_norm_far_from_zero():
    x, types = torch.tensor([[10000.0], [10001], [0], [0]]), torch.tensor([0, 0, 0, -100])
    identical(nn.HeteroBatchNorm(1, 2)(x, types, mask=MASK)[:2], [[-1], [1]])


def test_hetero_layer_norm_by_ptr():
    ours, theirs = nn.HeteroLayerNorm(3, 2), pyg.HeteroLayerNorm(3, 2)
    torch.nn.init.normal_(theirs.weight)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(5, 3)
    identical(ours(x, type_ptr=[0, 2, 5]), theirs(x, type_ptr=[0, 2, 5]))


EDGES = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 1, 1, 2, 0]])


@pytest.mark.parametrize("name", ["GATConv", "GATv2Conv"])
def test_attention_between_two_sets_and_its_weights(name):
    ours, theirs = (getattr(source, name)((3, 2), 4, heads=2).double() for source in (nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(4, 3, dtype=torch.float64), torch.randn(3, 2, dtype=torch.float64)
    results = (layer(x, EDGES, return_attention_weights=True) for layer in (ours, theirs))
    torch.testing.assert_close(*results, **CLOSE)


def test_attention_weights_keep_their_slots_in_a_static_model():
    batch, layer = padded_batches(random_graphs())[1], pyg.GATConv(6, 2).double()
    _, (edges, alpha) = make_static(layer)(
        batch.x, batch.edge_index, None, None, True, padding=batch
    )
    assert edges.shape[1] == batch.num_edges + batch.num_nodes
    same(nn.scatter(alpha, edges[1]), torch.ones(batch.num_nodes, 1, dtype=torch.float64))


@pytest.mark.parametrize("name", ["GCNConv", "MFConv", "ClusterGCNConv"])
def test_lazy_widths_and_several_copies_of_a_graph(name):
    ours, theirs = getattr(nn, name)(-1, 2).double(), getattr(pyg, name)(3, 2).double()
    x = torch.randn(5, 4, 3, dtype=torch.float64)
    out = ours(x, EDGES)
    theirs.load_state_dict(ours.state_dict())
    same(out, theirs(x, EDGES))


def test_a_cached_gcn_is_never_stale():
    cached, plain, x = nn.GCNConv(2, 2, cached=True), nn.GCNConv(2, 2), torch.randn(4, 2)
    plain.load_state_dict(cached.state_dict())
    cached(x, EDGES)
    identical(cached(x, EDGES.flip(0)), plain(x, EDGES.flip(0)))


def test_cluster_gcn_without_added_loops():
    layer, x = (
        nn.ClusterGCNConv(2, 2, 0.5, add_self_loops=False).double(),
        torch.randn(4, 2).double(),
    )
    adjacency = torch.zeros(4, 4, dtype=torch.float64).index_put(
        (EDGES[1], EDGES[0]), x.new_ones(())
    )
    adjacency /= adjacency.sum(1, keepdim=True).clamp(min=1)
    mixed = (adjacency + 0.5 * adjacency.diag().diag()) @ x
    same(layer(x, EDGES), layer.lin_out(mixed) + layer.lin_root(x), rtol=0, atol=1e-6)


def test_hetero_linear_without_rows_and_with_a_bad_type():
    layer = nn.HeteroLinear(3, 2, 4)
    assert layer(torch.ones(0, 3), torch.zeros(0, dtype=torch.int64)).shape == (0, 2)
    with pytest.raises(IndexError, match=r"holds 4"):
        layer(torch.ones(1, 3), torch.tensor([4]))


def test_a_zero_weight_has_a_finite_gradient():
    x = torch.randn(4, 2)
    for layer, weight in (
        (nn.HypergraphConv(2, 2), torch.zeros(3)),
        (nn.GCNConv(2, 2), torch.zeros(6)),
    ):
        assert all(part.isfinite().all() for part in with_gradients(layer, x, EDGES, weight))


@pytest.mark.parametrize(
    ("criterion", "options"),
    [
        (functional.mse_loss, {}),
        (functional.l1_loss, {"reduction": "sum"}),
        (functional.kl_div, {"reduction": "batchmean"}),
        (torch.nn.BCEWithLogitsLoss(), {}),
    ],
)
def test_a_masked_loss_hides_nan_labels(criterion, options):
    scores, labels = torch.randn(4, 3, dtype=torch.float64), torch.rand(4, 3, dtype=torch.float64)
    labels[2:], scores[3] = math.nan, math.inf
    actual = with_gradients(lambda x: nn.masked_loss(criterion, x, labels, MASK, **options), scores)
    torch.testing.assert_close(
        actual, with_gradients(lambda x: criterion(x[:2], labels[:2], **options), scores)
    )
    assert nn.masked_loss(criterion, scores, labels, MASK & False, **options) == 0


def test_a_masked_loss_over_single_labels_and_weighted_classes():
    scores, labels = (
        torch.randn(4, 2),
        torch.tensor([[1.0, math.nan], [0, 1], [math.nan] * 2, [1, 1]]),
    )
    known = ~labels.isnan()
    loss = nn.masked_loss(functional.mse_loss, scores, labels, known)
    torch.testing.assert_close(loss, functional.mse_loss(scores[known], labels[known]))
    criterion, classes = (
        torch.nn.CrossEntropyLoss(torch.tensor([1.0, 3])),
        torch.tensor([1, -100, 0, 9]),
    )
    real = torch.arange(4) < 3
    torch.testing.assert_close(
        nn.masked_loss(criterion, scores, classes, real), criterion(scores[:3], classes[:3])
    )
    assert criterion.reduction == "mean"
    bound = partial(functional.cross_entropy, weight=criterion.weight)
    identical(*(nn.masked_loss(loss, scores, classes, real) for loss in (bound, criterion)))
    with pytest.raises(ValueError, match="leading axes"):
        nn.masked_mean(scores, real[:3])


def test_edge_length_is_differentiable_twice_at_zero():
    pos = torch.tensor([[0.0, 0], [3, 4]], requires_grad=True)
    length = nn.edge_length(pos, torch.tensor([[0, 1], [1, 1]]))
    identical(length, [5, 0])
    (force,) = torch.autograd.grad(length.sum(), pos, create_graph=True)
    torch.testing.assert_close(force, torch.tensor([[-0.6, -0.8], [0.6, 0.8]]))
    assert torch.autograd.grad(force[0, 0], pos)[0].isfinite().all()

import pytest
import torch
from op_support import identical, same, with_gradients
from torch_geometric import nn as pyg
from torch_geometric import utils

from isobatch import nn

BATCH = torch.tensor([0, 0, 0, 2, 3, 3, 3, 3])


@pytest.mark.parametrize("shape", [(8,), (8, 3), (8, 2, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_num_nodes": 10},
        {"batch": BATCH},
        {"batch": BATCH, "fill_value": 1, "max_num_nodes": 2, "batch_size": 6},
        {"batch": BATCH, "fill_value": torch.tensor(1.0)},
    ],
)
def test_dense_batch_as_pyg(shape, dtype, options, each_form):
    x = (torch.randn(shape) * 3).round().to(dtype)
    for ours, theirs in zip(
        nn.to_dense_batch(x, **options), utils.to_dense_batch(x, **options), strict=True
    ):
        identical(ours, theirs)


def test_dense_batch_groups_an_unsorted_batch(each_form):
    x, batch = torch.tensor([1.0, 2, 3, 4, 5]), torch.tensor([0, 1, 0, 1, 1])
    dense, mask = nn.to_dense_batch(x, batch, -torch.inf)
    identical(dense, [[1, 3, -torch.inf], [2, 4, 5]])
    assert mask.tolist() == [[True, True, False], [True] * 3]
    x.requires_grad_()
    nn.to_dense_batch(x, batch, max_num_nodes=2)[0].square().sum().backward()
    identical(x.grad, [2, 4, 6, 8, 0])


def test_dense_batch_of_nothing(each_form):
    assert nn.to_dense_batch(torch.ones(0, 3), BATCH[:0])[0].shape == (0, 0, 3)


def test_dense_batch_names_a_bad_argument():
    with pytest.raises(IndexError, match="dense_batch: batch holds 3"):
        nn.to_dense_batch(torch.ones(8), BATCH, batch_size=3, max_num_nodes=2)
    with pytest.raises(ValueError, match=r"int64 cannot hold the fill_value 0\.5"):
        nn.to_dense_batch(BATCH, BATCH, 0.5)


@pytest.mark.parametrize("name", ["avg_pool_x", "max_pool_x"])
@pytest.mark.parametrize("options", [{}, {"size": 3}, {"size": 3, "batch_size": 5}])
def test_pooling_as_pyg(name, options, each_form):
    cluster, x = torch.tensor([2, 0, 2, 7, 9, 11, 9, 9]), torch.randn(8, 5, dtype=torch.float64)
    results = []
    for module in (nn, pyg):
        pool = getattr(module, name)
        results.append(with_gradients(lambda x, f=pool: f(cluster, x, BATCH, **options)[0], x))
        graphs = pool(cluster, x, BATCH, **options)[1]
        assert graphs is None if options else graphs.tolist() == [0, 0, 2, 3, 3]
    for ours, theirs in zip(*results, strict=True):
        same(ours, theirs)


def test_a_maximum_of_zero_gets_the_whole_gradient(each_form):
    x, zeros = torch.tensor([[0.0], [-1]], requires_grad=True), BATCH[:2]
    nn.max_pool_x(zeros, x, zeros, 1, 1)[0].sum().backward()
    identical(x.grad, [[1], [0]])


def test_a_dense_batch_of_lazily_conjugated_numbers():
    x = torch.randn(8, 2, dtype=torch.complex64, requires_grad=True)
    ours, theirs = (m.to_dense_batch(x.conj(), BATCH)[0] for m in (nn, utils))
    assert torch.equal(ours, theirs)
    assert torch.equal(*(torch.autograd.grad(y.abs().sum(), x)[0] for y in (ours, theirs)))
    assert torch.equal(nn.to_dense_batch(x.detach().conj(), BATCH)[0], theirs)

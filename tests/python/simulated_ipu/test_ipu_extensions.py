"""Models that call torch-scatter, torch-cluster or pyg-lib run on the simulated IPU."""

import pytest
import torch
from ipu_support import Function, assert_as_cpu, small
from static_support import Model
from torch.nn import Linear
from torch_geometric import nn as pyg

from isobatch import ipu

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("ignore:We do not recommend using")]
scatter, cluster = (pytest.importorskip(name) for name in ("torch_scatter", "torch_cluster"))
INDEX, PTR = torch.tensor([0] * 5 + [2] * 7), torch.tensor([0, 5, 5, 12])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: scatter.scatter_max(x, i, 0),
        lambda x, i: scatter.scatter_min(x.T, i, dim_size=4),
        lambda x, i: scatter.scatter_max(x, (i[:, None] + torch.arange(3)) % 3, 0, dim_size=3),
        lambda x, i: scatter.scatter_max(x.detach(), i, 0, out=x.new_ones(3, 3)),
        lambda x, i: scatter.scatter_mul(x + 0.5, i, 0),
        lambda x, i: scatter.scatter_softmax(x, i, 0),
        lambda x, i: scatter.scatter_logsumexp(x, i.clamp(max=1), 0),
        lambda x, i: scatter.segment_coo(x, i, reduce="mean"),
        lambda x, i: scatter.segment_max_csr(x, PTR),
        lambda x, i: cluster.fps(x.exp(), i.clamp(max=1), 0.2, False),
    ],
)
def test_functions(function):
    assert_as_cpu(Function(function, torch.randint(-2, 3, (12, 3)).float()), [(INDEX,)])


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.DynamicEdgeConv(Linear(6, 4), 3),
        lambda: pyg.GravNetConv(3, 4, 2, 4, 3),
        lambda: pyg.HeteroLinear(3, 4, 3),
    ],
)
def test_layers(make):
    model = Model(lambda self, x: self.layer(*x), layer=make())
    assert_as_cpu(model, [((torch.randn(12, 3), index),) for index in (INDEX, 2 - INDEX.flip(0))])


def test_another_kernel_is_named():
    model = Function(lambda i: cluster.random_walk(i, i, i, 2))
    with pytest.raises(
        ipu.Error, match=r"torch_cluster\.random_walk in the model .* no such kernel"
    ):
        ipu.inferenceModel(model, small())(INDEX)

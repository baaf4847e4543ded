"""The operators beside pyg-lib and PyG's other native packages."""

import operators
import pytest
import torch
import workloads
from op_support import identical, same, with_gradients
from search_layers import SEARCH_LAYERS, molecules, search_layer
from static_support import CLOSE
from torch_geometric import nn as pyg
from torch_geometric import utils
from torch_geometric.data import Batch
from torch_geometric.nn.models import dimenet

from isobatch import nn

pytestmark = pytest.mark.peers


def cloud(*sizes, dimensions=3):
    batch = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return torch.randn(len(batch), dimensions, dtype=torch.float64), batch


def pairs(edge_index):
    return sorted(edge_index.t().tolist())


@pytest.mark.parametrize("ratio", [0.07, 0.3, 0.5, 1.0])
@pytest.mark.parametrize("dimensions", [2, 3, 20])
def test_fps(ratio, dimensions):
    x, batch = cloud(100, 1, 10, 1500, dimensions=dimensions)
    identical(nn.fps(x, batch, ratio, False), pyg.fps(x, batch, ratio, False))


def test_searches():
    (x, batch_x), (y, batch_y) = cloud(200, 1, 30), cloud(20, 4, 90)
    identical(nn.nearest(x, y, batch_x, batch_y), pyg.nearest(x, y, batch_x, batch_y))
    for name, arguments in {
        "knn": (x, y, 5, batch_x, batch_y),
        "knn_graph": (x, 5, batch_x),
        "radius": (x, y, 0.8, batch_x, batch_y, 200),
        "radius_graph": (x, 0.8, batch_x, False, 200),
    }.items():
        assert pairs(getattr(nn, name)(*arguments)) == pairs(getattr(pyg, name)(*arguments))


def test_interpolation():
    (pos_x, batch_x), (pos_y, batch_y) = cloud(40, 1, 2), cloud(90, 5, 7)
    pos_y[:3] = pos_x[:3]
    x, given = torch.randn(43, 6, dtype=torch.float64), (pos_x, pos_y, batch_x, batch_y)
    torch.testing.assert_close(
        with_gradients(lambda x: nn.knn_interpolate(x, *given), x),
        with_gradients(lambda x: pyg.knn_interpolate(x, *given), x),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("corners", [{}, {"start": -6}, {"start": -6, "end": [6, 7, 8.5]}])
def test_voxel_grid(dtype, corners):
    pos, batch = cloud(300, 1, 50)
    given = (pos.round(decimals=1).to(dtype), [0.3, 0.1, 2], batch)
    identical(nn.voxel_grid(*given, **corners), pyg.voxel_grid(*given, **corners))


def test_graclus_where_the_order_of_the_nodes_cannot_matter():
    """Each node's heaviest edge leads to its partner."""
    partners = torch.randperm(60).view(2, 30)
    edge_index = torch.cat([torch.randint(60, (2, 200)), partners, partners.flip(0)], 1)
    weight = torch.rand(260) + (torch.arange(260) >= 200)
    identical(nn.graclus(edge_index, weight, 62), pyg.graclus(edge_index, weight, 62))


def test_segments():
    import torch_scatter

    x, index = torch.randn(50, 5, dtype=torch.float64).round(decimals=1), torch.randint(9, (50,))
    identical(
        nn.scatter_argmax(x, index, 0, 10), torch_scatter.scatter_max(x, index, 0, None, 10)[1]
    )
    identical(
        nn.scatter_argmin(x, index, 0, 10), torch_scatter.scatter_min(x, index, 0, None, 10)[1]
    )
    same(nn.scatter(x, index, 0, 10, "mul"), torch_scatter.scatter_mul(x, index, 0, None, 10))
    ptr = torch.tensor([0, 1, 20, 50])
    x = x.float()  # pyg-lib fails on float64.
    torch.testing.assert_close(nn.softmax(x, ptr=ptr), utils.softmax(x, ptr=ptr))


def test_triplets():
    edge_index = utils.coalesce(torch.randint(12, (2, 60)))
    edge_index = edge_index[:, torch.randperm(edge_index.shape[1])]
    for ours, theirs in zip(*(m.triplets(edge_index, 13) for m in (nn, dimenet)), strict=True):
        identical(ours, theirs)


def test_spline_conv():
    ours, theirs = (module.SplineConv(4, 5, 2, 3, degree=2).double() for module in (nn, pyg))
    ours.load_state_dict(theirs.state_dict())
    given = torch.randn(9, 4).double(), torch.randint(9, (2, 30)), torch.rand(30, 2).double()
    torch.testing.assert_close(with_gradients(ours, *given), with_gradients(theirs, *given))


@pytest.mark.parametrize("name", SEARCH_LAYERS)
def test_a_layer_takes_pygs_checkpoint(name):
    (ours, call), (theirs, _) = search_layer(nn, name), search_layer(pyg, name)
    ours.load_state_dict(theirs.state_dict())
    batch, results = Batch.from_data_list(molecules()), []
    batch.pos.requires_grad_()
    for layer in (ours, theirs):
        out = call(layer, batch)
        leaves = [batch.pos, *layer.parameters()]
        gradients = torch.autograd.grad(out.square().sum(), leaves, materialize_grads=True)
        results.append((out, gradients, layer.state_dict()))
    torch.testing.assert_close(*results, **CLOSE)


def test_the_benchmarks_agree_with_their_peers():
    for name, make in operators.graph_op_cases(workloads.molecules(None, 300), None).items():
        if "large" not in name:  # PyG takes seconds.
            case = make()
            assert case.peers
            for peer in case.peers.values():
                case.check(case.ours(), peer())

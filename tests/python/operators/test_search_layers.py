"""GravNetConv, XConv, SchNet and DimeNet without pyg-lib, and the new rows of a static model."""

import copy
import inspect
import pickle

import pytest
import torch
from op_support import same
from search_layers import SEARCH_LAYERS, molecules, search_layer
from static_support import CLOSE, Model, padded_batches
from torch_geometric import nn as pyg
from torch_geometric import transforms
from torch_geometric.data import Batch

from isobatch import StaticError, make_static, nn, unpad, use_padding
from isobatch._compat.searches import pretrained_schnet

each_layer = pytest.mark.parametrize("name", SEARCH_LAYERS)


@each_layer
def test_a_layer_is_pygs_and_treats_each_graph_alone(name):
    (layer, call), graphs = search_layer(nn, name), molecules(3)
    assert isinstance(layer, getattr(pyg, name))
    assert inspect.signature(type(layer)) == inspect.signature(getattr(pyg, name))
    together = call(layer.eval(), Batch.from_data_list(graphs))
    alone = torch.cat([torch.atleast_2d(call(layer, graph)) for graph in graphs])
    assert together.std() > 1e-6
    same(together, alone, **CLOSE)
    if "DimeNet" not in name:  # PyG's holds functions that SymPy generated.
        same(call(pickle.loads(pickle.dumps(layer)), graphs[0]), call(layer, graphs[0]))


def test_gravnet_as_its_formula():
    layer, x, y = search_layer(nn, "GravNetConv")[0], molecules(1)[0].x, torch.randn(4, 8).double()
    squares, rows = torch.cdist(layer.lin_s(y), layer.lin_s(x)).square().topk(3, largest=False)
    messages = layer.lin_h(x)[rows] * (-10 * squares).exp()[:, :, None]
    pooled = torch.cat([messages.mean(1), messages.amax(1)], 1)
    same(layer((x, y)), layer.lin_out1(y) + layer.lin_out2(pooled), **CLOSE)


def test_the_published_schnet_would_be_built_as_ours():
    assert pretrained_schnet(nn.SchNet).__globals__["SchNet"] is nn.SchNet
    assert pyg.SchNet.from_qm9_pretrained.__globals__["SchNet"] is pyg.SchNet


def test_xconv_refuses_a_graph_with_too_few_points():
    layer, graph = search_layer(nn, "XConv")[0], molecules(1)[0]
    with pytest.raises(ValueError, match=r"XConv: each graph needs kernel_size \* dilation = 6"):
        layer(graph.x[:5], graph.pos[:5])


def sampled(self, batch):
    """Two levels down, as in PointNet++, and back up."""
    levels = [(batch.x, batch.pos, batch.batch)]
    for ratio, norm in zip((0.5, 1.0), self.norms, strict=True):
        x, pos, graphs = levels[-1]
        index = nn.fps(pos, graphs, ratio, random_start=False)
        target, source = nn.radius(pos, pos[index], 1.5, graphs, graphs[index], 5)
        x = norm(nn.scatter(x[source], target, 0, index.shape[0], "mean"))
        levels.append((x, pos[index], graphs[index]))
    x, pos, graphs = levels[-1]
    closest = nn.nearest(batch.pos, pos, batch.batch, graphs)
    return nn.knn_interpolate(x, pos, batch.pos, graphs, batch.batch) * x[closest]


def coarsened(self, batch):
    """By graclus, by voxels and by graclus again."""
    data = nn.max_pool(nn.graclus(batch.edge_index, batch.edge_attr), batch)
    data.x = self.norms[0](nn.gather_reduce(data.x, data.edge_index, data.edge_attr) + data.x)
    data = nn.avg_pool(nn.voxel_grid(data.pos, 1.5, data.batch), data)
    data.x = self.norms[1](nn.avg_pool_neighbor_x(data).x)
    cluster = nn.graclus(data.edge_index, data.edge_attr, data.x.shape[0])
    return nn.global_mean_pool(*nn.max_pool_x(cluster, data.x, data.batch))


def by_segment(self, batch):
    x = self.norms[0](batch.x)
    attention = nn.softmax(x[batch.edge_index[0], 0], batch.edge_index[1])
    x = nn.softmax(nn.gather_reduce(x, batch.edge_index, attention), batch.batch) + x
    best = nn.scatter_argmax(x[:, 0], batch.batch).clamp(max=x.shape[0] - 1)
    return x[best] * nn.scatter(x, batch.batch, reduce="mul")


def paths(self, batch):
    *_, idx_k, _, idx_ji = nn.triplets(batch.edge_index, batch.x.shape[0], max_num_triplets=700)
    return nn.scatter(self.norms[0](batch.x[idx_k]), idx_ji, 0, batch.edge_index.shape[1])


def with_norms(call):
    return Model(call, norms=torch.nn.ModuleList([nn.BatchNorm(8), nn.BatchNorm(8)])).double()


def assert_as_without_padding(model, run, call=lambda model, batch: model(batch)):
    """With the derivative by the positions in the loss, as forces are."""
    stock = copy.deepcopy(model)

    def results(module, out, pos):
        if out.requires_grad and pos.requires_grad:
            forces = torch.autograd.grad(out.sum(), pos, create_graph=True)[0]
            out = torch.cat([out.flatten(), forces[:nodes].flatten()])
        loss = (out * torch.linspace(1, 2, out.numel()).view_as(out)).square().sum()
        gradients = torch.autograd.grad(loss, list(module.parameters()), materialize_grads=True)
        return out, gradients, dict(module.named_buffers())

    for batch in padded_batches(molecules(), 4):
        plain = unpad(batch)
        nodes = plain.num_nodes
        if hasattr(model, "cutoff"):
            batch.pos, plain.pos = (x.pos.clone().requires_grad_() for x in (batch, plain))
        expected = call(stock, plain)
        actual = results(model, run(batch)[: len(expected)], batch.pos)
        torch.testing.assert_close(actual, results(stock, expected, plain.pos), **CLOSE)


@pytest.mark.parametrize("call", [sampled, coarsened, by_segment, paths])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_what_a_function_drops_becomes_padding(call, is_compiled):
    if is_compiled and call is coarsened and torch.__version__ < "2.8":
        pytest.skip("Dynamo fails on a batch that a model makes")
    graphs = []

    def count(graph, _):
        graphs.append(graph)
        return graph

    torch._dynamo.reset()
    model = with_norms(call)
    run = make_static(model)
    run = torch.compile(run, fullgraph=True, dynamic=False, backend=count) if is_compiled else run
    assert_as_without_padding(model, run)
    assert len(graphs) == is_compiled


@each_layer
def test_a_layer_ignores_padding(name):
    layer, call = search_layer(nn, name)
    if name == "SchNet":
        layer.readout = nn.SumAggregation()
    if name == "XConv":
        for part in (layer.mlp1, layer.mlp2):
            for i, module in enumerate(part):
                if isinstance(module, torch.nn.BatchNorm1d):
                    part[i] = nn.BatchNorm(module.num_features).double()

    def run(batch):
        with use_padding(batch):
            return call(layer, batch)

    assert_as_without_padding(layer, run, call)


def test_a_transform_sees_the_same_pooled_graph_among_padding():
    def pool(batch):
        return nn.max_pool(nn.graclus(batch.edge_index), batch, transforms.Cartesian(cat=False))

    batch = padded_batches(molecules(), 4)[0]
    with use_padding(batch):
        pooled = pool(batch)
    same(pooled.edge_attr[pooled.edges_mask], pool(unpad(batch)).edge_attr)
    assert not pooled.graphs_mask[pooled.batch[~pooled.nodes_mask]].any()


def test_a_count_of_triplets_that_cannot_be_known_is_asked_for():
    batch = padded_batches(molecules(), 4)[0]
    with use_padding(batch), pytest.raises(StaticError, match="max_num_triplets="):
        nn.triplets(batch.edge_index, batch.num_nodes)

"""Graph layers on the simulated IPU give the CPU's outputs, gradients and buffers."""

import copy

import pyg_layers
import pytest
import torch
from ipu_support import assert_as_cpu, small
from layer_claims import CLAIMS
from plain_extensions import HAS_HOOKS, plain_extensions
from static_cases import CASES, build
from static_support import WIDTH, Model, padded_batches, random_graphs
from torch.nn import Embedding, Linear, functional
from torch_geometric import nn as pyg
from torch_geometric.data import HeteroData
from zoo import ZOO, data

from isobatch import FixedSizeDataLoader, ipu, make_static, nn

W = WIDTH


def batches(**options):
    graphs = [
        graph.apply(lambda x: x.float() if x.is_floating_point() else x)
        for graph in random_graphs(8)
    ]
    return [(batch,) for batch in padded_batches(graphs, **options)]


@pytest.mark.parametrize("name", CASES)
def test_every_static_layer(name):
    def call(self, batch):
        # A padding graph has no variance, so a norm magnifies the rounding in its rows.
        out = self.case(batch)
        return out * batch.nodes_mask[:, None] if len(out) == batch.num_nodes else out

    assert_as_cpu(Model(call, case=make_static(build(name)[0].float())), batches())


@pytest.mark.parametrize(
    "name",
    [
        claim.name
        for claim in CLAIMS
        if claim.status in ("static", "converted")
        and not claim.options
        and hasattr(pyg, claim.name)
    ],
)
def test_the_static_layers_of_the_table(name):
    model = make_static(pyg_layers.build(name, nn, {}))
    calls = [(pyg_layers.batch_of(pyg_layers.RECIPES[name].graphs),)]
    assert_as_cpu(model, calls, rtol=5e-3, atol=1e-2)


@pytest.mark.filterwarnings("ignore:these batches are mostly padding")
@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_trains(name):
    if "dynamic edges" in name and not HAS_HOOKS:
        pytest.skip("this PyG needs torch-cluster to make the layer")
    graphs = ZOO[name].graphs(4, 14 if ZOO[name].graphs in (data.clouds, data.meshes) else 7)
    graphs = [x.apply(lambda x: x.float() if x.is_floating_point() else x) for x in graphs]
    with plain_extensions():
        model = make_static(ZOO[name].model(8))
    for parameter in model.parameters():  # At 0, rounding would decide the slope of a ReLU.
        parameter.data += 0.05 * torch.randn_like(parameter)

    def call(self, batch):
        out = self.model(copy.copy(batch))  # Some models write to it.
        masks = [batch.graphs_mask, *[store.nodes_mask for store in batch.node_stores]]
        mask = next(mask for mask in masks if len(mask) == len(out))
        return torch.where(mask.view(-1, *[1] * (out.dim() - 1)), out, 0)

    calls = [(batch,) for batch in FixedSizeDataLoader(graphs, 5)]
    assert_as_cpu(Model(call, model=model), calls, small(64), rtol=5e-3, atol=5e-3)


def _aggregated(aggregation, by):
    def call(self, b):
        x = self.lin(b.x).abs()
        if by == "ptr":
            return self.aggr(x, ptr=b.ptr[1:])
        return self.aggr(x[b.edge_index[0]], b.edge_index[1], dim_size=len(x))

    return Model(call, lin=Linear(W, W), aggr=aggregation)


@pytest.mark.parametrize("by", ["index", "ptr"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.SortAggregation(3),
        nn.MedianAggregation,
        lambda: nn.QuantileAggregation([0.1, 0.7], "linear", fill_value=2),
        lambda: nn.QuantileAggregation(0.5, "nearest"),
        lambda: nn.QuantileAggregation(0.3, "midpoint"),
        lambda: nn.PowerMeanAggregation(2.5),
        lambda: nn.PowerMeanAggregation(1.5, learn=True, channels=W),
        nn.MeanAggregation,
        nn.MinAggregation,
    ],
    ids=lambda make: repr(make()),
)
def test_aggregations(make, by):
    assert_as_cpu(_aggregated(make(), by), batches())


@pytest.mark.parametrize(
    "options", [{}, {"degree": 2, "aggr": "add", "is_open_spline": False}, {"aggr": "max"}]
)
def test_spline_conv_with_learnt_coordinates(options):
    def call(self, b):
        return self.conv(self.lin(b.x), b.edge_index, self.coordinates(b.edge_attr).sigmoid())

    conv = nn.SplineConv(W, 4, dim=2, kernel_size=[3, 4], **options)
    assert_as_cpu(Model(call, lin=Linear(W, W), coordinates=Linear(2, 2), conv=conv), batches())


@pytest.mark.parametrize(
    "search",
    [
        lambda b: nn.knn_graph(b.pos, 3, b.batch),
        lambda b: nn.knn_graph(b.pos, 2, b.batch, cosine=True, static=True),
        lambda b: nn.radius_graph(b.pos, 1.5, b.batch, max_num_neighbors=4),
        lambda b: nn.to_dense_batch(b.node_type, b.batch, fill_value=-1, max_num_nodes=5),
    ],
)
def test_operators_with_integer_results(search):
    assert_as_cpu(make_static(Model(lambda self, b: search(b))), batches(), rtol=0, atol=0)


@pytest.mark.parametrize("pool", [nn.avg_pool_x, nn.max_pool_x])
def test_cluster_pooling(pool):
    def call(self, b):
        return pool(b.batch * 3 + b.node_type, self.lin(b.x).relu(), b.batch, size=3)[0]

    assert_as_cpu(make_static(Model(call, lin=Linear(W, W))), batches())


@pytest.mark.parametrize("name", ["GCN", "GIN", "GraphSAGE", "GAT"])
def test_whole_classifiers_on_a_whole_chip(name):
    def call(self, b):
        x = self.gnn(self.embedding(b.node_type) + b.x, b.edge_index)
        out = self.head(functional.dropout(nn.global_mean_pool(x, b.batch), 0.2, self.training))
        labels = (b.y[:, 0] > 0).long()
        return out, nn.masked_loss(functional.cross_entropy, out, labels, b.graphs_mask)

    gnn = getattr(pyg, name)(W, 32, num_layers=2, norm="batch_norm", dropout=0.3)
    model = Model(call, embedding=Embedding(3, W), gnn=gnn, head=Linear(32, 2))
    calls = batches(nodes=150, edges=400, node_pad_value=0)
    assert_as_cpu(make_static(model), calls, ipu.Options())


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GCNConv(W, 4, add_self_loops=False),
        lambda: pyg.GATConv(W, 4, heads=2, add_self_loops=False, dropout=0.5),
        lambda: pyg.SAGEConv(W, 4, aggr=["mean", "max", "std"], normalize=True),
        lambda: pyg.GINConv(pyg.MLP([W, 8, 4]), train_eps=True),
        lambda: pyg.TransformerConv(W, 4, heads=2, beta=True),
        lambda: pyg.GatedGraphConv(W, 2),
        lambda: pyg.GENConv(W, 4, learn_t=True, norm="layer"),
    ],
    ids=lambda make: type(make()).__name__,
)
def test_stock_layers_of_fixed_shape(make):
    def call(self, b):
        return pyg.global_max_pool(self.conv(b.x, b.edge_index), b.batch, b.num_graphs)

    assert_as_cpu(Model(call, conv=make()), batches(node_pad_value=0), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTM(4, 2),
        lambda: torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    ],
    ids=["LSTM", "TransformerEncoderLayer"],
)
def test_layers_with_fused_kernels_on_the_cpu(make):
    assert_as_cpu(make(), [(torch.randn(2, 3, 4),)])
    assert torch.backends.mkldnn.enabled
    assert torch.backends.mha.get_fastpath_enabled()


def test_graphs_without_edges():
    def call(self, pair):
        x, edge_index = pair
        return self.spline(self.gcn(x, edge_index), edge_index, x[:0, :2])

    model = Model(call, gcn=nn.GCNConv(3, 3), spline=nn.SplineConv(3, 2, 2, 3))
    assert_as_cpu(model, [([torch.randn(5, 3), torch.zeros(2, 0, dtype=torch.int64)],)])


def test_a_heterogeneous_batch():
    def graph(users, items):
        graph = HeteroData()
        graph["user"].x, graph["item"].x = torch.randn(users, 3), torch.randn(items, 5)
        pairs = torch.stack([torch.randint(users, (6,)), torch.randint(items, (6,))])
        graph["user", "buys", "item"].edge_index = pairs
        graph["item", "sold", "user"].edge_index = pairs.flip(0)
        return graph

    graphs = [graph(2 + i, 9 - i) for i in range(5)]
    gnn = pyg.to_hetero(pyg.GraphSAGE(-1, 4, 2, norm="batch_norm"), graphs[0].metadata())
    model = Model(lambda self, b: self.gnn(b.x_dict, b.edge_index_dict), gnn=gnn)
    model(graphs[0])
    assert_as_cpu(make_static(model), [(batch,) for batch in FixedSizeDataLoader(graphs, 4)])

"""Small models, and the comparison of a static model with its original."""

import copy

import torch
from op_support import same
from torch_geometric.data import Data

from isobatch import FixedSizeCollater, FixedSizeDataLoader, FixedSizeOptions, make_static, unpad

WIDTH = 6
CLOSE = {"rtol": 1e-9, "atol": 1e-9}


class Model(torch.nn.Module):
    """`call(self, batch)` with the given submodules."""

    def __init__(self, call, **modules):
        super().__init__()
        self.call = call
        for name, module in modules.items():
            setattr(self, name, module)

    def forward(self, batch):
        return self.call(self, batch)


def with_features(graph):
    """Random float64 features, and a few self-loops, on the edges of `graph`."""
    nodes = graph.num_nodes
    loops = torch.randperm(nodes)[: nodes // 5].expand(2, -1)
    edge_index = torch.cat([loops, graph.edge_index], dim=1)
    edges = edge_index.shape[1]
    return Data(
        x=torch.randn(nodes, WIDTH, dtype=torch.float64) + 1,
        pos=torch.randn(nodes, 3, dtype=torch.float64),
        node_type=torch.randint(3, (nodes,)),
        edge_index=edge_index,
        edge_attr=torch.rand(edges, 2, dtype=torch.float64),
        edge_weight=torch.rand(edges, dtype=torch.float64) + 0.5,
        y=torch.randn(1, 1, dtype=torch.float64),
    )


def random_graphs(count=14):
    sizes = [1, 2, *torch.randint(3, 12, (count - 2,)).tolist()]
    edges = (torch.randint(n, (2, 2 * n)) for n in sizes)
    shapes = (
        Data(edge_index=e[:, e[0] != e[1]], num_nodes=n) for e, n in zip(edges, sizes, strict=True)
    )
    return [with_features(graph) for graph in shapes]


def padded_batches(graphs, per_batch=5, nodes=None, edges=None, **pad_values):
    derived = FixedSizeOptions.from_dataset(graphs, per_batch + 1)
    pad_values = {"node_pad_value": 7, "edge_pad_value": 3} | pad_values
    options = FixedSizeOptions(
        nodes or derived.num_nodes, edges or derived.num_edges, per_batch + 1, **pad_values
    )
    collate = FixedSizeCollater(options, add_masks_to_batch=True)
    return [collate(graphs[i : i + per_batch]) for i in range(0, len(graphs), per_batch)]


def assert_as_stock(model, batches, prepare=lambda static: static, stock=None, **options):
    """Outputs, gradients and buffers, through some training steps and then in evaluation mode."""
    model = model.double()
    stock = copy.deepcopy(model) if stock is None else stock.double()
    stock.load_state_dict(model.state_dict())
    static = make_static(model, **options)
    run = prepare(static)
    for training, batch in [*((True, batch) for batch in batches), (False, batches[0])]:
        static.train(training)
        expected = stock.train(training)(unpad(batch))
        actual = run(batch)[: len(expected)]
        same(actual, expected, **CLOSE)
        if expected.requires_grad:
            grad = torch.randn_like(expected)
            ours, theirs = (
                torch.autograd.grad(out, list(m.parameters()), grad, materialize_grads=True)
                for out, m in ((actual, static), (expected, stock))
            )
            torch.testing.assert_close(ours, theirs, **CLOSE)
        for buffer in stock.buffers():
            buffer.detach_()  # PyG's InstanceNorm keeps its statistics in the graph.
        torch.testing.assert_close(static.state_dict(), stock.state_dict(), **CLOSE)


def typed_graphs(count=9):
    graphs = random_graphs(count)
    for graph in graphs:
        graph.edge_type = torch.randint(3, (graph.num_edges,))
    return graphs


def with_widths(graphs, **pads):
    """From a loader, which records the largest graph."""
    derived = FixedSizeOptions.from_dataset(graphs, 5)
    pads = {"node_pad_value": 2, "edge_pad_value": -1} | pads
    options = FixedSizeOptions(derived.num_nodes, derived.num_edges, 5, **pads)
    return list(FixedSizeDataLoader(graphs, fixed_size_options=options))


def assert_static(model, batches, **options):
    """It equals the stock model, and it runs without values, so no shape depends on them."""
    assert_as_stock(model, batches, **options)
    copy.deepcopy(make_static(model)).to("meta")(copy.deepcopy(batches[0]).to("meta"))


def on(layer, *fields):
    def call(self, batch):
        return self.layer(*[batch[key] if isinstance(key, str) else key for key in fields])

    return Model(call, layer=layer)

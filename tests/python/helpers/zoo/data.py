"""Generated graphs. Their sizes are spread from half to one and a half times `nodes`."""

import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import Cartesian
from torch_geometric.utils import to_undirected

FEATURES, EDGE_FEATURES, ELEMENTS, BONDS = 8, 4, 10, 4
NODE_TYPES = ["author", "paper"]
EDGE_TYPES = [
    ("author", "writes", "paper"),
    ("paper", "written_by", "author"),
    ("paper", "cites", "paper"),
]


def _sizes(count, nodes):
    return torch.randint(nodes // 2, 3 * nodes // 2 + 1, (count,)).tolist()


def _bonds(nodes):
    """A tree with a few rings, some of which are self-loops."""
    children = torch.arange(1, nodes)
    parents = (children - torch.randint(1, 4, children.shape)).clamp(min=0)
    rings = torch.randint(nodes, (2, 1 + nodes // 10))
    return to_undirected(torch.cat([torch.stack([children, parents]), rings], 1))


def molecules(count, nodes):
    graphs = []
    for size in _sizes(count, nodes):
        edge_index = _bonds(size)
        graphs.append(
            Data(
                x=torch.randn(size, FEATURES),
                z=torch.randint(1, ELEMENTS, (size,)),
                edge_index=edge_index,
                edge_attr=torch.randn(edge_index.shape[1], EDGE_FEATURES),
                edge_type=torch.randint(BONDS, edge_index.shape[1:]),
            )
        )
    return graphs


def conformers(count, nodes):
    """Atoms on a jittered grid, at about the density of an organic molecule."""
    graphs = []
    for size in _sizes(count, nodes):
        side = int(size ** (1 / 3)) + 2
        cells = torch.stack(torch.unravel_index(torch.randperm(side**3)[:size], (side,) * 3), 1)
        pos = 1.4 * cells + 0.5 * torch.rand(size, 3)
        graphs.append(Data(z=torch.randint(1, ELEMENTS, (size,)), pos=pos))
    return graphs


def clouds(count, nodes):
    """Points on ellipsoids."""
    points = [torch.randn(size, 3) for size in _sizes(count, nodes)]
    return [Data(pos=p / p.norm(dim=1, keepdim=True) * (0.5 + torch.rand(3) / 2)) for p in points]


def meshes(count, nodes):
    """Points of the unit square, each joined to its nearest."""
    graphs = []
    for size in _sizes(count, nodes):
        pos = torch.rand(size, 2)
        nearest = torch.cdist(pos, pos).topk(min(6, size), largest=False).indices[:, 1:]
        pairs = torch.stack([nearest, torch.arange(size)[:, None].expand_as(nearest)]).flatten(1)
        graph = Data(x=torch.randn(size, FEATURES), pos=pos, edge_index=to_undirected(pairs))
        graphs.append(Cartesian()(graph))
    return graphs


def typed_graphs(count, nodes):
    graphs = []
    for sizes in zip(_sizes(count, nodes), _sizes(count, nodes), strict=True):
        graph = HeteroData()
        for name, size in zip(NODE_TYPES, sizes, strict=True):
            graph[name].x = torch.randn(size, FEATURES)
        for key in EDGE_TYPES:
            ends = [torch.randint(graph[end].num_nodes, (sum(sizes),)) for end in key[::2]]
            graph[key].edge_index = torch.stack(ends)
        graphs.append(graph)
    return graphs

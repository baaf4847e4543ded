"""Datasets for the tests of transforms, and a comparison with PyG's loader."""

import copy

import torch
import torch_geometric.loader
from torch_geometric.data import Data, InMemoryDataset

import isobatch


def in_memory(graphs, transform=None):
    dataset = InMemoryDataset(transform=transform)
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def with_transform(dataset, transform):
    dataset = copy.copy(dataset)
    dataset.transform = transform
    return dataset


def random_graphs(count=12, dimensions=3, dtype=torch.float32, seed=0):
    """With loops, parallel edges and isolated nodes. No size of one level equals another's."""
    generator = torch.Generator().manual_seed(seed)

    def values(*shape):
        return torch.randn(shape, generator=generator, dtype=dtype)

    graphs = []
    for number in range(count):
        nodes = 40 if number == 1 else int(torch.randint(4, 12, (), generator=generator))
        edges = nodes + 2 + number % 7
        graph = Data(
            x=values(nodes, 5),
            edge_index=torch.randint(nodes, (2, edges), generator=generator),
            edge_attr=values(edges, 2),
            y=torch.tensor([number]),
            pos=values(nodes, dimensions),
        )
        graphs.append(graph)
    return graphs


def meshes(count=6, corners=3):
    return [
        Data(
            pos=torch.randn(n, 3),
            face=torch.stack([torch.randperm(n)[:corners] for _ in range(n + 3)], dim=1),
            y=torch.tensor([n - 6]),
        )
        for n in range(6, 6 + count)
    ]


def without_python(monkeypatch):
    """Makes any transform fail that runs on a single graph."""

    def refuse(transform, graph):
        raise AssertionError(f"{transform} ran in Python")

    monkeypatch.setattr(torch_geometric.transforms.BaseTransform, "__call__", refuse)


def assert_same_graph(actual, expected):
    assert set(actual.keys()) == set(expected.keys())
    for key, value in expected:
        if isinstance(value, torch.Tensor):
            torch.testing.assert_close(actual[key], value, equal_nan=True, rtol=1e-4, atol=1e-5)
        else:
            assert actual[key] == value


def assert_same_batches(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_same_graph(ours, theirs)


def pyg_batches(dataset, size=5, **arguments):
    return list(torch_geometric.loader.DataLoader(dataset, size, **arguments))


def by_label(loader):
    """One epoch's graphs, by their `y`."""
    is_padded = isinstance(loader, isobatch.FixedSizeDataLoader)
    batches = [isobatch.unpad(batch) if is_padded else batch for batch in loader]
    return {int(graph.y): graph for batch in batches for graph in batch.to_data_list()}

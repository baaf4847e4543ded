"""Public datasets, where they are at hand."""

import pytest
import torch
from support import assert_same, packed, shapes_of
from torch_geometric.datasets import TUDataset
from torch_geometric.loader import DataLoader as PygLoader
from workloads import Molhiv

from isobatch import DataLoader, unpad


def test_all_of_molhiv_in_batches_of_one_shape(real_data):
    dataset = Molhiv(real_data / "molhiv.npz")
    order = torch.randperm(len(dataset)).tolist()
    batches = list(packed(dataset, 6531, 14063, 385, sampler=order))
    assert all(shapes_of(batch) == shapes_of(batches[0]) for batch in batches)
    counts = [int(batch.graphs_mask.sum()) for batch in batches]
    assert sum(counts) == 41_127
    groups = [group.tolist() for group in torch.tensor(order).split(counts)]
    expected = list(PygLoader(dataset, batch_sampler=groups))
    assert_same([unpad(batch) for batch in batches], expected)
    assert_same(list(DataLoader(dataset, batch_sampler=groups)), expected)


@pytest.mark.parametrize("name", ["MUTAG", "PROTEINS", "AIDS"])
def test_tu_datasets(tu_folder, name):
    dataset = TUDataset(tu_folder(name), name).shuffle()[:0.9]
    expected = list(PygLoader(dataset, 32))
    assert_same(list(DataLoader(dataset, 32)), expected)
    first = unpad(next(iter(packed(dataset, 700, 2500, 200))))
    assert_same(first, next(iter(PygLoader(dataset, first.num_graphs))))
